"""The package as users get it: built, installed elsewhere, and run through mim away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from runs import options, quick, record, weights

from pedestrian_ext.cli import COMMANDS

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    leave_out = shutil.ignore_patterns(".*", "build", "dist", "work_dirs", "*.egg-info", "__pycache__")
    for name in "pedestrian_ext", "configs", "projects", "tools":
        shutil.copytree(ROOT / name, folder / "source" / name, ignore=leave_out)
    for name in "pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE":
        shutil.copy(ROOT / name, folder / "source")

    def python(*arguments):
        env = os.environ | {"PYTHONPATH": str(folder / "site")}
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], cwd=folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    python("-m", "build", "--no-isolation", "--outdir", "dist", "source")  # a wheel, by way of an sdist
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", *folder.glob("dist/*.whl"))
    shutil.rmtree(folder / "source")
    return python


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for srun is a shell script")
def test_mim_hands_a_run_to_slurm(run, tmp_path, monkeypatch):
    (tmp_path / "srun").write_text('#!/bin/sh\necho "srun got $*"\n')
    (tmp_path / "srun").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    slurm = "--launcher", "slurm", "--gpus", 8, "--gpus-per-node", 4, "--partition", "P"
    out = run("-m", "mim", "train", "pedestrian_ext", "fa-yolo.py", *slurm)
    assert re.search(r"srun got -p P .*--ntasks=8 .*tools/train.py .*fa-yolo.py --launcher slurm", out)


def test_mim_trains_and_tests_a_shipped_config(run, scenes, tmp_path):
    settings = options(quick(scenes, tmp_path / "run", **{"model.test_cfg.score_thr": 0.0}))
    out = run("-m", "mim", "train", "pedestrian_ext", "fa-yolo.py", *settings)
    assert (
        str(Path("site/pedestrian_ext/.mim")) in out and record(tmp_path / "run")["parameters"] == 3_456_593
    )
    run(
        "-m",
        "mim",
        "test",
        "pedestrian_ext",
        "fa-yolo.py",
        "--checkpoint",
        tmp_path / "run/best.pth",
        *settings,
    )
    assert (tmp_path / "run/test/predictions.json").read_text() == (
        tmp_path / "run/predictions.json"
    ).read_text()

    build = (
        "import sys; from mmengine import Config, init_default_scope; from mmyolo.registry import MODELS;"
        "cfg = Config.fromfile(sys.argv[1]); init_default_scope(cfg.default_scope);"
        "print(sum(p.numel() for p in MODELS.build(cfg.model).parameters()))"
    )
    assert run("-c", build, tmp_path / "run/resolved_config.py") == "3456593\n"


def test_mim_sweeps_and_makes_a_leaderboard(run, scenes, tmp_path):
    (tmp_path / "mine.py").write_text("config = 'yolov8n.py'")
    settings = options(quick(scenes, tmp_path / "runs"))
    run("-m", "mim", "run", "pedestrian_ext", "sweep", tmp_path / "mine.py", *settings)
    board = ["leaderboard", tmp_path / "runs", "--out", tmp_path, "--published", "--verify"]
    run("-m", "mim", "run", "pedestrian_ext", *board)
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    for part in "pages/base.css", "pages/base.js", "harness/leaderboard/page.css":
        assert (ROOT / "pedestrian_ext" / part).read_text(encoding="utf-8").strip() in page
    assert "1 result in 1 table" in page and "Published: FA-YOLO" in page and "Published: YOLO-RAD" in page


def test_info_prints_json_alone(run):
    size = json.loads(run("-m", "pedestrian_ext", "info", "yolo-rad.py", "--json"))
    assert (size["parameters"], round(size["gflops"], 2)) == (5_235_068, 30.07)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_needs_no_torch_and_does_not_make_mim_add_options(run, command):
    script = f"site/pedestrian_ext/.mim/tools/{command}.py"
    code = "import runpy, sys; sys.modules['torch'] = None; sys.argv[1:] = ['-h'];"
    code += f"runpy.run_path({script!r}, run_name='__main__')"
    text = run("-c", code)
    assert text.startswith(f"usage: pedext {command}") and "--gpus" not in text


STOCK_DATA = """
_data = dict(data_root={root!r}, metainfo=dict(classes=("person",)), data_prefix=dict(img="images"))
_load = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_bbox=True)]
_fit = [dict(type="LetterResize", scale=(64, 64))]
_steps = _load + [dict(type="mmdet.Resize", scale=(64, 64), keep_ratio=False)] + _base_.last_transform
_train = dict(ann_file="train.json", pipeline=_steps, **_data)
train_dataloader = dict(batch_size=5, num_workers=0, dataset=_train)
_steps = _load[:1] + _fit + _base_.test_pipeline[-2:]
_val = dict(ann_file="val.json", pipeline=_steps, **_data)
val_dataloader = test_dataloader = dict(num_workers=0, dataset=_val)
val_evaluator = test_evaluator = dict(ann_file={root!r} + "/val.json")
model["bbox_head"]["head_module"]["num_classes"] = 1
model["train_cfg"] = dict(assigner=dict(num_classes=1))
model["test_cfg"] = dict(score_thr=0.0, max_per_img=10)
train_cfg = dict(max_epochs=1)
"""


def test_our_parts_train_resume_and_test_in_the_stock_yolov8_config(run, scenes, tmp_path):
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    config, folder = tmp_path / "stock_rad.py", tmp_path / "run"
    config.write_text(
        re.search(r"# stock_rad.py\n(.*?)```", page, re.S)[1] + STOCK_DATA.format(root=str(scenes))
    )
    run("-m", "mim", "train", "pedestrian_ext", config, "--work-dir", folder)
    trained = weights(folder / "epoch_1.pth")
    assert sum(t.numel() for k, t in trained.items() if k.endswith(("weight", "bias"))) == 5_235_068
    assert trained["bbox_head.head_module.blocks.0.guide.bias"].any()

    longer = ["--work-dir", folder, "--resume", "--cfg-options", "train_cfg.max_epochs=2"]
    run("-m", "pedestrian_ext", "train", config, *longer)
    assert torch.load(folder / "epoch_2.pth", weights_only=True)["meta"]["iter"] == 4
    assert "coco/bbox_mAP" in run("-m", "pedestrian_ext", "test", config, folder / "epoch_2.pth")
