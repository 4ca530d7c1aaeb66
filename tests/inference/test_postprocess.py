import numpy as np
import pytest
import torch
from detectors import assert_same

from pedestrian_ext.inference.postprocess import above, suppress
from pedestrian_ext.models.heads import detections as head


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("agnostic", [False, True])
def test_agrees_with_the_heads_own_nms(multi_label, agnostic):
    rng = np.random.default_rng(0)
    corners = rng.uniform(-10, 60, (600, 2))
    boxes = np.hstack([corners, corners + rng.uniform(5, 40, (600, 2))]).astype(np.float32)
    boxes[:20, 2] = boxes[:20, 0] - np.arange(20) // 10  # of no width, or less
    scores = rng.random((600, 3), np.float32)
    nms = {"type": "nms", "iou_threshold": 0.5, "class_agnostic": agnostic}
    cfg = head.TestConfig(0.3, nms=nms, multi_label=multi_label)
    expected = head.detections(torch.tensor(scores), torch.tensor(boxes).__getitem__, cfg)
    found = suppress(above(boxes, scores, 0.3, multi_label)[0], 0.5, agnostic)
    assert_same(found, [expected[key].numpy() for key in ("bboxes", "scores", "labels")])
    assert len(found.scores) < 0.9 * len(above(boxes, scores, 0.3, multi_label)[0].scores)
