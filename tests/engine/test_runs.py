import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from mmengine.hooks import Hook
from runs import contents, quick, record, train, weights
from torch.testing import assert_close

from pedestrian_ext.data import open_dataset
from pedestrian_ext.engine import PedestrianRunner, commands
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import read_results, score
from pedestrian_ext.models.layers.assa import ASSA

# At 64 px no box of an untrained head fits a person well enough to be assigned.
FOUR_EPOCHS = {
    "epochs": 4,
    "img_size": 160,
    "model.test_cfg.score_thr": 0.0,
    "optim_wrapper.nominal_batch_size": 8,
}


@pytest.fixture(scope="module")
def finished(scenes, tmp_path_factory):
    return train(scenes, tmp_path_factory.mktemp("finished"), **FOUR_EPOCHS)


def train_with_hook(data, folder, settings, **methods):
    runner, hook = PedestrianRunner(load_config("yolov8n.py", quick(data, folder, **settings))), Hook()
    vars(hook).update(methods)
    runner.register_hook(hook)
    return runner.train()


def edited(scenes, folder, edit):
    shutil.copytree(scenes, folder)
    for path in folder.glob("*.json"):
        content = json.loads(path.read_text())
        edit(content)
        path.write_text(json.dumps(content))
    return folder


def without_times(run):
    return [{k: v for k, v in entry.items() if "seconds" not in k} for entry in record(run)["history"]]


def test_a_run_leaves_its_folder_and_record(finished):
    names = {"run.json", "resolved_config.py", "last.pth", "best.pth", "predictions.json", "train.log"}
    assert {path.name for path in contents(finished)} == names
    run = record(finished)
    assert (run["status"], run["parameters"], run["seed"], run["label_policy"]) == (
        "finished",
        3_011_027,
        0,
        "official",
    )
    assert [entry["epoch"] for entry in run["history"]] == [1, 2, 3, 4]
    assert all(entry["loss_bbox"] > 0 for entry in run["history"])
    for protocol in "paper", "coco":
        assert {"precision", "recall", "ap50", "ap"} < run["metrics"][protocol].keys()
    best = run["history"][run["best"]["epoch"] - 1]["val"]
    assert best["coco/ap"] == run["metrics"]["coco"]["ap"] == max(e["val"]["coco/ap"] for e in run["history"])
    meta = torch.load(finished / "best.pth", weights_only=True)["meta"]
    assert (meta["epoch"], meta["dataset_meta"]["classes"]) == (run["best"]["epoch"], ("person",))
    assert meta["config"]["img_size"] == 160


def test_the_predictions_give_the_recorded_scores(finished, scenes):
    val = open_dataset(scenes).split("val")
    found = read_results(finished / "predictions.json", val)
    assert len(found) > 0
    assert (
        json.loads(json.dumps(score(val, found, ["paper", "coco"], curves=True)))
        == record(finished)["metrics"]
    )


