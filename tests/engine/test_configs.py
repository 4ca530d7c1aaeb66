import pytest
from mmengine.config import Config
from networks import STOCK_YOLOV8N

from pedestrian_ext.engine import commands
from pedestrian_ext.engine.configs import load_config, parse_overrides
from pedestrian_ext.errors import InputError
from pedestrian_ext.shipped import shipped_config, shipped_configs


def config(folder, text):
    (folder / "mine.py").write_text(text, encoding="utf-8")
    return folder / "mine.py"


@pytest.mark.parametrize(
    "name", [name for name, path in shipped_configs().items() if path.parent.name != "_base_"]
)
def test_every_shipped_config_can_be_inherited_by_name(tmp_path, name):
    child = Config.fromfile(config(tmp_path, f"_base_ = 'pedestrian_ext::{name}'"))
    assert child.to_dict() == load_config(name).to_dict()


def test_no_two_shipped_files_share_a_config_name():
    root = shipped_config("yolov8n.py").parents[1]
    names = [
        path.name
        for top in ("configs", "projects", "tools", "pedestrian_ext")
        for path in (root / top).rglob("*.py")
    ]
    assert [
        name
        for name, path in shipped_configs().items()
        if path.parent.name != "_base_" and names.count(name) > 1
    ] == []


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("epoch", 3, "Did you mean 'epochs'"),
        ("model.bakbone.x", 1, "Did you mean 'backbone'"),
        ("model.backbone.widen_facter", 1, "Did you mean 'widen_factor'"),
        ("model.switches.fen", False, "Did you mean 'fem'"),
        ("model.backbone.plugins.0.cfg.reductoin", 8, "Did you mean 'reduction'"),
        ("model.neck.type", "YOLO11PAFN", "Did you mean 'YOLO11PAFPN'"),
        ("optim_wrapper.optimizer.lrr", 1, "Did you mean 'lr'"),
        ("optim_wrapper.optimizer.type", "AdamW", "_delete_"),
        ("augment.mosiac", 0, "Did you mean 'mosaic'"),
        ("epochs.x", 1, "as a whole"),
        ("max_epochs", 3, "Set 'epochs'"),
        ("train_cfg.max_epochs", 3, "Set 'epochs'"),
        ("img_scale", (320, 320), "Set 'img_size'"),
        ("model.bbox_head.head_module.num_classes", 3, "Set 'classes'"),
        ("train_dataloader.batch_size", 2, "Set 'batch_size'"),
        ("randomness.seed", 2, "Set 'seed'"),
        ("img_size", 300, "multiple of 32"),
        ("img_size", (320, 320), "whole number"),
        ("epochs", 0, "whole number"),
        ("epochs", None, "whole number"),
        ("batch_size", True, "whole number"),
        ("custom_imports.imports", ["absent_blocks"], "absent_blocks"),
        ("precision", "half", "one of"),
        ("protocols", "cocoa", "Did you mean 'coco'"),
    ],
)
def test_a_wrong_override_is_refused_with_the_remedy(key, value, message):
    with pytest.raises(InputError, match=message):
        load_config("fa-yolo.py", {key: value})


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model.backbone.frozen_stages", 1),  # an argument that the config does not mention
        ("model.neck.unit.type", "IRASSA"),
        ("model.backbone.plugins.0.cfg.reduction", 8),
        ("model.test_cfg.nms.iou_threshold", 0.6),
        ("optim_wrapper.optimizer.dampening", 0.0),
        ("optim_wrapper.clip_grad.norm_type", 1),
        ("model.test_cfg.nms.class_agnostic", True),
        ("env_cfg.dist_cfg.timeout", 60),
    ],
)
def test_any_real_nested_key_can_be_overridden(key, value):
    node = load_config("fa-yolo.py", {key: value})
    for step in key.split("."):
        node = node[int(step) if step.isdigit() else step]
    assert node == value


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("epoch = 3", "Did you mean 'epochs'"),
        ("num_classes = 2", "Set 'classes'"),
        ("model = dict(bakbone=dict(x=1))", "Did you mean 'backbone'"),
        ("model = dict(test_cfg=dict(max_per_image=5))", "Did you mean 'max_per_img'"),
        ("model = dict(test_cfg=dict(nms=dict(iou_treshold=0.5)))", "Did you mean 'iou_threshold'"),
        ("model = dict(train_cfg=dict(asigner=None))", "Did you mean 'assigner'"),
        ("model = dict(bbox_head=dict(test_cfg=dict(max_per_img=5)))", "Set 'model.test_cfg'"),
        ("optim_wrapper = dict(clip_grad=dict(max_nrom=5))", "Did you mean 'max_norm'"),
        ("env_cfg = dict(cudnn_benchmak=False)", "Did you mean 'cudnn_benchmark'"),
        ("custom_hooks = [dict(type='EmptyCacheHok')]", "Did you mean 'EmptyCacheHook'"),
        ("model = dict(", "line 2"),
        ("epochs = thirty", "mine.py, line 2"),
        ("custom_imports = dict(imports=['absent_blocks'])", "absent_blocks"),
    ],
)
def test_a_wrong_config_file_is_refused_with_the_remedy(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        load_config(config(tmp_path, f"_base_ = 'pedestrian_ext::fa-yolo.py'\n{line}\n"))


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "mine.py").write_bytes(
        b"\xef\xbb\xbf_base_ = 'pedestrian_ext::fa-yolo.py'\r\n\r\nepochs = 3\r\n"
    )
    assert load_config(tmp_path / "mine.py").to_dict() == load_config("fa-yolo.py", {"epochs": 3}).to_dict()


