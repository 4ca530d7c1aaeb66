"""Resolving a sweep: what is refused before training, and what counts as the same experiment."""

import json
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmyolo.registry import MODELS

from pedestrian_ext.cli import main
from pedestrian_ext.errors import InputError
from pedestrian_ext.harness.sweep import plan as planning
from pedestrian_ext.harness.sweep.identity import differences
from pedestrian_ext.harness.sweep.plan import folder_names, plan
from pedestrian_ext.harness.sweep.rows import read_sweep

V8 = "config = 'yolov8n.py'\n"
BLOCK = """
from mmyolo.registry import MODELS
from torch import nn

@MODELS.register_module(name={name!r}, force={force})
class Block(nn.Conv2d):
    def __init__(self, in_channels, **_):
        super().__init__(in_channels, in_channels, {size}, padding="same")

    def loss(self):
        import only_in_training, json
"""


@pytest.fixture
def resolve(tmp_path, scenes):
    def resolve(text, **overrides):
        (tmp_path / "mine.py").write_text(text)
        sweep = read_sweep(tmp_path / "mine.py", {"data_root": str(scenes), "img_size": 64} | overrides)
        return plan(sweep, tmp_path / "runs")

    return resolve


def test_a_dry_run_needs_no_data_counts_each_model_once_and_writes_nothing(tmp_path, monkeypatch, capsys):
    counted = []
    monkeypatch.setattr(planning, "count_gflops", lambda model, size: counted.append(size) or 1.0)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    assert main(["sweep", "fa-yolo_ablation.py", "--dry-run", "--json", "--cfg-options", "seeds=3,4"]) == 0
    runs = json.loads(capsys.readouterr().out)
    sizes = [3_456_593, 3_073_073, 3_190_023, 3_240_109, 3_456_593]
    assert [(run["seed"], run["parameters"]) for run in runs] == [(s, n) for s in (3, 4) for n in sizes * 2]
    assert len({run["folder"] for run in runs}) == 20 and counted == [640] * 5
    assert not list(tmp_path.iterdir())


def test_each_row_of_yolo_rads_ablation_has_the_modules_of_its_name(tmp_path):
    runs = plan(read_sweep("yolo-rad_ablation.py", {"img_size": 64}), tmp_path, need_data=False)
    assert {run.name.removeprefix("YOLOv8n + "): run.parameters for run in runs} == {
        "YOLOv8n": 3_011_027,
        "P2": 2_926_676,
        "RFA": 3_125_075,
        "ASFF": 4_825_700,
        "DyHead-S": 3_213_356,
        "RFA + ASFF": 4_948_388,
        "RFA + DyHead-S": 3_336_044,
        "ASFF + DyHead-S": 5_112_380,
        "YOLO-RAD": 5_235_068,
    }


@pytest.mark.parametrize(
    ("config", "variant"),
    [
        ("yolo-rad.py", {"model.switches.p2": True}),
        ("yolov8n.py", {"num_workers": 3}),
        ("yolov8n.py", {"augment.mosaic": 1}),
        ("yolov8n.py", {"label_policy": "official"}),
        ("yolov8n-p2.py", {"model.backbone.out_indices": [1, 2, 3, 4]}),
    ],
)
def test_two_spellings_of_one_experiment_are_refused(resolve, config, variant):
    with pytest.raises(InputError, match=r"'a' on .* and 'b' on .* resolve to the same experiment"):
        resolve(f"config = {config!r}\nvariants = {{'a': {{}}, 'b': {variant!r}}}")


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ({"model.bakbone.x": 1}, "Did you mean 'backbone'"),
        ({"model": {"backbone": {"widen_facter": 1}}}, "Did you mean 'widen_factor'"),
        ({"config": "yolo12n.py"}, "Did you mean 'yolo11n.py'"),
        ({"model.neck.unit": {"type": "FEM", "reduction": "x"}}, "cannot be built"),
        ({"augment.flip": 2}, "augment.flip must be"),
        ({"best_by": "coco/map"}, "best_by is 'coco/map'"),
        ({"classes": "cyclist"}, "no annotation has"),
        ({"load_from": "absent.pth"}, "absent.pth"),
        ({"load_from": 2019}, "cannot be used"),
        ({"augment": 5}, "cannot be used"),
        ({"optim_wrapper.optimizer.lr": -1}, "Invalid learning rate"),
        ({"config": "crowd-yolo.py", "optim_wrapper.optimizer.lr": -1}, "must be 0 or more"),
        ({"optim_wrapper.nominal_batch_size": 0}, "must be at least 1"),
        ({"config": "detr.py", "optim_wrapper.optimizer.lr": -1}, "Invalid learning rate"),
        ({"schedule.warmup_epochs": -1}, "schedule.warmup_epochs must be"),
        ({"ema.decay": 2}, "ema.decay"),
        ({"schedule": None, "param_scheduler": [{"type": "LinearLRR"}]}, "Did you mean 'LinearLR'"),
    ],
)
def test_a_variants_fault_is_found_before_training(resolve, variant, message):
    with pytest.raises(InputError, match=f"mine.py, 'last': .*{message}"):
        resolve(V8 + f"variants = {{'last': {variant!r}}}")


