"""YOLO-World (Cheng et al., 2024) in Ultralytics' v2 form: YOLOv8 guided by one text vector per class.

The vectors are fixed, so the model has no text encoder and its classes cannot change after training.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.errors import InputError
from pedestrian_ext.models.detector import PedestrianYOLO
from pedestrian_ext.models.heads.branches import V8HeadModule
from pedestrian_ext.models.layers.conv import Conv, batch_norm, restyle
from pedestrian_ext.models.necks.pan import YOLOv8Neck
from pedestrian_ext.precision import full_precision, widened

TEXT_WIDTH = 512  # that of CLIP ViT-B/32
HEAD_WIDTH = 32

# Gives the (classes, TEXT_WIDTH) matrix. Layers hold this and not the module, so that it is saved once.
Text = Callable[[], Tensor]


class TextMatrix(nn.Module):
    """One vector per class. They start as orthonormal rows that are the same in every run."""

    matrix: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        rows = torch.empty(num_classes, TEXT_WIDTH)
        nn.init.orthogonal_(rows, generator=torch.Generator().manual_seed(0))
        self.register_buffer("matrix", F.normalize(rows))

    def rows(self) -> Tensor:
        return self.matrix

    def read(self, path: Path) -> None:
        """Takes the vectors from a NumPy file, and scales each to unit length."""
        remedy = f"Write an array of shape {tuple(self.matrix.shape)}, one row per class, with numpy.save."
        if not path.is_file():
            raise InputError(f"model.text_file is {path}, which does not exist. {remedy}")
        try:
            stored = np.lib.format.open_memmap(path, mode="r")  # This cannot unpickle.
        except ValueError:
            raise InputError(f"{path} is not a .npy file of numbers. {remedy}") from None
        if stored.shape != self.matrix.shape or stored.dtype.kind not in "fiu":
            raise InputError(f"{path} holds {stored.dtype} values of shape {stored.shape}. {remedy}")
        rows = torch.from_numpy(np.array(stored, np.float64))
        rows /= rows.norm(dim=1, keepdim=True)
        if not rows.isfinite().all():
            raise InputError(f"{path} has a row that is zero or not finite. {remedy}")
        self.matrix.copy_(rows)


class TextGate(nn.Module):
    """A convolution whose heads are each dimmed where a pixel is unlike every class."""

    def __init__(self, channels: int, text: Text) -> None:
        super().__init__()
        self.text, self.heads = text, max(channels // HEAD_WIDTH, 1)
        self.guide = nn.Linear(TEXT_WIDTH, channels)
        self.bias = nn.Parameter(torch.zeros(self.heads))
        self.project = Conv(channels, channels, linear=True)

    def forward(self, x: Tensor) -> Tensor:
        def by_head(maps: Tensor) -> Tensor:
            return maps.permute(0, 2, 3, 1).unflatten(3, (self.heads, -1))

        guides = self.guide(self.text()).unflatten(1, (self.heads, -1))
        likeness = torch.einsum("byxhd,chd->byxhc", by_head(x), guides).amax(-1, keepdim=True)
        gate = (likeness * guides.shape[-1] ** -0.5 + self.bias[:, None]).sigmoid()
        out = by_head(self.project(x))
        return (out * gate.to(out.dtype)).flatten(3).permute(0, 3, 1, 2)


class TextSimilarity(nn.Module):
    """Class logits: each pixel is embedded, batch-normalised and compared with each text vector.

    All three steps are linear, so they run as one small convolution and the 512-channel map is never made.
    Its batch statistics follow from the mean and covariance of the input.
    """

    def __init__(self, channels: int, text: Text) -> None:
        super().__init__()
        self.text = text
        self.embed: Any = nn.Conv2d(channels, TEXT_WIDTH, 1)
        self.bn: Any = batch_norm(TEXT_WIDTH)
        self.log_scale = nn.Parameter(torch.tensor(-1.0))
        self.logit_bias = nn.Parameter(torch.tensor([-10.0]))

    def forward(self, x: Tensor) -> Tensor:
        bn, vectors = self.bn, F.normalize(self.text()) * self.log_scale.exp()
        if bn.training and isinstance(bn, nn.SyncBatchNorm):  # Its statistics span the processes.
            return F.conv2d(bn(self.embed(x)), vectors[..., None, None]) + self.logit_bias
        with full_precision(x):
            x, weight = widened(x), self.embed.weight.flatten(1)
            mean, variance = self._observe(x) if bn.training else (bn.running_mean, bn.running_var)
            scale = bn.weight * torch.rsqrt(variance + bn.eps)
            offset = (vectors * ((self.embed.bias - mean) * scale + bn.bias)).sum(1) + self.logit_bias
            return F.conv2d(x, ((vectors * scale) @ weight)[..., None, None], offset)

    def _observe(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance that the embedded batch would have. Updates the running ones."""
        pixels, weight = x.permute(0, 2, 3, 1).flatten(0, 2), self.embed.weight.flatten(1)
        centre = pixels.mean(0)
        spread = pixels - centre
        mean = F.linear(centre, weight, self.embed.bias)
        variance = (weight @ (spread.T @ spread / len(pixels)) * weight).sum(1)
        with torch.no_grad():
            self.bn.running_mean.lerp_(mean, self.bn.momentum)
            self.bn.running_var.lerp_(variance * len(pixels) / (len(pixels) - 1), self.bn.momentum)
            self.bn.num_batches_tracked += 1
        return mean, variance

    def flops_correction(self, out: Tensor) -> int:
        """The embedding and the comparison as published, less the folded form."""
        pixels, classes, channels = out[0, 0].numel(), out.shape[1], self.embed.in_channels
        return 2 * (pixels * TEXT_WIDTH * (channels + classes) - classes * channels * (pixels + TEXT_WIDTH))


