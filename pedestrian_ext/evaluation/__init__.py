"""Detections to scores. Only the MMEngine metric needs the OpenMMLab stack."""
