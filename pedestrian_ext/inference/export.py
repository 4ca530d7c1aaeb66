"""A checkpoint as an ONNX or OpenVINO model that has been checked against PyTorch."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pedestrian_ext.engine import faults
from pedestrian_ext.errors import InputError
from pedestrian_ext.files import UNFINISHED
from pedestrian_ext.inference import int8
from pedestrian_ext.inference.check import Differs, check
from pedestrian_ext.inference.checkpoint import TorchNetwork
from pedestrian_ext.inference.detector import check_side
from pedestrian_ext.inference.graph import portable_graph, with_card
from pedestrian_ext.inference.libraries import library
from pedestrian_ext.inference.network import SUFFIXES, Card, is_exported, model_file
from pedestrian_ext.inference.runtimes import KEY, card_text, open_exported


def export(
    checkpoint: str | Path,
    out: str | Path | None = None,
    model_format: str | None = None,
    size: Sequence[int] | None = None,
    int8_data: str | Path | None = None,
    imports: Sequence[str | Path] = (),
    overwrite: bool = False,
) -> Path:
    """Writes the model and returns its file. ``size`` fixes the input's width and height."""
    checkpoint = model_file(checkpoint)
    if is_exported(checkpoint):
        raise InputError(f"{checkpoint} is already exported. Give the checkpoint, such as best.pth.")
    files = _files(checkpoint, out, model_format, int8_data is not None, overwrite)
    for side in size or ():
        check_side(side)
    network = TorchNetwork(checkpoint, device="cpu", imports=imports)
    if obstacle := network.obstacle():
        raise InputError(f"{checkpoint} cannot be exported: {obstacle}. pedext predict takes it as it is.")
    card = replace(network.card, size=list(size), img_size=max(size)) if size else network.card
    images = None if int8_data is None else int8.open_images(int8_data, card)
    with faults.blamed_on(f"The model in {checkpoint} cannot be exported"):
        graph = portable_graph(network.model, len(card.classes), size)

    path = files[0]
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=path.parent) as scratch:
        written = Path(scratch, f"float{path.suffix.lower()}")
        model = graph if len(files) == 1 else library("openvino").Core().read_model(graph.SerializeToString())
        _write(model, card, written)
        _check(network.model, written)
        if images is not None:
            exact, written = written, written.with_stem("int8")
            _write(int8.quantised(model, images, card), card, written)
            print(int8.accuracy_report(exact, written, images))
        for file in reversed(files):
            shutil.move(written.with_suffix(file.suffix.lower()), file)
    print(f"Written to {' and '.join(map(str, files))}")
    return path


def _check(model: Any, path: Path) -> None:
    exported = open_exported(path)
    try:
        errors = check(model, exported)
    except Differs as how:
        remedy = "" if exported.card.size else " If a block of yours depends on the input's size, add --size."
        raise InputError(
            f"The exported model is not the checkpoint's, and was not kept: {how}.{remedy}"
        ) from None
    print("Checked against PyTorch: boxes agree to {:.1g} px and scores to {:.1g}.".format(*errors))


def _write(model: Any, card: Card, path: Path) -> None:
    if path.suffix.lower() == ".onnx":
        path.write_bytes(with_card(model, card))
    else:
        model.set_rt_info(card_text(card), KEY)
        library("openvino").save_model(model, path, compress_to_fp16=False)


def _files(
    checkpoint: Path, out: str | Path | None, model_format: str | None, quantised: bool, overwrite: bool
) -> list[Path]:
    """The model's file, and for OpenVINO its weights' too. A path without either suffix is a folder."""
    named = next((name for name, end in SUFFIXES.items() if str(out).lower().endswith(end)), None)
    if model_format not in (None, *SUFFIXES):
        raise InputError(f"The format must be {' or '.join(SUFFIXES)}, not {model_format!r}.")
    suffix = SUFFIXES[model_format or named or "onnx"]
    if named and SUFFIXES[named] != suffix:
        raise InputError(f"{out} is not a name for the format {model_format}. End it in {suffix}.")
    if out is None:
        path = checkpoint.with_name(checkpoint.stem + "-int8" * quantised + suffix)
    else:
        path = Path(out).expanduser() if named else Path(out, f"model{suffix}").expanduser()
    if path.parent.is_file():
        raise InputError(f"{path.parent} is a file. Give --out a folder, or a name that ends in {suffix}.")
    files = [path] if suffix == ".onnx" else [path, path.with_suffix(".bin")]
    for file in filter(Path.exists, files):
        if file.is_dir() or file.samefile(checkpoint):
            raise InputError(f"{file} is in the way. Choose another --out.")
        if not overwrite:
            raise InputError(f"{file} already exists. Choose another --out, or add --overwrite.")
    return files
