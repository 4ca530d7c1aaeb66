"""YOLO-RAD as its parts are published: tiled RFAConv, torchvision's deformable convolution and MMYOLO's dense
assigner, in float32 and PyTorch's usual layout. It keeps our loader."""

import pedestrian_ext.models  # isort: skip  # noqa: F401
import torch.nn.functional as F
import torchvision
from mmengine.config import ConfigDict
from mmyolo.models.dense_heads import YOLOv8Head
from mmyolo.registry import MODELS as REGISTRY
from torch import nn

from pedestrian_ext.engine import runner
from pedestrian_ext.models.detector import PedestrianYOLO
from pedestrian_ext.models.layers import dyhead, rfa
from pedestrian_ext.models.layers.conv import Conv, batch_norm
from trainers import ours


class TiledRFAConv(nn.Module):
    def __init__(self, in_channels, out_channels=None, stride=1):
        super().__init__()
        self.stride, wide = stride, 9 * in_channels
        self.logits = nn.Conv2d(in_channels, wide, 1, groups=in_channels, bias=False)
        grouped = nn.Conv2d(in_channels, wide, 3, stride, 1, groups=in_channels, bias=False)
        self.features = nn.Sequential(grouped, batch_norm(wide), nn.ReLU())
        self.project = Conv(in_channels, out_channels or in_channels, 3, stride=3, padding=0)

    def forward(self, x):
        attention = self.logits(F.avg_pool2d(x, 3, self.stride, 1)).unflatten(1, (-1, 9)).softmax(2)
        return self.project(F.pixel_shuffle(attention.flatten(1, 2) * self.features(x), 3))


@REGISTRY.register_module()
class DenseHead(YOLOv8Head):
    def __init__(self, train_cfg, **parts):
        super().__init__(train_cfg=ConfigDict(train_cfg), **parts)

    def loss(self, levels, batch):
        return super().loss(levels, batch | {"img_metas": [{}] * len(levels[0])})


def train(job, watch):
    rfa.RFAConv = TiledRFAConv
    REGISTRY.register_module("RFAConv", force=True, module=TiledRFAConv)
    dyhead.deform_conv3x3 = lambda x, offset, mask, weight, stride: torchvision.ops.deform_conv2d(
        x, offset, weight, None, stride, 1, mask=mask
    )
    runner.use_channels_last = lambda _: None
    extract = PedestrianYOLO.extract_feat
    PedestrianYOLO.extract_feat = lambda model, images: extract(model, images.contiguous())
    head = {
        "_delete_": True,
        "type": "DenseHead",
        "head_module": {"switch": "dyhead", "type": "DyHeadS"},
        "prior_generator": {"type": "mmdet.MlvlPointGenerator", "offset": 0.5, "strides": [4, 8, 16, 32]},
    }
    assigner = {"type": "BatchTaskAlignedAssigner", "num_classes": None, "use_ciou": True}
    ours.train(
        job | {"precision": "fp32"},
        watch,
        **{"model.bbox_head": head, "model.train_cfg.assigner": assigner},
    )
