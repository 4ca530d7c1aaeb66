"""A stand-in for ``mmcv._ext``, which mmdet imports even where it uses no compiled op."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torchvision
from torch import Tensor

from pedestrian_ext.errors import InputError


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = boxes.float() + torch.tensor([0, 0, offset, offset], device=boxes.device)
    return torchvision.ops.nms(boxes, scores.float(), iou_threshold)


def _roi_align(features: Tensor, rois: Tensor, options: dict[str, Any]) -> Tensor:
    if options["pool_mode"] != 1:  # mmcv's code for average pooling
        _missing("roi_align with pool_mode='max'")()
    size = options["aligned_height"], options["aligned_width"]
    return torchvision.ops.roi_align(
        features, rois, size, options["spatial_scale"], options["sampling_ratio"], options["aligned"]
    )


def roi_align_forward(features: Tensor, rois: Tensor, out: Tensor, *_argmax: Tensor, **options: Any) -> None:
    out.copy_(_roi_align(features, rois, options))


def roi_align_backward(
    grad_out: Tensor, rois: Tensor, _argmax_y: Tensor, _argmax_x: Tensor, grad_in: Tensor, **options: Any
) -> None:
    # The op is linear, so its gradient is the same at any input.
    with torch.enable_grad():
        features = torch.zeros_like(grad_in, requires_grad=True)
        grad_in.copy_(torch.autograd.grad(_roi_align(features, rois, options), features, grad_out)[0])


def _missing(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):  # inspect and pickle probe every loaded module for such names.
        raise AttributeError(name)

    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise InputError(
            f"This model needs mmcv's compiled op '{name}', which mmcv-lite does not have. "
            "Choose another layer, or build mmcv 2.0.1 for your torch."
        )

    return refuse


def install() -> None:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("mmcv._ext", loader=None))
    vars(module).update(
        nms=nms,
        roi_align_forward=roi_align_forward,
        roi_align_backward=roi_align_backward,
        __getattr__=_missing,
    )
    sys.modules["mmcv._ext"] = module