def test_testing_repeats_the_run_with_its_settings_and_leaves_it_whole(finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    before = contents(run)
    for folder in "test", "test-2":
        settings = {"work_dir": str(run), "batch_size": 4}
        commands.test("yolov8n.py", run / "best.pth", settings)
        assert (run / folder / "predictions.json").read_bytes() == before[run / "predictions.json"]
        assert json.loads((run / folder / "scores.json").read_text())["metrics"] == record(run)["metrics"]
    assert before.items() < contents(run).items()


def test_testing_another_models_checkpoint_is_an_error(finished):
    with pytest.raises(InputError, match="does not fit"):
        commands.test("yolov8n-p2.py", finished / "best.pth")


def test_the_settings_reach_the_batches_the_loop_and_the_head(scenes, tmp_path):
    def add_a_class(content):
        content["categories"].append({"id": 7, "name": "child"})
        content["annotations"][0]["category_id"] = 7

    seen = []
    data, settings = (
        edited(scenes, tmp_path / "data", add_a_class),
        {"img_size": 96, "epochs": 3, "batch_size": 6},
    )

    def note(runner, batch_idx, data_batch):
        seen.append((*data_batch["inputs"].shape, len(data_batch["sources"][0])))

    model = train_with_hook(data, tmp_path / "run", settings, before_train_iter=note)
    assert seen == [(images, 3, 96, 96, tiles) for tiles in (4, 4, 1) for images in (6, 4)]
    assert model.bbox_head.head_module.cls_preds[0][-1].out_channels == 2
    assert load_config(tmp_path / "run/resolved_config.py").model.num_classes == 2


def test_images_without_people_train(scenes, tmp_path):
    def keep_one_box(content):
        del content["annotations"][1:]

    run = train(edited(scenes, tmp_path / "data", keep_one_box), tmp_path / "run", **{"augment.mosaic": 0})
    assert record(run)["history"][0]["loss_cls"] > 0


def test_the_terminal_gets_one_line_an_epoch_and_the_log_gets_the_rest(scenes, tmp_path, capsys):
    log = (train(scenes, tmp_path, epochs=2) / "train.log").read_text()
    out, err = capsys.readouterr()
    assert len(re.findall("^Epoch", out, re.M)) == 2 and len(out.splitlines()) < 16 and not err
    assert "YOLOv8Backbone" in log and "YOLOv8Backbone" not in out and "Epoch 2/2" in log


def test_two_epochs_and_two_more_equal_four_even_after_a_move(finished, scenes, tmp_path):
    def stop_in_the_third_epoch(runner, batch_idx, data_batch):
        if (runner.epoch, batch_idx) == (2, 1):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_with_hook(scenes, tmp_path / "run", FOUR_EPOCHS, before_train_iter=stop_in_the_third_epoch)
    assert record(tmp_path / "run")["status"] == "running"
    run, data = (tmp_path / "run").rename(tmp_path / "moved"), shutil.copytree(scenes, tmp_path / "data")
    train(data, run, **FOUR_EPOCHS, resume=True, load_from=str(finished / "best.pth"))
    for name in "last.pth", "best.pth":
        assert_close(weights(run / name), weights(finished / name), atol=0, rtol=0)
    assert without_times(run) == without_times(finished)


@pytest.mark.parametrize("method", ["spawn", None])
def test_workers_change_nothing(finished, scenes, tmp_path, method):
    run = train(scenes, tmp_path, **FOUR_EPOCHS, num_workers=2, **{"env_cfg.mp_cfg.mp_start_method": method})
    assert_close(weights(run / "last.pth"), weights(finished / "last.pth"), atol=0, rtol=0)


def test_another_seed_gives_another_run(finished, scenes, tmp_path):
    assert without_times(train(scenes, tmp_path, **FOUR_EPOCHS, seed=1)) != without_times(finished)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "already holds a run"),
        ({"resume": True, "img_size": 96}, "img_size was 160 and is now 96"),
        ({"resume": True, "epochs": 2}, "epochs was 4"),
        ({"resume": True, "model.backbone.widen_factor": 0.5}, r"widen_factor was 0\.25"),
        ({"resume": True, "batch_size": 16}, "images_per_step was 8 and is now 16"),
        ({"resume": True, "split_policy": "paper-8-2"}, "split_policy"),
    ],
)
def test_a_folder_that_holds_another_run_stays_as_it_is(finished, scenes, settings, message):
    before = contents(finished)
    with pytest.raises(InputError, match=message):
        train(scenes, finished, **FOUR_EPOCHS | settings)
    assert contents(finished) == before


def test_resuming_notices_a_replaced_image_and_records_a_smaller_batch(finished, scenes, tmp_path):
    run, data = shutil.copytree(finished, tmp_path / "run"), shutil.copytree(scenes, tmp_path / "data")
    shutil.copy(data / "images/generated_train_000001.jpg", data / "images/generated_train_000000.jpg")
    with pytest.raises(InputError, match=r"images\.bytes"):
        train(data, run, **FOUR_EPOCHS, resume=True)
    train(scenes, run, **FOUR_EPOCHS | {"resume": True, "epochs": 5, "batch_size": 2})
    changes = ["epochs was 4 and is now 5", "batch_size was 4 and is now 2"]
    assert record(run)["amendments"] == [{"after_epoch": 4, "change": change} for change in changes]


def test_scoring_on_training_images_is_said_and_recorded(scenes, tmp_path, capsys):
    data = shutil.copytree(scenes, tmp_path / "data")
    shutil.copy(data / "train.json", data / "val.json")
    assert record(train(data, tmp_path / "run"))["images"]["held_out_but_trained_on"] == 10
    assert "also trained on" in capsys.readouterr().out


def test_a_folder_in_use_is_refused(scenes, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="in use"):
        train(scenes, tmp_path, resume=True)