def test_a_missing_dataset_says_how_to_point_at_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"widerperson does not exist.*--dataset WiderPerson=FOLDER"):
        plan(read_sweep("fa-yolo_ablation.py"), tmp_path)


def test_variants_modules_do_not_meet(resolve, tmp_path):
    """Two register one name, and a third takes the name of one of ours."""
    (tmp_path / "only_in_training.py").write_text("x = 1")
    (tmp_path / "json.py").write_text("x = 1")
    variants, ours, path = {}, MODELS.get("FEM"), list(sys.path)
    for module, name, size in ("one", "Mine", 1), ("two", "Mine", 3), ("three", "FEM", 5):
        (tmp_path / f"{module}.py").write_text(BLOCK.format(name=name, force=name == "FEM", size=size))
        variants[module] = {"custom_imports.imports": [module], "model.neck.unit": {"type": name}}
    text = V8 + f"variants = {variants | {'plain': {}}!r}"
    before = resolve(text)
    assert before[0].parameters < before[1].parameters < before[2].parameters
    assert [set(run.modules) for run in before[::3]] == [{"one.py", "only_in_training.py"}, set()]
    assert MODELS.get("FEM") is ours and MODELS.get("Mine") is None and sys.path == path

    (tmp_path / "one.py").write_text((tmp_path / "one.py").read_text() + "# only a comment")
    (tmp_path / "two.py").write_text((tmp_path / "two.py").read_text() + "scale = 2")
    changed = [
        differences(old.identity, new.identity) for old, new in zip(before, resolve(text), strict=True)
    ]
    assert changed == [[], ["two.py"], [], []]


def test_a_module_from_elsewhere_on_the_path_counts_too(resolve, tmp_path, monkeypatch):
    package = tmp_path / "src/labs_hooks"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from . import helper")
    (package / "helper.py").write_text("x = 1")
    monkeypatch.syspath_prepend(package.parent)
    text = V8 + "settings = {'custom_imports.imports': ['labs_hooks', 'numpy']}"
    [before] = resolve(text)
    (package / "helper.py").write_text("x = 2")
    assert differences(before.identity, resolve(text)[0].identity) == ["labs_hooks/helper.py"]
    assert not [key for key in before.identity if "numpy" in key]


def test_data_and_weights_count_by_their_contents(resolve, scenes, tmp_path):
    def changes(**overrides):
        return differences(first.identity, resolve(V8, data_root=str(copy), **overrides)[0].identity)

    [first], copy = resolve(V8), shutil.copytree(scenes, tmp_path / "moved")
    assert changes(num_workers=2, device="cpu") == []
    assert sorted(changes(precision="fp32", seed=1)) == ["precision", "seed"]

    one, other = sorted((copy / "images").iterdir())[:2]
    for source, target in (one, tmp_path / "x"), (other, one), (tmp_path / "x", other):
        source.rename(target)
    assert changes() == ["images"]
    labels = json.loads((copy / "val.json").read_text())
    labels["annotations"][0]["bbox"][0] += 1
    (copy / "val.json").write_text(json.dumps(labels))
    assert changes() == ["labels", "annotations", "images"]
    labels = json.loads((scenes / "val.json").read_text())
    labels["annotations"][0]["area"] += 1
    (copy / "val.json").write_text(json.dumps(labels))
    assert changes() == ["annotations", "images"]

    weights = []
    for name, content in ("a.pth", b"1"), ("b.pth", b"1"), ("a.pth", b"2"):
        (tmp_path / name).write_bytes(content)
        weights.append(resolve(V8, load_from=str(tmp_path / name))[0].identity["load_from"])
    assert weights[0] == weights[1] != weights[2]

    named = {"model.backbone.init_cfg": {"type": "Pretrained", "checkpoint": str(tmp_path / "a.pth")}}
    [before] = resolve(V8, **named)
    (tmp_path / "a.pth").write_bytes(b"3")
    assert differences(before.identity, resolve(V8, **named)[0].identity) == ["a file that the config names"]


@given(st.lists(st.text("aA./\\ +-\x00é", max_size=4) | st.text(max_size=90), unique=True))
def test_any_names_get_plain_folders_of_their_own(names):
    folders = folder_names(names).values()
    assert len({folder.lower() for folder in folders}) == len(names)
    for folder in folders:
        assert folder[0] not in ".-" and len(folder.encode()) < 256 and not set(folder) & set("/\\\0 %")