@MODELS.register_module()
class YOLOWorldNeck(YOLOv8Neck):
    """YOLOv8's neck with a ``TextGate`` as one more unit in every block."""

    def __init__(self, in_channels: Sequence[int], text: Text, **kwargs: Any) -> None:
        super().__init__(in_channels, **kwargs)
        block: Any
        for block in (*self.top_down_layers, *self.bottom_up_layers):
            width, joined = block.main_conv.conv.out_channels // 2, block.final_conv.conv
            block.blocks.append(TextGate(width, text))
            block.final_conv = Conv(joined.in_channels + width, joined.out_channels, 1)
        restyle(self, kwargs.get("norm_cfg"), kwargs.get("act_cfg"))


@MODELS.register_module()
class YOLOWorldHeadModule(V8HeadModule):
    """YOLOv8's branches, where those for classes end in a ``TextSimilarity``."""

    def __init__(self, text: Text, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        branch: Any
        for branch in self.cls_preds:
            branch[-1] = TextSimilarity(branch[-1].in_channels, text)


@MODELS.register_module()
class YOLOWorld(PedestrianYOLO):
    """Gives its neck and head the text vectors, which every checkpoint holds as ``text.matrix``.

    Args:
        text_file: A .npy file with one row per class, read when training starts. Without one, the vectors
            are those of ``load_from``, or else random.
    """

    def __init__(
        self,
        neck: dict,
        bbox_head: dict,
        num_classes: int | None = None,
        text_file: str | None = None,
        **kwargs: Any,
    ) -> None:
        text = TextMatrix(num_classes or 1)
        super().__init__(
            neck={**neck, "text": text.rows},
            bbox_head={**bbox_head, "head_module": {**bbox_head["head_module"], "text": text.rows}},
            num_classes=num_classes,
            **kwargs,
        )
        self.text, self.text_file = text, text_file
        self.kept_from_load = ("text.matrix",) if text_file else ()  # what load_from leaves alone

    def init_weights(self) -> None:
        super().init_weights()
        if self.text_file:
            self.text.read(Path(str(self.text_file)).expanduser())
