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
    on_cpu = commands.test(config, tmp_path / "best.pth", {"device": "cpu"})
    assert len(record(tmp_path)["history"]) == 2
    assert on_cpu["coco/ap50"] == pytest.approx(record(tmp_path)["metrics"]["coco"]["ap50"], abs=1e-3)
