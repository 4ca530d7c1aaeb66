"""A checkpoint as the fastest network that gives its boxes.

On a CPU that is a graph for ONNX Runtime. It is cached, so the next start does not even import torch.
"""

import hashlib
import shutil
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pedestrian_ext import __version__
from pedestrian_ext.errors import InputError
from pedestrian_ext.files import cache_dir, replacing
from pedestrian_ext.inference.libraries import needs
from pedestrian_ext.inference.network import Caveat, Network
from pedestrian_ext.inference.runtimes import OnnxRuntime

if TYPE_CHECKING:
    from pedestrian_ext.inference.checkpoint import TorchNetwork

CACHED_GRAPHS = 16
NAME_LENGTH = 32
_OPENING = threading.Lock()  # Building and tracing a model both alter state that the whole process shares.


def open_checkpoint(
    path: Path,
    threshold: float | None,
    nms_iou: float | None,
    device: str | None,
    imports: Sequence[str | Path],
    eager: bool,
) -> Network:
    # A user's module may change what the model computes, while the checkpoint stays the same.
    name = None if eager or imports else _cache_name(path)
    with _OPENING:
        # Only PyTorch can say whether it finds a GPU, but it finds none without a driver.
        if name and (device == "cpu" or (device is None and not _has_gpu_driver())):
            with suppress(OSError, InputError):
                return OnnxRuntime(cache_dir("graphs") / name, threshold, nms_iou)
        with needs("pedestrian_ext with its dependencies, or use a model that was exported where they are"):
            from pedestrian_ext.inference.checkpoint import TorchNetwork

        network = TorchNetwork(path, threshold, nms_iou, device, imports)
        if not name or network.device.type != "cpu" or (content := _compiled(network, path)) is None:
            return network
        if name == _cache_name(path):  # A run that is still training may have replaced the file meanwhile.
            _keep(content, name)
    return OnnxRuntime(path, threshold, nms_iou, content=content)


def _compiled(network: TorchNetwork, path: Path) -> bytes | None:
    from pedestrian_ext.inference.check import check
    from pedestrian_ext.inference.graph import fastest_graph, with_card
    from pedestrian_ext.models.layout import KNOWN_TO_WORK

    # A user's own block may not trace, and may change while the checkpoint stays the same.
    packages = {type(module).__module__.partition(".")[0] for module in network.model.modules()}
    if network.obstacle() or not packages <= set(KNOWN_TO_WORK):
        return None
    try:
        content = with_card(fastest_graph(network.model), network.card)
        runtime = OnnxRuntime(path, threshold=0, content=content)
        check(network.model, runtime)
        runtime.threshold = 1  # Now nothing passes, and runtimes differ in what they make of empty tensors.
        runtime.candidates([np.zeros((64, 64, 3), np.uint8)])
    except Exception as error:  # The check, the exporter and the runtime each have their own types.
        warnings.warn(f"{path} runs in PyTorch, as its faster graph failed: {error}", Caveat, stacklevel=4)
        return None
    return content


def _cache_name(checkpoint: Path) -> str:
    """It changes with the checkpoint's content, and with the code that turns it into a graph."""
    digest = hashlib.sha256(checkpoint.read_bytes())
    digest.update(__version__.encode())
    for pattern in "*.py", "compat/**/*.py", "inference/**/*.py", "models/**/*.py":
        for file in sorted(Path(__file__).parents[1].glob(pattern)):
            digest.update(file.read_bytes())
    return f"{digest.hexdigest()[:NAME_LENGTH]}.onnx"


def _has_gpu_driver() -> bool:
    return any(map(shutil.which, ("nvidia-smi", "rocm-smi"))) or any(Path("/dev").glob("nvidia*"))


def _keep(content: bytes, name: str) -> None:
    try:
        folder = cache_dir("graphs")
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        message = f"The next start will compile the model again ({error}). Set PEDEXT_CACHE to a folder."
        warnings.warn(message, Caveat, stacklevel=4)
        return
    ours = folder.glob("[0-9a-f]" * NAME_LENGTH + ".onnx")  # PEDEXT_CACHE may hold the user's files too.
    with suppress(OSError):  # Another process may be removing them as well.
        for old in sorted(ours, key=lambda path: -path.stat().st_mtime)[CACHED_GRAPHS:]:
            old.unlink()
