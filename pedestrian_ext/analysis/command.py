"""What ``pedext analyze`` does, for use in Python too."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pedestrian_ext.analysis import passes
from pedestrian_ext.analysis.findings import Findings, as_values
from pedestrian_ext.analysis.galleries import worst_images
from pedestrian_ext.analysis.page import fill_page
from pedestrian_ext.analysis.pictures import Picture, heat_over
from pedestrian_ext.analysis.probe import Probe
from pedestrian_ext.analysis.runs import open_runs
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation.analysis.picks import tally
from pedestrian_ext.evaluation.analysis.traits import label_traits, light_traits
from pedestrian_ext.evaluation.boxes import Indices
from pedestrian_ext.files import replacing

PAGE, VALUES = "index.html", "analysis.json"
OUR_TITLE = b"<title>Failure analysis: "
HEAT_IMAGES = 3


def analyze(
    runs: Sequence[str | Path],
    out: str | Path,
    *,
    layers: Sequence[str] = (),
    sample: int = 200,
    seed: int = 0,
    data_root: str | None = None,
    image_root: str | None = None,
    device: str | None = None,
    imports: Sequence[str | Path] = (),
    run_model: bool = True,
) -> dict[str, Any]:
    """Writes index.html and analysis.json for one run or two, and returns what the latter holds.

    ``layers`` names one layer for both runs, or one for each.
    """
    if len(runs) not in (1, 2) or len(layers) > len(runs):
        raise InputError("Give one run or two, and at most one --layer for each.")
    if layers and not run_model:
        raise InputError("Heat maps need the model. Leave out either --layer or --no-model.")
    if sample < 1 or seed < 0:
        raise InputError("--sample must be 1 or more, and --seed 0 or more.")
    out = Path(out).expanduser()
    _check_free(out)
    findings = [Findings(run) for run in open_runs(runs, data_root, image_root)]
    out.mkdir(parents=True, exist_ok=True)  # Now, so that it does not fail after the long passes.
    annotations, images = findings[0].run.outcomes.annotations, None
    if run_model:
        images = passes.draw_sample(annotations, sample, seed)
        probes = [Probe(each.run, device, imports) for each in findings]
        _run_models(findings, probes, [*layers, *layers, None, None], images, seed)
    traits = label_traits(annotations) | light_traits(passes.measure_light(annotations))
    values = as_values(findings, traits, images, seed)
    texts = {PAGE: fill_page(findings, values), VALUES: json.dumps(values, indent=1, allow_nan=False) + "\n"}
    for name, text in texts.items():
        with replacing(out / name) as scratch:
            scratch.write_text(text, encoding="utf-8", errors="replace")  # A file's name need not be UTF-8.
    return values


def _check_free(out: Path) -> None:
    """Only an earlier analysis is replaced."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    if (out / PAGE).is_file() and OUR_TITLE in (out / PAGE).read_bytes():
        return
    for name in (PAGE, VALUES):
        if (out / name).exists():
            raise InputError(f"{out / name} is not from an earlier analysis. Give --out another folder.")


def _run_models(
    findings: Sequence[Findings],
    probes: Sequence[Probe],
    layers: Sequence[str | None],
    sample: Indices,
    seed: int,
) -> None:
    from pedestrian_ext.analysis.activations import choose_layer, heat_maps  # --no-model does without torch.

    runs = [each.run for each in findings]
    annotations, counts = runs[0].outcomes.annotations, tally(runs[0].outcomes, runs[0].threshold)
    example = max(
        sample.tolist(), key=lambda i: (counts["people"][i] - counts["missed"][i], counts["people"][i])
    )
    shown = worst_images(runs, HEAT_IMAGES, 1).tolist() or [example]
    # Heat maps come first, since a layer's name can still be refused.
    for each, probe, wanted in zip(findings, probes, layers, strict=False):
        each.layer = choose_layer(probe.detector, probe.read(example), wanted)
        for image in shown:
            pixels, size = probe.read(image), annotations.sizes[image]
            each.heat[image] = [(str(annotations.file_names[image]), Picture.of(pixels, size))]
            for title, heat in heat_maps(probe.detector, pixels, each.layer):
                each.heat[image].append((title, Picture.of(heat_over(pixels, heat), size)))
    for each, probe in zip(findings, probes, strict=True):
        each.nms = "measured" if probe.has_nms else "none"
        each.lost = passes.removed_by_nms(each.run, probe) if probe.has_nms else None
        each.trials = passes.in_bad_weather(each.run, probe, sample, example, seed)
