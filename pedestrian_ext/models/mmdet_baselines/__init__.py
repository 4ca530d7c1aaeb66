"""The baselines that mmdet ships, adapted to the harness. They are in mmdet's registries."""

from pedestrian_ext.models.mmdet_baselines import assigner, rcnn, ssd, transformer
