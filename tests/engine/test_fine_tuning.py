import shutil
from types import SimpleNamespace

import pytest
import torch
from runs import record, train, weights
from torch.testing import assert_close

from pedestrian_ext.engine import loops
from pedestrian_ext.engine.configs import load_config, write_resolved
from pedestrian_ext.engine.schedule import WarmupLinearSchedule
from pedestrian_ext.engine.trained_settings import adopt_network_settings
from pedestrian_ext.errors import InputError


def test_the_recipe_gives_way_to_the_user_and_applies_once(tmp_path):
    cfg = load_config("detr.py", {"fine_tune": True, "patience": None})
    assert (cfg.epochs, cfg.patience, cfg.schedule.lr_factor, cfg.optim_wrapper.optimizer.type) == (
        30,
        None,
        0.1,
        "AdamW",
    )
    assert load_config("yolo11n.py", {"fine_tune": True, "schedule": None}).schedule is None

    (mine := tmp_path / "mine.py").write_text(
        "_base_ = 'pedestrian_ext::yolo-rad_widerperson.py'\nfine_tune = True\nepochs = 100\n"
        "schedule = dict(lr_factor=1 / 2)\n"
    )
    cfg = load_config(mine, {"schedule": {"warmup_epochs": 2}})
    schedule = cfg.schedule
    assert (cfg.epochs, cfg.patience) == (100, 8)
    assert (schedule.lr_factor, schedule.warmup_epochs, schedule.warmup_bias_lr) == (0.5, 2, 0)
    write_resolved(cfg, tmp_path)
    assert load_config(tmp_path / "resolved_config.py").to_dict() == cfg.to_dict() | {"launcher": "none"}


def test_fine_tuning_nothing_is_an_error(scenes, tmp_path):
    with pytest.raises(InputError, match="Set load_from"):
        train(scenes, tmp_path, fine_tune=True)


@pytest.mark.parametrize(
    ("epochs", "rates"), [(12, [1] * 8 + [0.1] * 3 + [0.01]), (3, [1, 1, 0.1]), (1, [1])]
)
def test_mmdets_steps_follow_the_epoch_count(epochs, rates):
    optimizer = torch.optim.SGD([torch.ones(1)], lr=2.0)
    wrapper = SimpleNamespace(optimizer=optimizer, full_count=1)
    schedule = WarmupLinearSchedule(**load_config("faster-rcnn.py", {"schedule.lr_factor": 0.5}).schedule)
    for epoch, rate in enumerate(rates):
        place = {"epoch": epoch, "iter": 1000 * epoch + 999, "max_epochs": epochs, "max_iters": 1000 * epochs}
        schedule.before_train_iter(SimpleNamespace(optim_wrapper=wrapper, **place), 999)
        assert optimizer.param_groups[0]["lr"] == pytest.approx(rate)


def test_a_run_stops_when_patience_ends_and_resumes_exactly(scenes, tmp_path, monkeypatch, capsys):
    scores, interrupt_at, scored = [0.1, 0.3, 0.2, 0.3, 0.1, 0.9], [], loops.ScoringLoop.run

    def scripted(loop):
        if loop.runner.epoch in interrupt_at:
            raise KeyboardInterrupt
        return scored(loop) | {"coco/ap": scores[loop.runner.epoch - 1]}

    monkeypatch.setattr(loops.ScoringLoop, "run", scripted)
    settings = {"epochs": 9, "patience": 2, "batch_size": 10, "resume": True}
    whole = train(scenes, tmp_path / "whole", **settings)
    assert "Stopped early" in capsys.readouterr().out
    interrupt_at.append(4)
    with pytest.raises(KeyboardInterrupt):
        train(scenes, tmp_path / "parts", **settings)
    interrupt_at.clear()
    for more in {}, {"epochs": 12}:
        run = record(parts := train(scenes, tmp_path / "parts", **settings | more))
        assert (run["status"], run["stopped_early"], len(run["history"])) == ("finished", True, 4)
        assert_close(weights(parts / "last.pth"), weights(whole / "last.pth"), atol=0, rtol=0)

    longer = shutil.copytree(whole, tmp_path / "longer")
    run = record(train(scenes, longer, **settings | {"patience": 3}))
    assert len(run["history"]) == 5 and run["amendments"][0]["change"] == "patience was 2 and is now 3"


def test_a_test_takes_the_trained_size_where_a_shipped_config_has_its_own():
    trained = load_config("ssd512.py", {"img_size": 320, "model.test_cfg.nms.iou_threshold": 0.6}).to_dict()
    for overrides, size in ({}, 320), ({"img_size": 512}, 512):
        adopt_network_settings(cfg := load_config("ssd512.py", overrides), trained, overrides)
        assert (cfg.img_size, cfg.model.test_cfg.nms.iou_threshold) == (size, 0.6)
