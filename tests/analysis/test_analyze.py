import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from browser import opened
from evaluation.scenes import annotate
from runs import record, train
from torch import nn
from torchvision.ops import box_iou

from pedestrian_ext import Detector
from pedestrian_ext.analysis import passes
from pedestrian_ext.analysis.activations import heat_maps
from pedestrian_ext.analysis.command import analyze
from pedestrian_ext.analysis.probe import Probe
from pedestrian_ext.analysis.runs import open_runs
from pedestrian_ext.cli import main
from pedestrian_ext.data.generated import write_dataset
from pedestrian_ext.engine import commands
from pedestrian_ext.inference.inputs import prepare

ODD = "<img src=x onerror=alert(1)> & $x^$ \"'é"
# An untrained model's boxes lie everywhere. Kept down to score 0 and thinned hard, some hit, some are lost.
LOOSE = {"model.test_cfg.score_thr": 0.0, "model.test_cfg.nms.iou_threshold": 0.3}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Generated scenes with odd names, and with people as large as an untrained model's boxes."""
    folder = write_dataset(tmp_path_factory.mktemp("odd"), train=4, val=5, size=(384, 256))
    for split in "train", "val":
        content = json.loads((folder / f"{split}.json").read_text())
        content["categories"][0]["name"] = ODD
        for image in content["images"]:
            old = folder / "images" / image["file_name"]
            image["file_name"] = old.rename(old.with_name(ODD + old.name)).name
        for n, box in enumerate(content["annotations"]):
            box["bbox"] = [n * 37 % 170, n * 5 % 40, 150 + n * 11 % 60, 170 + n * 13 % 40]
        (folder / f"{split}.json").write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("runs") / "first", img_size=192, **LOOSE)


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy", ignore=shutil.ignore_patterns("last.pth"))


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def refusal(capsys, *args):
    assert main(["analyze", *map(str, args)]) == 1
    return capsys.readouterr().err


def test_two_runs_in_a_browser(run, copy, tmp_path, capsys):
    edit(copy / "run.json", lambda r: r.update(name=ODD))
    out = tmp_path / "out"
    options = ["--out", str(out), "--sample", "2", "--layer", "neck", "--layer", "backbone.stem", "--json"]
    assert main(["analyze", str(run), str(copy), *options]) == 0
    values = json.loads(capsys.readouterr().out)
    assert values == json.loads((out / "analysis.json").read_text())
    first, second = values["runs"]
    assert first["ap50"] == pytest.approx(record(run)["metrics"]["coco"]["ap50"], abs=1e-12)
    assert first["ap50"] > 0 and first["simulated"] == second["simulated"] and len(first["simulated"]) == 9
    assert (first["layer"], second["layer"], values["sample"]["images"]) == ("neck", "backbone.stem", 2)
    assert sum(first["people"].values()) == sum(values["found_by"].values()) == values["people"]
    for bins in first["recall_by"].values():
        assert sum(b["people"] * b["recall"] for b in bins) == pytest.approx(first["people"]["found"])

    with opened(out / "index.html") as page:
        assert ODD in page.inner_text("h1") and ODD in page.inner_text(".gallery figcaption")
        assert page.inner_text(".ap50") == f"{100 * first['ap50']:.1f}"
        assert "simulated" in page.inner_text("#weather")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        assert page.evaluate("[...document.querySelectorAll('use')].every(use => use.getBBox().width)")
        page.uncheck("#show-missed")
        assert page.locator(".view .missed").count() and not page.locator(".view .missed:visible").count()
        page.locator(".view").first.click()
        assert page.locator("dialog .view").is_visible()