def test_the_default_folder_is_new_and_resuming_takes_the_latest(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [train(scenes, None, work_dir=None, **extra) for extra in ({}, {}, {"resume": True, "epochs": 2})]
    assert [run.name for run in runs] == ["yolov8n", "yolov8n-2", "yolov8n-2"]
    assert [len(record(run)["history"]) for run in runs] == [1, 2, 2]
    shutil.rmtree(runs[0])
    assert train(scenes, None, work_dir=None, epochs=2, resume=True) == runs[1]
    assert train(scenes, None, work_dir=None).name == "yolov8n-3"


def test_a_fused_optimiser_resumes_exactly(scenes, tmp_path):
    fused = {
        "optim_wrapper.optimizer.fused": True,
        "schedule": None,
        "augment": None,
        "ema": None,
        "resume": True,
    }
    for folder, epochs in ("whole", 2), ("parts", 1), ("parts", 2):
        train(scenes, tmp_path / folder, epochs=epochs, **fused)
    assert_close(weights(tmp_path / "parts/last.pth"), weights(tmp_path / "whole/last.pth"), atol=0, rtol=0)


def test_testing_other_data_does_not_guess_the_cut(scenes, tmp_path):
    best = train(scenes, tmp_path / "run", split_policy="paper-8-2") / "best.pth"
    commands.test("yolov8n.py", best, {"data_root": str(shutil.copytree(scenes, tmp_path / "moved"))})
    assert json.loads((tmp_path / "run/test/scores.json").read_text())["split"] == "test"
    other = edited(scenes, tmp_path / "other", lambda content: content["annotations"].pop())
    with pytest.raises(InputError, match="split_policy=official if not"):
        commands.test("yolov8n.py", best, {"data_root": str(other)})


VIEWING_BLOCK = """
from mmyolo.registry import MODELS
from torch import nn


@MODELS.register_module()
class Viewing(nn.Module):
    def __init__(self, in_channels):
        super().__init__()
        self.plane = nn.Conv2d(in_channels, in_channels, 3, padding=1)
        self.volume = nn.Conv3d(4, 4, {0}, padding={0} // 2)

    def forward(self, x):
        batch, _, height, width = x.shape
        groups = self.plane(x).view(batch * 4, -1, height, width)
        return self.volume(groups.view(batch, 4, -1, height, width)).view_as(x)
"""


def test_blocks_that_use_view_train_and_namesakes_in_two_folders_stay_apart(scenes, tmp_path):
    plugin = "dict(cfg=dict(type='Viewing'), stages=(False, True, False, False))"
    for kernel in 1, 3:
        (folder := tmp_path / str(kernel)).mkdir()
        (folder / "viewing.py").write_text(VIEWING_BLOCK.format(kernel))
        (folder / "mine.py").write_text(
            "_base_ = 'pedestrian_ext::yolov8n.py'\ncustom_imports = dict(imports=['viewing'])\n"
            f"model = dict(backbone=dict(plugins=[{plugin}]))"
        )
        run = train(scenes, folder / "run", folder / "mine.py")
        assert weights(run / "last.pth")["backbone.stage2.viewing_block.volume.weight"].shape[-1] == kernel
        assert (run / "modules/viewing.py").read_text() == VIEWING_BLOCK.format(kernel)


def test_load_from_starts_an_empty_folder_even_with_resume(finished, scenes, tmp_path, capsys):
    still = {"optim_wrapper.optimizer.lr": 0.0, "load_from": str(finished / "best.pth"), "resume": True}
    run = train(scenes, tmp_path / "run", "yolov8n-p2.py", **still)
    key = "backbone.stage2.0.conv.weight"
    assert_close(weights(run / "last.pth")[key], weights(finished / "best.pth")[key])
    assert re.search(r"Loaded \d\d% ", capsys.readouterr().out)


class RunsCode:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def test_bad_checkpoints_are_named_and_never_run(finished, scenes, tmp_path):
    torch.save({"state_dict": RunsCode(tmp_path / "ran")}, tmp_path / "code.pth")
    torch.save({"other.weight": torch.ones(2)}, tmp_path / "other.pth")
    (tmp_path / "cut.pth").write_bytes((finished / "best.pth").read_bytes()[:100_000])
    for name, message in (
        ("code", "without running code"),
        ("other", "only 0%"),
        ("cut", "truncated"),
        ("no", "not exist"),
    ):
        with pytest.raises(InputError, match=rf"{name}\.pth.*{message}"):
            train(scenes, tmp_path / "run", load_from=str(tmp_path / f"{name}.pth"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "settings", "message"),
    [
        (shutil.rmtree, {}, "data"),
        (lambda data: (data / "images/generated_val_000002.jpg").unlink(), {}, "val_000002.jpg is missing"),
        (lambda data: (data / "images/generated_train_000003.jpg").write_text("?"), {}, "train_000003.jpg"),
        (id, {"classes": "pedestrain"}, "(?s)pedestrain.*person"),
        (id, {"best_by": "coco/map"}, "coco/ap50"),
        (id, {"augment.flip": 2}, "augment.flip"),
        (id, {"optim_wrapper.optimizer.lr": "fast"}, "optimizer.lr"),
        (id, {"optim_wrapper.optimizer.momentum": 0}, "Nesterov"),
        (id, {"optim_wrapper.nominal_batch_size": 0}, "at least 1"),
        (id, {"schedule.final_lr_factor": -1}, "0 or more"),
        (id, {"model.test_cfg.nms.type": "soft_nms"}, "softnms"),
        (id, {"param_scheduler": {"type": "StepLR", "step_size": 1}}, "schedule=None"),
        (id, {"data_root": None}, "data_root is not set"),
    ],
)
def test_bad_input_stops_the_run_before_it_has_a_folder(scenes, tmp_path, damage, settings, message):
    damage(data := shutil.copytree(scenes, tmp_path / "data"))
    with pytest.raises(InputError, match=message):
        train(data, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_loss_that_is_not_finite_is_named_and_never_saved(scenes, tmp_path):
    def poison(runner, batch_idx, data_batch):
        if runner.epoch == 1:
            runner.model.backbone.stem.conv.weight.data.fill_(torch.nan)

    with pytest.raises(InputError, match=r"loss_cls.*epoch 2.*generated_train"):
        train_with_hook(scenes, tmp_path, {"epochs": 2}, before_train_iter=poison)
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "last.pth").values())


