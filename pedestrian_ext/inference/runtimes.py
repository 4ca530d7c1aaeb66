"""Exported models, run by ONNX Runtime or OpenVINO."""

import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.data.loading.augment import GREY
from pedestrian_ext.errors import InputError
from pedestrian_ext.inference import postprocess
from pedestrian_ext.inference.libraries import library
from pedestrian_ext.inference.network import Card, Found, Prepared, threshold_for
from pedestrian_ext.inference.threads import core_count

KEY = "pedestrian_ext"  # of the card in a model's metadata
FORMAT_VERSION = 1
INPUT, OUTPUTS = "images", ["boxes", "scores", "crowding"]  # Most graphs have only the first two.
THRESHOLD = "threshold"  # the second input of a graph from ``sparse.py``
PREPROCESSING = {
    "layout": "NCHW",
    "channels": "RGB",
    "divide_by": 255,
    "resize": "keep the aspect ratio; area averaging to shrink, bilinear to enlarge",
    "pad": "centred",
    "pad_value": GREY,
}

Pixels = NDArray[np.uint8]
Candidates = tuple[NDArray[np.float32], ...]


def card_text(card: Card) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **asdict(card), "preprocessing": PREPROCESSING})


def graph_input(images: Sequence[Pixels]) -> NDArray[np.float32]:
    """BGR images of one shape, as the graph takes them."""
    batch = np.empty((len(images), 3, *images[0].shape[:2]), np.float32)
    for planes, image in zip(batch, images, strict=True):
        for plane, channel in zip(planes, cv2.split(image)[::-1], strict=True):
            np.divide(channel, np.float32(255), out=plane)
    return batch


class Exported(ABC):
    """``content`` is the model itself, where it is not to be read from ``path``."""

    most: int | None = None  # Set by a caller that will use no more of an image's detections.

    def __init__(
        self,
        path: Path,
        threshold: float | None = None,
        nms_iou: float | None = None,
        device: str | None = None,
        bf16: bool = False,
        content: bytes | None = None,
    ) -> None:
        self.path, self.device, self.bf16 = path, (device or "cpu").lower(), bf16
        self.threaded = self.device == "cpu"
        self.batch_pixels = 1 if self.threaded else 16 * 640 * 640
        self._lock = threading.Lock()
        self.card = _card(self._open(content or path.read_bytes()), path)
        self.threshold = threshold_for(self.card, threshold)
        self.nms_iou = self.card.nms_iou if nms_iou is None else nms_iou

    @abstractmethod
    def _open(self, content: bytes) -> str | None:
        """Loads the model, and returns the text of its card."""

    @abstractmethod
    def candidates(self, images: Sequence[Pixels], one_core: bool = False) -> list[Candidates]:
        """Each image's boxes (N, 4), scores (N, classes) and perhaps crowding (N, 1)."""

    def __call__(self, batch: Sequence[Prepared], one_core: bool = False) -> list[Found]:
        results, outputs = [], self.candidates([image.pixels for image in batch], one_core)
        for candidates, image in zip(outputs, batch, strict=True):
            found = postprocess.detections(candidates, self.threshold, self.nms_iou, self.card, self.most)
            results.append(postprocess.in_original_pixels(found, image.meta))
        return results

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each runtime has its own types.
            raise InputError(
                f"{self.path} cannot be loaded ({gist(error)}). Copy or export it again."
            ) from None


class OnnxRuntime(Exported):
    def _open(self, content: bytes) -> str | None:
        self._content = content
        self._sessions: dict[int, Any] = {}
        session = self._session(core_count())
        self._sparse = THRESHOLD in [given.name for given in session.get_inputs()]
        return session.get_modelmeta().custom_metadata_map.get(KEY)

    def _session(self, threads: int) -> Any:
        with self._lock:
            if threads not in self._sessions:
                self._sessions[threads] = self._start(threads)
        return self._sessions[threads]

    def _start(self, threads: int) -> Any:
        ort = library("onnxruntime")
        kind, _, index = self.device.partition(":")
        provider = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}.get(kind)
        if provider not in ort.get_available_providers():
            raise InputError(
                f"ONNX Runtime has no device {self.device!r} here. Use cpu, or cuda with onnxruntime-gpu."
            )
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # Its errors reach us as exceptions too.
        # Between runs, the cores are the caller's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        settings = {"device_id": index or "0", "use_tf32": "0"} if kind == "cuda" else {}
        with self._reading():
            session = ort.InferenceSession(self._content, options, [(provider, settings)])
        if provider not in session.get_providers():  # It falls back on the CPU by itself.
            raise InputError(f"ONNX Runtime cannot start on {self.device}. Check its CUDA libraries.")
        return session

    def candidates(self, images: Sequence[Pixels], one_core: bool = False) -> list[Candidates]:
        session = self._session(1 if one_core else core_count())
        if not self._sparse:
            return list(zip(*session.run(None, {INPUT: graph_input(images)}), strict=True))
        threshold = np.array(self.threshold, np.float32)
        return [tuple(session.run(None, {INPUT: graph_input([x]), THRESHOLD: threshold})) for x in images]


