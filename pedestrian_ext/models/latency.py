"""How long a model takes to answer, measured in one way for all."""

import statistics
import time

import torch
from mmdet.structures import DetDataSample
from mmengine.model import BaseModel

from pedestrian_ext.data.loading.augment import GREY

FEWEST, MOST, SECONDS = 3, 30, 1.0


@torch.no_grad()
def latency_ms(model: BaseModel, img_size: int) -> float:
    """The median time from one square uint8 image in memory to its boxes on the host, in float32.

    The image is blank, so the figure is the network's and does not depend on how crowded the data is.
    """
    model.eval()
    image = torch.full((1, img_size, img_size, 3), GREY, dtype=torch.uint8).permute(0, 3, 1, 2)
    meta = {"ori_shape": (img_size, img_size), "scale_factor": (1.0, 1.0), "pad_param": (0, 0, 0, 0)}

    def once() -> float:
        started = time.perf_counter()
        model.test_step({"inputs": image, "data_samples": [DetDataSample(metainfo=meta)]})[0].cpu()
        return time.perf_counter() - started

    once()  # The first call chooses kernels and allocates.
    times: list[float] = []
    while len(times) < FEWEST or (len(times) < MOST and sum(times) < SECONDS):
        times.append(once())
    return 1000 * statistics.median(times)
