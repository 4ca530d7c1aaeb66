"""Files to annotations, and annotations to batches."""

from pedestrian_ext.data.annotations import ANY_CLASS, Annotations
from pedestrian_ext.data.dataset import Dataset, open_dataset

__all__ = ["ANY_CLASS", "Annotations", "Dataset", "open_dataset"]
