import os
import subprocess
import sys
from pathlib import Path

import mmengine.runner.runner
import pytest
import torch
import torchvision
from mmcv.ops import RoIAlign, nms, soft_nms
from mmengine.config import Config
from torch.testing import assert_close

from pedestrian_ext.compat import stock
from pedestrian_ext.compat.stock import adapt_stock_config
from pedestrian_ext.errors import InputError


def test_nms_counts_the_extra_pixel_when_asked_to():
    boxes, scores = torch.tensor([[0.0, 0, 9, 9], [3, 0, 12, 9]]), torch.tensor([0.5, 0.9])  # IoU 0.5 or 0.54
    assert [nms(boxes, scores, 0.52, offset)[1].tolist() for offset in (0, 1)] == [[1, 0], [1]]


def test_roi_align_and_its_gradient_are_torchvisions():
    x, rois = (
        torch.randn(2, 3, 8, 8, requires_grad=True),
        torch.tensor([[1, 1.5, 2, 11, 13], [0, 0, 0, 6, 5]]),
    )
    ours, theirs = RoIAlign((2, 3), 0.5)(x, rois), torchvision.ops.roi_align(x, rois, (2, 3), 0.5, 0, True)
    grad = torch.randn_like(ours)
    assert_close([ours, *torch.autograd.grad(ours, x, grad)], [theirs, *torch.autograd.grad(theirs, x, grad)])


def test_any_other_compiled_op_is_named():
    with pytest.raises(InputError, match="compiled op 'softnms'"):
        soft_nms(torch.ones(1, 4), torch.ones(1))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"__init__.py": "__version__ = '2.2.0'"}, "mmcv 2.2.0 is installed"),
        (
            {"__init__.py": "__version__ = '2.0.1'", "_ext.py": "raise ImportError('undefined symbol')"},
            "do not load",
        ),
        ({"__init__.py": "from .gone import *"}, "cannot be imported"),
    ],
)
def test_an_unusable_mmcv_gets_one_message_with_the_remedy(tmp_path, files, message):
    (tmp_path / "mmcv").mkdir()
    for name, code in files.items():
        (tmp_path / "mmcv" / name).write_text(code)
    command = [sys.executable, "-m", "pedestrian_ext", "info", "fa-yolo.py"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1
    assert message in done.stderr and "pip install mmcv-lite==2.0.1" in done.stderr


def test_a_failed_stock_save_keeps_the_old_checkpoint(tmp_path, monkeypatch):
    def fail(checkpoint, filename):
        Path(filename).write_text("half")
        raise OSError

    adapt_stock_config(Config())
    monkeypatch.setattr(stock, "save_checkpoint", fail)
    (tmp_path / "epoch_1.pth").write_text("whole")
    with pytest.raises(OSError):
        mmengine.runner.runner.save_checkpoint({}, str(tmp_path / "epoch_1.pth"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]


def test_a_stock_loader_runs_without_workers_or_albumentations():
    steps = [{"type": "mmdet.Albu"}, {"type": "mmdet.RandomFlip"}]
    loader = {"num_workers": 0, "persistent_workers": True, "dataset": {"pipeline": steps}}
    cfg = Config({"train_dataloader": loader, "custom_hooks": [{"switch_pipeline": steps}]})
    assert "Albu" in adapt_stock_config(cfg)[0]
    assert not cfg.train_dataloader.persistent_workers
    assert cfg.train_dataloader.dataset.pipeline == cfg.custom_hooks[0].switch_pipeline == steps[1:]
