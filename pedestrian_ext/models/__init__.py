"""Importing this package registers every network part in MMYOLO's registry."""

import pedestrian_ext.compat  # isort: skip
from pedestrian_ext.models import mmdet_baselines, mmyolo_baselines, rt_detr, yolo_world, yolov9
from pedestrian_ext.models.backbones import ResidualBackbone, RFACSPDarknet, YOLO11Backbone, YOLOv8Backbone
from pedestrian_ext.models.detector import BatchPreprocessor, PedestrianYOLO
from pedestrian_ext.models.heads.assigner import TaskAlignedAssigner
from pedestrian_ext.models.heads.branches import CoupledHeadModule, DyHeadS, V8HeadModule, YOLO11HeadModule
from pedestrian_ext.models.heads.crowd import CrowdHead
from pedestrian_ext.models.heads.task_aligned import TaskAlignedHead
from pedestrian_ext.models.layers.assa import ASSA, C3ASSA, IRASSA
from pedestrian_ext.models.layers.fem import FEM
from pedestrian_ext.models.layers.rfa import C2fRFA, RFABottleneck, RFAConv
from pedestrian_ext.models.losses import CompleteIoULoss, SIoULoss
from pedestrian_ext.models.necks.asff import ASFF4
from pedestrian_ext.models.necks.fpn import TaperedFPN
from pedestrian_ext.models.necks.pan import RFAPAFPN, YOLO11PAFPN, YOLOv8Neck