class OpenVino(Exported):
    # Compiling for one shape takes a quarter of a second, which a folder of many shapes would not earn back.
    FIXED_SHAPES = 6

    def _open(self, content: bytes) -> str | None:
        self.ov = library("openvino")
        self.core = self.ov.Core()
        if self.device != "cpu" and self.device.upper() not in (known := self.core.available_devices):
            raise InputError(f"OpenVINO has no device {self.device!r} here, only {', '.join(known)}.")
        if not (weights := self.path.with_suffix(".bin")).is_file():
            raise InputError(f"{weights} is missing. It holds the weights, so copy it with {self.path.name}.")
        with self._reading():
            self.graph = self.core.read_model(content, weights.read_bytes())
        self._compiled: dict[tuple, tuple[Any, SimpleQueue]] = {}  # each with its idle requests
        return self.graph.get_rt_info(KEY).astype(str) if self.graph.has_rt_info(KEY) else None

    def _compile(self, shape: tuple[int, ...], one_core: bool) -> Any:
        ov, graph = self.ov, self.graph.clone()
        graph.reshape([1, 3, *shape])
        steps = ov.preprocess.PrePostProcessor(graph)
        steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
        steps.input().model().set_layout(ov.Layout("NCHW"))
        steps.input().preprocess().convert_element_type(ov.Type.f32).scale(255)
        config: dict[str, Any] = {"PERFORMANCE_HINT": "THROUGHPUT" if one_core else "LATENCY"}
        if not self.bf16:  # OpenVINO's own default is the shortest format that the device has.
            config["INFERENCE_PRECISION_HINT"] = "f32"
        if self.device == "cpu":
            config |= {"INFERENCE_NUM_THREADS": core_count(), "ENABLE_CPU_PINNING": False}
            config["NUM_STREAMS"] = core_count() if one_core else 1
        return self.core.compile_model(steps.build(), self.device.upper(), config)

    def candidates(self, images: Sequence[Pixels], one_core: bool = False) -> list[Candidates]:
        key = images[0].shape[:2], one_core
        with self._lock:
            if key not in self._compiled and len(self._compiled) >= self.FIXED_SHAPES:
                key = (-1, -1), one_core
            if key not in self._compiled:
                self._compiled[key] = self._compile(*key), SimpleQueue()
            compiled, idle = self._compiled[key]
            request = compiled.create_infer_request() if idle.empty() else idle.get()
        inputs = (cv2.cvtColor(image, cv2.COLOR_BGR2RGB)[None] for image in images)
        outputs = [request.infer(rgb, share_inputs=True) for rgb in inputs]
        idle.put(request)
        return [tuple(output[name][0] for name in OUTPUTS[: len(output)]) for output in outputs]


def open_exported(path: Path, *arguments: Any, **keywords: Any) -> Exported:
    return (OnnxRuntime if path.suffix.lower() == ".onnx" else OpenVino)(path, *arguments, **keywords)


def gist(error: Exception) -> str:
    """The last line of a runtime's message, which may be a page long."""
    return str(error).strip().rpartition("\n")[2][-200:]


def _card(text: str | None, path: Path) -> Card:
    try:
        stored = json.loads(text or "")
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later release of pedestrian_ext. Upgrade to open it.")
        return msgspec.convert(stored, Card)
    except ValueError, KeyError, TypeError, msgspec.ValidationError:
        raise InputError(
            f"{path} does not state its classes and preprocessing. Use a model that pedext export wrote."
        ) from None
