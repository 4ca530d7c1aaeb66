"""Detections to scores. Only the MMEngine metric needs the OpenMMLab stack."""

from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.results import read_results, write_results
from pedestrian_ext.evaluation.scoring import PROTOCOLS, default_protocols, score
from pedestrian_ext.evaluation.submission import write_submission
from pedestrian_ext.evaluation.table import format_scores

__all__ = [
    "PROTOCOLS",
    "Detections",
    "default_protocols",
    "format_scores",
    "read_results",
    "score",
    "write_results",
    "write_submission",
]
