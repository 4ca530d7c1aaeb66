"""Reads a sweep file, and spells out its variants, grid and datasets as rows."""

import ast
import itertools
import math
import os
import runpy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pedestrian_ext.engine.faults import blamed_on
from pedestrian_ext.engine.settings import WHOLE_NUMBERS, known_keys
from pedestrian_ext.errors import InputError, nearest
from pedestrian_ext.shipped import PREFIX, assignments, base_file, find_sweep, is_sweep, shipped_sweeps

MOST_RUNS = 10_000
TYPES = {
    "config": (str, "a config's name or path"),
    "variants": (dict, "a dict of names and their overrides, or a list of configs"),
    "grid": (dict, "a dict of keys and lists of their values"),
    "baseline": (str, "a variant's name"),
    "datasets": (dict, "a dict of names and their folders or settings"),
    "settings": (dict, "a dict of overrides"),
    "seeds": (list, "a list of whole numbers"),
}
NOT_OVERRIDES = {
    "seed": "List the seeds in 'seeds'.",
    "work_dir": "Give the sweep's folder with --work-dir.",
    "resume": "A sweep always resumes.",
    "launcher": "Each run of a sweep is one process. For a cluster, add --slurm.",
}
Overrides = dict[str, Any]


@dataclass(frozen=True)
class Row:
    """One variant on one dataset. Without a name for the dataset, the config's own is used."""

    name: str
    config: str
    layers: tuple[Overrides, ...]  # applied in this order
    baseline: str | None
    dataset: str | None = None


@dataclass
class Sweep:
    files: list[Path]  # the sweep's own, then those that it inherits
    rows: list[Row]
    seeds: list[int] | None  # None for each config's own
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.files[0].stem


def read_sweep(
    path_or_name: str | Path, overrides: Overrides | None = None, chosen: Sequence[str] = ()
) -> Sweep:
    """``chosen`` keeps some of the datasets, each as NAME or as NAME=FOLDER."""
    path, overrides = find_sweep(path_or_name), dict(overrides or {})
    files, given = _load(path)
    for key in ("seed", "seeds"):
        if key in overrides:
            given["seeds"] = _listed(overrides.pop(key))
    try:
        datasets = _datasets(given.get("datasets") or {}, overrides, chosen)
        seeds = _seeds(given.get("seeds"))
        variants = _variants(given, runs_of_each=len(datasets) * len(seeds or [0]))
        shared = given.get("settings") or {}
        rows = [
            replace(row, dataset=name, layers=(shared, data, overrides, *row.layers))
            for name, data in datasets.items()
            for row in variants
        ]
        for key in (key for row in rows for layer in row.layers for key in layer):
            if not isinstance(key, str) or key in NOT_OVERRIDES:
                raise InputError(f"{key!r} cannot be set for a run. {NOT_OVERRIDES.get(key, '')}")
        return Sweep(files, rows, seeds, list(_overruled(variants, overrides)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _load(path: Path) -> tuple[list[Path], dict[str, Any]]:
    """A dict adds to the inherited one, where None takes an entry out. Any other value replaces."""
    with blamed_on(f"{path} cannot be loaded"):
        tree = ast.parse(path.read_bytes(), path)
    assigned = assignments(tree)
    named = str(getattr(assigned.get("_base_"), "value", ""))
    base = base_file(named, path)
    if named and not base and "::" not in named.removeprefix(PREFIX):
        offer = nearest(PREFIX + named.removeprefix(PREFIX), [PREFIX + name for name in shipped_sweeps()])
        raise InputError(f"{path}: _base_ is '{named}', which does not exist. {offer}")
    if not is_sweep(path):
        raise InputError(
            f"{path} is not a sweep, which sets 'config' or 'variants', or has _base_ = 'ONE_SWEEP.py'. "
            f"To train a config, use: pedext train {path}"
        )
    _refuse_repeated_keys(tree, path)
    with blamed_on(f"{path} cannot be loaded"):
        names = runpy.run_path(str(path))
    files, given = _load(base) if base else ([], {})
    for key in sorted(name for name in {*assigned, *TYPES} if name in names and name[0] != "_"):
        value = _checked(key, names[key], path)
        if isinstance(value, dict):
            known = given.get(key) or {}
            removed = [] if key == "settings" else [name for name in value if value[name] is None]
            if absent := [str(name) for name in removed if name not in known]:
                raise InputError(
                    f"{path}: {key} has no '{absent[0]}' to take out. {nearest(absent[0], known)}"
                )
            value = {name: item for name, item in (known | value).items() if name not in removed}
        given[key] = value
    return [path, *files], given


def _refuse_repeated_keys(tree: ast.Module, path: Path) -> None:
    """Python would keep the last one, and a variant would be lost unseen."""
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Dict)):
        keys = [key.value for key in node.keys if isinstance(key, ast.Constant)]
        if (twice := _repeated(keys)) is not None:
            raise InputError(f"{path}: the dict at line {node.lineno} has {twice!r} twice. Rename one.")


