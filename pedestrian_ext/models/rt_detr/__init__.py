"""RT-DETR-l (Zhao et al., 2024)."""

from pedestrian_ext.models.rt_detr import backbone, decoder, detector, encoder, loss
