"""The files of a run's folder, as far as the leaderboard reads them. Decoding checks every field."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from pedestrian_ext.errors import InputError

RECORD, SCORES, VARIANT, LATENCY = "run.json", "scores.json", "variant.json", "latency.json"
PREDICTIONS = "predictions.json"
NAMED_FILES = "a file that the config names"  # among a sweep's digests
FORMAT_VERSION = 1
METRICS = ("precision", "recall", "ap50", "ap", "mr2", "ji")

Fraction = Annotated[float, Meta(ge=0, le=1.000001)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]


class PrecisionRecall(Struct):
    precision: Annotated[list[Fraction], Meta(min_length=101, max_length=101)]


class MissRate(Struct):
    miss_rate: Annotated[list[Fraction], Meta(min_length=41, max_length=41)]


class Curves(Struct):
    pr: PrecisionRecall
    mr: MissRate


class Result(Struct):
    """One protocol's scores."""

    precision: Fraction | None = None
    recall: Fraction | None = None
    ap50: Fraction | None = None
    ap: Fraction | None = None
    mr2: Fraction | None = None
    ji: Fraction | None = None
    classes: dict[str, Result] = {}
    subsets: dict[str, Result] = {}
    curves: Curves | None = None


class Split(Struct):
    images: int
    boxes: int
    fingerprint: str


class Data(Struct):
    classes: list[str]
    label_policy: dict[str, Any]
    splits: dict[str, Split]


class Epoch(Struct, gc=False):
    epoch: Amount
    loss: float | None = None
    val: dict[str, float] = {}


class Best(Struct):
    split: str
    epoch: int | None = None


class Latency(Struct):
    ms: Annotated[float, Meta(gt=0, le=1e15)]
    machine: str


class Timings(Struct):
    train_seconds: Amount | None = None


class Hardware(Struct):
    cpu: str | None = None
    gpu: str | None = None
    threads: int | None = None
    processes: int = 1


class Images(Struct):
    bytes: int | None = None
    held_out_but_trained_on: int = 0


class Amendment(Struct):
    after_epoch: int
    change: str


class Run(Struct):
    """run.json"""

    status: str
    name: str
    settings: dict[str, Any]
    seed: int
    dataset: Data
    parameters: Amount
    gflops: Amount
    metrics_split: str
    metrics: dict[str, Result]
    history: list[Epoch] = []
    best: Best | None = None
    stopped_early: bool = False
    latency: Latency | None = None
    modules: dict[str, str] = {}
    amendments: list[Amendment] = []
    images_per_step: int | None = None
    images: Images = msgspec.field(default_factory=Images)
    timings: Timings = msgspec.field(default_factory=Timings)
    hardware: Hardware = msgspec.field(default_factory=Hardware)


class Saved(Struct):
    """Where training stood when a checkpoint was written."""

    epoch: int | None = None
    val: dict[str, float] | None = None


class Scored(Struct):
    """scores.json, with a ``checkpoint`` from ``pedext test`` or a ``name`` from ``pedext score``."""

    split: str
    dataset: Data
    metrics: dict[str, Result]
    settings: dict[str, Any]
    name: str | None = None
    checkpoint: str | None = None
    saved: Saved | None = None


class Variant(Struct):
    """variant.json"""

    sweep: str
    variant: str
    baseline: str | None = None
    dataset: str | None = None
    order: int = 0
    experiment: dict[str, str] = {}  # the sweep's digests


class Timed(Struct):
    """latency.json"""

    network: str
    ms: dict[str, Annotated[float, Meta(gt=0, le=1e15)]]  # by machine
    format_version: int = FORMAT_VERSION


class _Versioned(Struct):
    format_version: int = FORMAT_VERSION


def read[Kind](path: Path, kind: type[Kind]) -> Kind:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if msgspec.json.decode(text, type=_Versioned).format_version > FORMAT_VERSION:
            raise InputError(f"{path.name} is from a later release of pedestrian_ext. Upgrade to read it.")
        return msgspec.json.decode(text, type=kind)
    except OSError as error:
        raise InputError(f"{path.name} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"{path.name} cannot be read: {error}.") from error


def flat_scores(metrics: dict[str, Result]) -> dict[str, float]:
    """The defined scores, under keys such as ``coco/ap``, ``coco/small/ap`` and ``coco/classes/head/ap``."""
    results = dict(metrics)
    for protocol, result in metrics.items():
        results |= {f"{protocol}/{name}": part for name, part in result.subsets.items()}
        if len(result.classes) > 1:
            results |= {f"{protocol}/classes/{name}": part for name, part in result.classes.items()}
    return {
        f"{name}/{key}": value
        for name, result in results.items()
        for key in METRICS
        if (value := getattr(result, key)) is not None
    }