def _repeated(items: Sequence[Any]) -> Any:
    return next((item for item, count in Counter(items).items() if count > 1), None)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _checked(key: str, value: Any, path: Path) -> Any:
    """One value of a file, with short forms written out and configs looked up beside that file."""

    def located(config: Any) -> str:
        beside = path.parent / os.path.expanduser(str(config))
        return str(beside) if beside.is_file() else str(config).removeprefix(PREFIX)

    if key not in TYPES:
        advice = f"{nearest(key, TYPES)} A sweep's own variables must begin with an underscore."
        if key in known_keys():
            advice = NOT_OVERRIDES.get(key, f"Put it in settings = dict({key}=...).")
        raise InputError(f"{path}: a sweep has no key '{key}'. {advice}")
    if key == "seeds" and isinstance(value, tuple | range):
        value = list(value[: MOST_RUNS + 1])
    if key == "variants" and isinstance(value, list | tuple) and all(isinstance(x, str) for x in value):
        if twice := _repeated([Path(config).stem for config in value]):
            raise InputError(f"{path}: two variants are called '{twice}'. Name them in a dict.")
        value = {Path(config).stem: config for config in value}
    kind, wanted = TYPES[key]
    if value is not None and not isinstance(value, kind):
        raise InputError(f"{path}: {key} must be {wanted}, not {value!r}.")
    if key == "config" and value:
        return located(value)
    if key in ("variants", "datasets") and value:
        short = "config" if key == "variants" else "data_root"
        value = {name: {short: str(x)} if isinstance(x, str | Path) else x for name, x in value.items()}
        for name, item in value.items():
            if not isinstance(name, str) or not name.strip() or not isinstance(item, dict | None):
                raise InputError(f"{path}: {key} must be {wanted}, but has {name!r}: {item!r}.")
            if item and "config" in item:
                value[name] = item | {"config": located(item["config"])}
    return value


def _datasets(listed: Mapping[str, Overrides], overrides: Overrides, chosen: Sequence[str]) -> dict:
    if chosen and "data_root" in overrides:
        raise InputError(
            "data_root replaces the sweep's datasets, and --dataset chooses among them. Give one."
        )
    if "data_root" in overrides or not (listed or chosen):
        return {None: {}}
    datasets = {name: {"data_root": f"data/{name}", **settings} for name, settings in listed.items()}
    spelt = {name.casefold(): name for name in datasets}
    kept = {}
    for name, _, folder in (choice.partition("=") for choice in chosen):
        if name.casefold() not in spelt:
            offer = nearest(name, datasets) if datasets else "It lists none, so set data_root instead."
            raise InputError(f"The sweep has no dataset '{name}'. {offer}")
        name = spelt[name.casefold()]
        kept[name] = datasets[name] | ({"data_root": folder} if folder else {})
    return kept or datasets


def _seeds(seeds: list[Any] | None) -> list[int] | None:
    low, high = WHOLE_NUMBERS["seed"]
    if seeds is not None:
        if not seeds or not all(type(seed) is int and low <= seed <= high for seed in seeds):
            raise InputError(f"seeds must be whole numbers from {low} to {high}, not {seeds!r}.")
        if (twice := _repeated(seeds)) is not None:
            raise InputError(f"seeds has {twice} twice, which is the same experiment. Take one out.")
    return seeds


def _variants(given: Mapping[str, Any], runs_of_each: int) -> list[Row]:
    """Each variant at each point of the grid. A row is compared with its baseline at the same point."""
    grid, config = given.get("grid") or {}, given.get("config")
    if not (config or given.get("variants")):
        raise InputError("The sweep has no variants. List some, or set 'config'.")
    variants = given.get("variants") or {Path(str(config)).stem: {}}
    for key, values in grid.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise InputError(f"grid['{key}'] must be a list of values, not {values!r}.")
    if (count := len(variants) * math.prod(map(len, grid.values())) * runs_of_each) > MOST_RUNS:
        raise InputError(f"That is {count:,} runs, and the limit is {MOST_RUNS:,}. Split the sweep.")
    ends = Counter(str(key).rpartition(".")[2] for key in grid)
    labels = {key: key if ends[end := str(key).rpartition(".")[2]] > 1 else end for key in grid}
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]

    def named(variant: str, point: Overrides) -> str:
        return ", ".join([variant, *(f"{labels[key]}={value}" for key, value in point.items())])

    names = [named(variant, point) for variant in variants for point in points]
    if twice := _repeated(names):
        raise InputError(f"'{twice}' comes twice, which is the same experiment. Take one out.")
    usual = given.get("baseline", next(iter(variants)) if len(variants) > 1 else names[0])
    rows = []
    for (variant, own), point in itertools.product(variants.items(), points):
        own, name = dict(own), named(variant, point)
        its_config, baseline = own.pop("config", config), own.pop("baseline", usual)
        if not its_config:
            raise InputError(f"The variant '{variant}' has no config. Set 'config', for it or for all.")
        if both := own.keys() & point.keys():
            raise InputError(f"The variant '{variant}' and the grid both set {min(both)}. Leave it to one.")
        if baseline is not None and str(baseline) in variants:
            baseline = named(str(baseline), point)
        elif baseline is not None and baseline not in names:
            raise InputError(f"The baseline '{baseline}' is no variant. {nearest(str(baseline), variants)}")
        rows.append(Row(name, its_config, (own | point,), None if baseline == name else baseline))
    return rows


def _overruled(variants: list[Row], overrides: Overrides) -> Iterator[str]:
    """What a variant sets is what its name stands for, so the command line gives way to it."""
    for key, value in overrides.items():
        own = {row.name: row.layers[0][key] for row in variants if key in row.layers[0]}
        if len(own) == len(variants):
            raise InputError(f"Every variant sets its own {key}. Change it there, not with --cfg-options.")
        yield from (f"{name} keeps its own {key}={kept}." for name, kept in own.items() if kept != value)