def test_an_unknown_config_offers_the_nearest():
    with pytest.raises(InputError, match=r"Did you mean 'fa-yolo\.py'"):
        load_config("fa_yolo.py")


@pytest.mark.parametrize(
    ("variable", "value", "place"),
    [
        ("num_classes", 1, "head_module.num_classes"),
        ("img_scale", (320, 320), "img_scale"),
        ("max_epochs", 3, "max_epochs"),
    ],
)
def test_a_stock_configs_spent_variable_is_an_error(tmp_path, variable, value, place):
    with pytest.raises(InputError, match=rf"changes nothing.*\.{place}"):
        load_config(config(tmp_path, f"_base_ = '{STOCK_YOLOV8N}'\n{variable} = {value}"))
    with pytest.raises(InputError, match=rf"changes nothing.*\.{place}"):
        load_config(config(tmp_path, f"_base_ = '{STOCK_YOLOV8N}'"), {variable: value})


def test_setting_a_stock_configs_nested_keys_alone_is_right(tmp_path):
    lines = "train_cfg = dict(max_epochs=30)\nmodel = dict(bbox_head=dict(head_module=dict(num_classes=1)))"
    cfg = load_config(
        config(tmp_path, f"_base_ = 'mmyolo::yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py'\n{lines}")
    )
    cfg.dump(tmp_path / "dumped.py")
    assert load_config(tmp_path / "dumped.py").train_cfg.max_epochs == 30


def test_a_stock_config_takes_real_keys_and_refuses_others(tmp_path):
    path = config(tmp_path, f"_base_ = '{STOCK_YOLOV8N}'")
    real = {
        "train_cfg.max_epochs": 3,
        "randomness.seed": 1,
        "train_dataloader.dataset.metainfo.classes": ["a"],
    }
    cfg = load_config(
        path, real | {"val_dataloader.prefetch_factor": 4, "default_hooks.checkpoint.save_last": False}
    )
    assert (cfg.train_cfg.max_epochs, cfg.randomness.seed, cfg.val_dataloader.prefetch_factor) == (3, 1, 4)
    with pytest.raises(InputError, match="Did you mean 'backbone'"):
        load_config(path, {"model.bakbone.x": 1})


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("epochs=3", 3),
        ("x=1e-3", 0.001),
        ("x=false", False),
        ("x=None", None),
        ("x=(1,2)", (1, 2)),
        ("classes=person,traffic light", ["person", "traffic light"]),
        ("classes=[person]", ["person"]),
        ("classes={'a': ['b']}", {"a": ["b"]}),
        ("data_root=My Data, 2024 (a=b)", "My Data, 2024 (a=b)"),
        ("data_root=2024", "2024"),
        ("load_from=None", None),
    ],
)
def test_override_values(option, value):
    assert parse_overrides([option]) == {option.partition("=")[0]: value}


def test_info_counts_one_class_unless_there_is_data(real_data):
    assert commands.info("yolov8n.py")["parameters"] == 3_011_027
    two = {"data_root": str(real_data / "native/coco"), "classes": ["person", "car"]}
    assert commands.info("yolov8n.py", two)["parameters"] == 3_011_027 + 3 * 65
