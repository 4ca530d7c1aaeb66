"""Importing this package registers the runner and the recipe's optimiser in MMEngine's registries."""

import pedestrian_ext.models  # isort: skip
from pedestrian_ext.engine.muon import OrthogonalAdamW
from pedestrian_ext.engine.optimiser import EveryParameterConstructor, SummingOptimWrapper
from pedestrian_ext.engine.runner import PedestrianRunner
from pedestrian_ext.evaluation.metric import PedestrianMetric
