import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from evaluation.scenes import coco_content, crowd, save_json

import pedestrian_ext
from pedestrian_ext.cli import main
from pedestrian_ext.evaluation import score, write_results

TRUTH, FOUND = crowd(2, classes=("person", "bag"))
FOUND = FOUND[FOUND.images != np.bincount(FOUND.images).argmax()]


@pytest.fixture
def command(tmp_path):
    write_results(tmp_path / "results.json", TRUTH, FOUND)
    labels = save_json(tmp_path / "labels.json", coco_content(TRUTH))
    return ["score", str(labels), str(tmp_path / "results.json")]


def test_one_protocol_has_its_keys_at_the_top(command, capsys):
    assert main([*command, "--protocol", "crowdhuman", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["protocol"], report["label_policy"], report["images"]) == ("crowdhuman", "official", 30)
    assert report["ji"] == pytest.approx(score(TRUTH, FOUND, "crowdhuman")["crowdhuman"]["ji"])


@pytest.mark.parametrize(
    ("options", "names"),
    [([], ["paper", "coco"]), (["--protocol", "voc,COCO", "--protocol", "paper"], ["voc", "coco", "paper"])],
)
def test_several_protocols_are_nested(command, capsys, options, names):
    assert main([*command, *options, "--curves"]) == 0
    metrics = json.loads(capsys.readouterr().out)["metrics"]
    assert list(metrics) == names
    assert len(metrics["coco"]["curves"]["pr"]["precision"]) == 101


def test_the_table_is_in_percent_and_notes_go_to_stderr(command, capsys):
    assert main(command) == 0
    printed = capsys.readouterr()
    rows = {line.split()[0]: line.split()[1:] for line in printed.out.splitlines()}
    expected = score(TRUTH, FOUND, "coco")["coco"]
    assert rows["coco"] == [f"{100 * expected[key]:.2f}" for key in ("precision", "recall", "ap50", "ap")]
    assert {"paper", "bag", "small"} <= rows.keys()
    assert "images have no detections" in printed.err


def test_a_missing_file_is_one_message(command, capsys):
    assert main([*command[:2], "absent.json", "--json"]) == 1
    printed = capsys.readouterr()
    assert printed.out == "" and "absent.json" in printed.err


def test_scoring_never_imports_torch_or_the_stack(command):
    code = "import sys; from pedestrian_ext.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    root = Path(pedestrian_ext.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", code, *command], cwd=root, capture_output=True, text=True)
    loaded = set(done.stdout.split())
    assert "hotcoco" in loaded and not loaded & {"torch", "mmengine", "mmdet"}