def test_people_removed_by_nms_equal_a_plain_search(run):
    [opened_run] = open_runs([run], None, None)
    truth, missed = opened_run.outcomes.annotations, opened_run.outcomes.missed()
    detector, expected = Detector(run), {}
    for image in range(len(truth)):
        pixels = torch.from_numpy(detector.prepare(truth.path(image)).pixels)  # at half size, with no border
        with torch.no_grad():
            [boxes], [scores] = detector.model.candidates(pixels.flip(2).permute(2, 0, 1)[None] / 255)
        rows = np.flatnonzero((truth.owners == image) & ~truth.ignored)
        boxes = (2 * boxes).clamp(min=0).minimum(torch.tensor([384, 256] * 2))
        for ious, score in zip(box_iou(boxes, torch.from_numpy(truth.boxes[rows])), scores, strict=True):
            if len(rows) and ious.max() >= 0.5 and missed[row := rows[ious.argmax()]]:
                expected[row] = max(expected.get(row, 0), score.item())
    lost = passes.removed_by_nms(opened_run, Probe(opened_run, None, ()))
    assert expected and dict(zip(lost.rows, lost.boxes.scores, strict=True)) == pytest.approx(
        expected, rel=1e-3
    )

    # Boxes that only the limit on detections cut are not the fault of NMS.
    probe = Probe(opened_run, None, ())
    saved = opened_run.outcomes.found[opened_run.outcomes.found.images == 0]
    [before] = probe.before_nms([0])
    probe.limits = {"max_per_img": len(saved)}
    [after] = probe.before_nms([0])
    assert len(after) == (before.scores > saved.scores.min()).sum() < len(before)


def test_weather_that_changes_nothing_gives_the_runs_own_score(copy, tmp_path, monkeypatch):
    edit(copy / "run.json", lambda r: r["metrics"].pop("coco"))  # as with protocols=["paper"]
    monkeypatch.setattr(passes, "add_fog", lambda image, _: image)
    [values] = analyze([copy], tmp_path / "out")["runs"]
    clear, *others = values["simulated"]
    assert clear["ap50"] == values["ap50"] > 0
    assert [t["ap50"] for t in others[:4]] == pytest.approx([values["ap50"]] * 4, rel=0.05)
    assert all(t["ap50"] != values["ap50"] for t in others[4:])


def test_a_sample_is_seeded_and_has_a_person():
    truth = annotate([[]] * 40 + [[(0, 0, 9, 9)]])
    first, again, other = (passes.draw_sample(truth, 5, seed).tolist() for seed in (0, 0, 1))
    assert first == again != other and len(set(first)) == 5 and 40 in first and 40 in other


