"""Times finished runs again, one after another on one machine, so that their latencies can be compared."""

import pedestrian_ext.engine  # noqa: F401

# isort: split
from collections.abc import Sequence
from typing import Any

import msgspec
from mmengine.config import Config
from mmengine.model import BaseModel
from mmengine.registry import init_default_scope
from mmyolo.registry import MODELS

from pedestrian_ext.engine import faults, machine, settings
from pedestrian_ext.engine.checkpoints import load_exactly, read_checkpoint
from pedestrian_ext.engine.keys import REGISTRIES
from pedestrian_ext.engine.run_folder import write_json
from pedestrian_ext.engine.user_code import RESOLVED_CONFIG, make_importable
from pedestrian_ext.errors import InputError
from pedestrian_ext.harness.leaderboard.entries import Entry, Unranked, one_line, shown
from pedestrian_ext.harness.leaderboard.records import LATENCY, Timed
from pedestrian_ext.harness.leaderboard.tables import counted, grouped
from pedestrian_ext.models.layout import use_channels_last


def time_again(entries: Sequence[Entry], unranked: Sequence[Unranked], wanted_device: str | None) -> None:
    """Writes latency.json beside each record, and nothing else. One network's failure stops no other."""
    device, failures, latency = machine.choose_device(wanted_device), [], None
    for item in unranked:
        print(one_line(f"Skipped {shown(item.folder)}: {item.status}"))
    networks = grouped((entry for entry in entries if entry.run), lambda entry: entry.network)
    if not networks:
        raise InputError("None of these folders holds a finished run. Give some that do.")
    for same in networks:
        entry = max(same, key=lambda entry: bool(entry.checkpoint and entry.checkpoint.exists()))
        try:
            with faults.blamed_on("The model cannot be timed"):
                size = entry.settings["img_size"]
                latency = machine.measure_latency(_model(entry).to(device), size, device)
            for each in same:
                _record(each, latency)
        except (InputError, OSError) as error:
            failures.append(f"{shown(entry.folder)}: {error}")
        else:
            names = ", ".join(dict.fromkeys(each.name for each in same))
            print(f"{latency['ms']:8.1f} ms at {size} px  {names} ({counted(len(same), 'run')})", flush=True)
    if latency:
        print(f"Timed on {latency['machine']}.")
    if failures:
        raise InputError("\n".join([f"{counted(len(failures), 'network')} could not be timed.", *failures]))


def _model(entry: Entry) -> BaseModel:
    assert entry.checkpoint and entry.run
    weights = read_checkpoint(entry.checkpoint)["state_dict"]
    # Only the model matters, so the other settings are not checked, and may be those of an earlier release.
    make_importable(path := entry.checkpoint.with_name(RESOLVED_CONFIG), REGISTRIES)
    cfg = Config.fromfile(path)
    if entry.kind == "test":
        cfg.model = entry.settings["model"]
    settings.set_class_count(cfg.model, tuple(entry.run.dataset.classes))
    init_default_scope(cfg.default_scope)
    model = MODELS.build(cfg.model)
    use_channels_last(model)
    load_exactly(model, weights, entry.checkpoint)
    return model


def _record(entry: Entry, latency: dict[str, Any]) -> None:
    """Other machines' figures are kept."""
    timed = Timed(entry.network, entry.retimed | {latency["machine"]: latency["ms"]})
    write_json(entry.folder / LATENCY, msgspec.to_builtins(timed))