def test_the_documented_block_of_ones_own_trains_and_its_run_stands_alone(
    scenes, tmp_path, finished, monkeypatch
):
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")
    (tmp_path / "mine").mkdir()
    for name, code in re.findall(r"```python\n# (my_\w+\.py)\n(.*?)```", page, re.S):
        (tmp_path / "mine" / name).write_text(code, encoding="utf-8")
    monkeypatch.setattr(sys, "path", list(sys.path))
    run = train(scenes, tmp_path / "run", tmp_path / "mine/my_yolo.py")

    trained, base = weights(run / "last.pth"), weights(finished / "last.pth")
    added = trained.keys() - base.keys()
    assert {key for key in base if not key.startswith("neck")} < trained.keys()
    assert all(key.startswith("neck") or "channel_gate" in key for key in added)
    gammas = [trained[key] for key in added if key.endswith("gamma")]
    assert len(gammas) == 2 + 4 and all(gamma.any() for gamma in gammas)

    source = tmp_path / "mine/my_blocks.py"
    source.write_text(source.read_text().replace("sigmoid", "tanh"))
    with pytest.raises(InputError, match=r"modules\.my_blocks\.py"):
        train(scenes, run, tmp_path / "mine/my_yolo.py", resume=True)

    shutil.rmtree(tmp_path / "mine")
    del sys.modules["my_blocks"]
    assert "coco/ap" in commands.test(run / "resolved_config.py", run / "best.pth")
    assert Path(sys.modules.pop("my_blocks").__file__).parent == run / "modules"


def test_a_test_computes_what_training_scored_to_the_last_bit(scenes, tmp_path):
    """FA-YOLO's linear layers take another route through PyTorch while their weights ask for gradients."""
    trained = PedestrianRunner(load_config("fa-yolo.py", quick(scenes, tmp_path / "run"))).train()
    settings = quick(scenes, tmp_path / "test", load_from=str(tmp_path / "run/best.pth"))
    runner = PedestrianRunner(load_config("fa-yolo.py", settings))
    runner.test()
    torch.manual_seed(0)
    blocks = ([x for x in model.modules() if isinstance(x, ASSA)] for model in (trained, runner.scored_model))
    pairs = list(zip(*blocks, strict=True))
    assert pairs
    for first, second in pairs:
        x = torch.randn(4, first.qkv.in_features, 4, 4)
        with torch.no_grad():
            assert torch.equal(first(x), second(x))
