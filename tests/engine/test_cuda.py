import json

import pytest
import torch
from networks import build, random_rows
from runs import record, train
from torch.testing import assert_close

from pedestrian_ext.engine import commands

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("config", ["fa-yolo.py", "yolo-rad.py"])
def test_the_loss_equals_the_cpus(config):
    model, images = build(config), torch.rand(2, 3, 160, 160)
    batch = {"bboxes_labels": random_rows([40, 0], 160), "ignored_labels": random_rows([2, 1], 160)}
    expected = model.loss(images, batch)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        losses = model.cuda().loss(images.cuda(), {name: rows.cuda() for name, rows in batch.items()})
    assert_close(losses, expected, rtol=1e-2, atol=1e-3, check_device=False)


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("config", ["fa-yolo.py", "yolo-rad.py"])
def test_a_run_trains_resumes_and_scores_alike_on_the_cpu(scenes, tmp_path, config, precision):
    for epochs in 1, 2:
        train(scenes, tmp_path, config, epochs=epochs, resume=True, precision=precision, device="cuda")
    commands.test(config, tmp_path / "best.pth", {"device": "cpu"})
    assert len(record(tmp_path)["history"]) == 2
    assert record(tmp_path)["gflops"] == commands.info(config, {"img_size": 64})["gflops"]
    found = [
        json.loads((folder / "predictions.json").read_text()) for folder in (tmp_path, tmp_path / "test")
    ]
    on_gpu, on_cpu = (max(row["score"] for row in rows) for rows in found)
    assert on_gpu == pytest.approx(on_cpu, rel=1e-3)