class Squaring(nn.Module):
    """Centres its input on a square, as DETR and SSD do."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.AvgPool2d(4)

    def test_step(self, batch):
        tall = batch["inputs"].shape[3] - batch["inputs"].shape[2]
        self.backbone(F.pad(batch["inputs"].float(), (0, 0, tall // 2, tall - tall // 2)))


def test_a_heat_map_lies_where_the_layer_responds():
    pixels = np.zeros((50, 128, 3), np.uint8)
    pixels[9:21, 92:104] = 255
    detector = SimpleNamespace(model=Squaring(), prepare=lambda image: prepare(image, 128, None))
    [(title, heat)] = heat_maps(detector, pixels, "backbone")
    rows, columns = np.nonzero(heat > 0.9 * heat.max())
    assert (heat.shape, rows.mean(), columns.mean()) == ((50, 128), 14.5, 97.5) and "stride 4" in title


@pytest.mark.parametrize(
    ("layer", "said"),
    [
        ("nekc", ["Did you mean 'neck'?", "backbone.stem, "]),
        ("backbone.stage1.x", ["does not exist", "backbone.stage1.0, "]),
        ("bbox_head.loss_bbox", ["gives no feature map"]),
    ],
)
def test_a_wrong_layer_lists_right_ones(run, tmp_path, capsys, layer, said):
    message = refusal(capsys, run, "--out", tmp_path, "--layer", layer)
    assert all(part in message for part in said) and len(message) < 1500
    assert not list(tmp_path.iterdir())


def test_moved_data_needs_neither_the_model_nor_torch(data, copy, tmp_path, capsys):
    edit(copy / "run.json", lambda r: r["settings"].update(data_root=str(tmp_path / "gone")))
    (copy / "best.pth").unlink()
    assert "--data-root" in refusal(capsys, copy, "--out", tmp_path / "out")
    args = ["analyze", str(copy), "--out", str(tmp_path / "out"), "--data-root", str(data), "--no-model"]
    code = f"import sys, pedestrian_ext.cli as c; sys.exit(c.main({args}) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert "Not measured" in (tmp_path / "out" / "index.html").read_text(encoding="utf-8")
    assert main(args) == 0  # An earlier analysis is replaced.
    assert "never_found" in capsys.readouterr().out


def test_changed_labels_are_refused(data, run, tmp_path, capsys):
    changed = shutil.copytree(data, tmp_path / "data")
    edit(changed / "val.json", lambda content: content["annotations"].pop())
    assert "are not those that were scored" in refusal(
        capsys, run, "--out", tmp_path / "out", "--data-root", changed
    )


def change_weights(path):
    checkpoint = torch.load(path, weights_only=True)
    checkpoint["state_dict"] = {k: v + 0.5 if "bias" in k else v for k, v in checkpoint["state_dict"].items()}
    torch.save(checkpoint, path)


def truncate(path):
    path.write_bytes(path.read_bytes()[:500])


def in_json(change):
    return lambda path: edit(path, change)


@pytest.mark.parametrize(
    ("name", "damage", "said"),
    [
        ("run.json", lambda path: path.unlink(), "copy is unfinished"),
        ("run.json", truncate, "run.json cannot be read"),
        ("run.json", lambda path: path.write_text("[]"), "run.json cannot be read"),
        ("run.json", in_json(lambda r: r.pop("dataset")), "`dataset`"),
        ("run.json", in_json(lambda r: r["metrics"]["coco"].update(ap="x")), "run.json cannot be read"),
        ("run.json", in_json(lambda r: r.update(status="running")), "can be resumed"),
        ("run.json", in_json(lambda r: r.update(format_version=99)), "later release"),
        ("run.json", in_json(lambda r: r["dataset"]["splits"]["val"].update(fingerprint="0")), "different"),
        ("predictions.json", lambda path: path.unlink(), "predictions.json is missing"),
        ("predictions.json", truncate, "predictions.json"),
        ("predictions.json", in_json(list.clear), "but the record has"),
        ("best.pth", truncate, "best.pth"),
        ("best.pth", change_weights, "have changed since the run"),
    ],
)
def test_a_damaged_run_is_refused(run, copy, tmp_path, capsys, name, damage, said):
    damage(copy / name)
    assert said in refusal(capsys, run, copy, "--out", tmp_path / "out")


def test_a_tests_folder_is_analyzed_at_its_own_size(run, tmp_path):
    commands.test("yolov8n.py", run / "best.pth", {"img_size": 128, "work_dir": str(tmp_path / "test")})
    [values] = analyze([tmp_path / "test"], tmp_path / "out", sample=1)["runs"]
    scored = json.loads((tmp_path / "test" / "scores.json").read_text())["metrics"]["coco"]
    assert (values["img_size"], values["ap50"]) == (128, pytest.approx(scored["ap50"]))


def test_another_page_is_not_overwritten(run, tmp_path, capsys):
    (tmp_path / "index.html").write_text("mine")
    assert "not from an earlier analysis" in refusal(capsys, run, "--out", tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("config", ["yolov5n.py", "ssd512.py", "faster-rcnn.py", "detr.py", "rt-detr-l.py"])
def test_each_family_of_models(data, tmp_path, config):
    folder = train(data, tmp_path / "run", config, img_size=128, load_from=None)
    [values] = analyze([folder], tmp_path / "out", sample=1)["runs"]
    assert values["nms"] == ("none" if "detr" in config else "measured") and values["layer"] == "neck"
    assert ("has no NMS" in (tmp_path / "out" / "index.html").read_text(encoding="utf-8")) == (
        "detr" in config
    )
