"""Sweep files: what they spell out, and what is refused before any config is read."""

import csv
import re
from pathlib import Path

import pytest

from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.errors import InputError
from pedestrian_ext.harness.sweep.rows import read_sweep
from pedestrian_ext.shipped import model_configs, shipped_files, shipped_sweeps

ROOT = Path(__file__).resolve().parents[3]
V8 = "config = 'yolov8n.py'\n"


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments):
        (tmp_path / "mine.py").write_bytes(text.encode())
        return read_sweep(tmp_path / "mine.py", *arguments)

    return read


def merged(row):
    return {key: value for layer in row.layers for key, value in layer.items()}


def test_every_shipped_file_is_of_one_kind_and_sweeps_name_shipped_models():
    bases = {name for name, path in shipped_files().items() if path.parent.name == "_base_"}
    assert sorted([*bases, *model_configs(), *shipped_sweeps()]) == sorted(shipped_files())
    assert {"fa-yolo_ablation.py", "yolo-rad_generalization.py", "both-papers.py"} <= shipped_sweeps().keys()
    for name in shipped_sweeps():
        assert {Path(row.config).name for row in read_sweep(name).rows} <= model_configs().keys()


@pytest.mark.parametrize(
    ("sweep", "paper", "tables", "added"),
    [
        ("fa-yolo_comparison.py", "FA-YOLO", "23", []),
        ("fa-yolo_ablation.py", "FA-YOLO", "45", []),
        ("yolo-rad_comparison.py", "YOLO-RAD", "2", []),
        ("yolo-rad_ablation.py", "YOLO-RAD", "3", [("WiderPerson", "YOLOv8n + P2")]),
        ("yolo-rad_generalization.py", "YOLO-RAD", "4", []),
    ],
)
def test_shipped_sweeps_have_the_papers_rows(real_data, sweep, paper, tables, added):
    with (real_data.parent / "published-results.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["paper"] == paper and row["table"] in tables]
    published = {(row["dataset"], row["model"].replace("YOLOv9n", "YOLOv9t")) for row in rows}
    assert {(row.dataset, row.name) for row in read_sweep(sweep).rows} == published | set(added)


@pytest.mark.parametrize(
    "name", [name for name in shipped_sweeps() if name.startswith(("fa-yolo", "yolo-rad"))]
)
def test_a_papers_model_is_the_same_experiment_in_its_sweep_and_its_config(name):
    model = name.partition("_")[0]
    rows = [row for row in read_sweep(name).rows if row.name.lower() == model]
    assert rows
    for row in rows:
        config = load_config(f"{model}_{row.dataset.lower()}.py")
        assert load_config(row.config, *row.layers).to_dict() == config.to_dict()


def test_data_root_replaces_the_datasets_with_their_policies():
    rows = read_sweep("fa-yolo_ablation.py", {"data_root": "mine"}).rows
    assert len(rows) == 5
    assert all(merged(row)["data_root"] == "mine" for row in rows)
    assert not any(merged(row).keys() & {"label_policy", "split_policy"} for row in rows)


def test_a_chosen_dataset_keeps_its_policies():
    rows = read_sweep("fa-yolo_ablation.py", {}, ["rtts=/fog"]).rows
    found = {(row.dataset, merged(row)["data_root"], merged(row)["split_policy"]) for row in rows}
    assert found == {("RTTS", "/fog", "paper-8-1-1")}


def test_a_variants_own_value_outlasts_the_command_line_and_says_so():
    sweep = read_sweep("fa-yolo_comparison.py", {"img_size": 320, "epochs": 2, "seeds": (1, 2)})
    assert {row.name for row in sweep.rows if merged(row)["img_size"] != 320} == {"SSD"}
    assert {merged(row)["epochs"] for row in sweep.rows} == {2}
    assert (sweep.notes, sweep.seeds) == (["SSD keeps its own img_size=512."], [1, 2])


def test_a_grid_crosses_the_variants_and_compares_like_with_like(read):
    sweep = read("variants = ['yolov8n.py', 'yolo11n.py']\ngrid = {'augment.flip': [0, 0.5]}")
    assert [(row.name, row.baseline, merged(row)["augment.flip"]) for row in sweep.rows] == [
        ("yolov8n, flip=0", None, 0),
        ("yolov8n, flip=0.5", None, 0.5),
        ("yolo11n, flip=0", "yolov8n, flip=0", 0),
        ("yolo11n, flip=0.5", "yolov8n, flip=0.5", 0.5),
    ]
    alone = read(V8 + "grid = {'img_size': [64, 96]}\ndatasets = {'fog': {}}")
    assert [row.baseline for row in alone.rows] == [None, "yolov8n, img_size=64"]
    assert merged(alone.rows[0])["data_root"] == "data/fog"


def test_the_manuals_sweeps_load(read, tmp_path):
    page = (ROOT / "docs/sweeps.md").read_text(encoding="utf-8")
    (tmp_path / "my_yolo.py").write_text("_base_ = 'pedestrian_ext::yolov8n.py'")
    own, inherited = (read(text) for text in re.findall(r"```python\n(.*?)```", page, re.S))
    assert len(own.rows) == 6 and own.seeds == [0, 1, 2]
    assert len(inherited.rows) == len(read_sweep("both-papers.py").rows) + 3
    last = inherited.rows[-1]
    assert (last.config, last.baseline) == (str(tmp_path / "my_yolo.py"), "YOLOv8n")


def test_an_heir_takes_rows_out_and_does_not_capture_its_bases_configs(read, tmp_path):
    (tmp_path / "yolov8n.py").write_text("")
    text = "\ufeff_base_ = 'pedestrian_ext::yolo-rad_generalization.py'\r\nvariants = {'YOLO-RAD': None}\r\n"
    [row] = read(text + "settings = dict(epochs=3)\r\n").rows
    assert (row.config, merged(row)["epochs"], merged(row)["batch_size"]) == ("yolov8n.py", 3, 8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (V8 + "seed = [0]", "List the seeds in 'seeds'"),
        (V8 + "varients = {}", "Did you mean 'variants'"),
        (V8 + "epochs = 3", r"Put it in settings = dict\(epochs"),
        (V8 + "seeds = [1, 1]", "1 twice"),
        (V8 + "seeds = []", "seeds must be"),
        (V8 + "seeds = 3", "seeds must be a list"),
        (V8 + "seeds = range(10**12)", "the limit is 10,000"),
        (V8 + "grid = {k: range(1000) for k in 'abcdef'}", "the limit is 10,000"),
        (V8 + "grid = {'epochs': 3}", "must be a list"),
        (V8 + "grid = {'epochs': [3, 3]}", "comes twice"),
        (V8 + "grid = {'epochs': [3]}\nvariants = {'a': {'epochs': 4}}", "both set epochs"),
        (V8 + "variants = {'a': {}, 'a': {'epochs': 4}}", "line 2 has 'a' twice"),
        (V8 + "variants = {'a': 3}", "has 'a': 3"),
        (V8 + "variants = {'a': {'seed': 3}}", "List the seeds"),
        (V8 + "variants = {'plain': {}}\nbaseline = 'plane'", "Did you mean 'plain'"),
        (V8 + "variants = {'a': None}", "no 'a' to take out"),
        (V8 + "variants = {", "line 2"),
        (V8 + "variants = nothing", "NameError.*line 2"),
        ("variants = {'a': {}}", "'a' has no config"),
        ("variants = []", "no variants"),
        ("_base_ = 'pedestrian_ext::both_papers.py'", "Did you mean 'pedestrian_ext::both-papers.py'"),
        ("_base_ = 'mine.py'", "not a sweep"),
        ("_base_ = 'pedestrian_ext::fa-yolo.py'", "use: pedext train"),
    ],
)
def test_a_faulty_file_is_named_with_the_remedy(read, text, message):
    with pytest.raises(InputError, match=f"mine.py.*{message}"):
        read(text)


def test_a_faulty_command_line_is_refused(read):
    with pytest.raises(InputError, match="Every variant sets its own img_size"):
        read(V8 + "grid = {'img_size': [64, 96]}", {"img_size": 128})
    with pytest.raises(InputError, match="Did you mean 'RTTS'"):
        read_sweep("fa-yolo_ablation.py", {}, ["RTS"])
    with pytest.raises(InputError, match="Give one"):
        read_sweep("fa-yolo_ablation.py", {"data_root": "x"}, ["RTTS"])
    with pytest.raises(InputError, match=r"Did you mean 'fa-yolo_ablation\.py'"):
        read_sweep("fa-yolo-ablation.py")


def test_each_command_points_to_the_other(tmp_path):
    (tmp_path / "heir.py").write_text("_base_ = 'pedestrian_ext::both-papers.py'")
    for sweep in "fa-yolo_ablation.py", tmp_path / "heir.py":
        with pytest.raises(InputError, match="Run it with: pedext sweep"):
            load_config(sweep)
    with pytest.raises(InputError, match="use: pedext train"):
        read_sweep("fa-yolo.py")
