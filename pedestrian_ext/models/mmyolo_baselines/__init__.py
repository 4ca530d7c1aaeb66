"""The baselines that MMYOLO ships, adapted to the harness."""

from pedestrian_ext.models.mmyolo_baselines import assigners, detector
