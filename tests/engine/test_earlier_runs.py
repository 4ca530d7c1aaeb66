"""A run goes on under a release that has settings and records which it never knew."""

import re

import torch
from runs import record, train

from pedestrian_ext.engine import commands


def test_a_run_from_before_a_setting_existed_tests_and_resumes(scenes, tmp_path):
    run, later = train(scenes, tmp_path / "run"), ("patience", "fine_tune", "default_scope")
    config = run / "resolved_config.py"
    text, removed = re.subn(rf"(?m)^({'|'.join(later)}) = .*\n", "", config.read_text())
    config.write_text(text)
    assert removed == len(later)
    checkpoint = torch.load(run / "last.pth", weights_only=True)
    stored = checkpoint["training"]["record"]
    stored["settings"] = {key: value for key, value in stored["settings"].items() if key not in later}
    del stored["images"], stored["modules"], stored["amendments"]
    torch.save(checkpoint, run / "last.pth")

    assert commands.test(config, run / "best.pth")["coco/ap"] == record(run)["metrics"]["coco"]["ap"]
    commands.train(config, {"work_dir": str(run), "resume": True, "epochs": 2})
    assert record(run)["amendments"] == [{"after_epoch": 1, "change": "epochs was 1 and is now 2"}]
    assert [entry["epoch"] for entry in record(run)["history"]] == [1, 2]
