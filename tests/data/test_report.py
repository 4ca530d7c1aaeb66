"""``pedext data``: the report, the drawings and the conversion."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from data.builders import coco, picture, rows_of, write
from pycocotools.coco import COCO

from pedestrian_ext.cli import main
from pedestrian_ext.data import open_dataset
from pedestrian_ext.data.conversion import to_coco
from pedestrian_ext.data.images import read_image

SIZE = (160, 120)


@pytest.fixture
def root(tmp_path):
    train = coco({"0.jpg": [{}, {"iscrowd": 1}], "1.jpg": []}, size=SIZE)
    root = write(tmp_path / "data", {"train.json": train, "val.json": coco({"2.jpg": [{}]}, size=SIZE)})
    for seed in range(3):
        picture(seed).save(root / f"{seed}.jpg")
    return root


@pytest.fixture
def report(capsys):
    def run(*arguments):
        assert main(["data", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def kinds(report):
    return sorted(problem["kind"] for problem in report["problems"])


def test_counts(root, report, capsys):
    whole, val = report(root), report(root, "--split", "val")
    assert [whole[key] for key in ("format", "images", "boxes", "ignored", "problems")] == [
        "coco",
        3,
        2,
        1,
        [],
    ]
    assert (val["images"], val["splits"]["val"]["heights"]["median"]) == (1, 30)
    main(["data", str(root)])
    assert "train: 2 images, 1 boxes, 1 ignored" in capsys.readouterr().out


def test_faulty_boxes_and_images_are_listed(root, report):
    boxes = [[1, 1, 0, 5], [9, 1, -5, 5], [500, 1, 5, 5], [1, 1, 5, 5], [1, 1, 5, 5]]
    content = coco({"2.jpg": [{"bbox": box} for box in boxes], "3.jpg": []}, size=SIZE)
    write(root, {"val.json": content, "0.jpg": (root / "0.jpg").read_bytes()[:2000]})
    expected = ["box-outside-image", "empty-box", "inverted-box", "missing-image", "repeated-box"]
    assert kinds(report(root)) == [*expected, "unreadable-image"]


def test_a_resized_copy_in_another_split_is_found(root, report):
    assert kinds(report(root)) == []
    picture(1).resize((100, 75)).resize(SIZE).save(root / "2.jpg", quality=40)
    [problem] = report(root)["problems"]
    assert (problem["kind"], problem["blocks"]) == ("duplicate-image", False)
    assert "2.jpg (val)" in problem["message"] and "1.jpg (train)" in problem["message"]


def test_blank_images_are_not_copies(root, report):
    assert kinds(report(write(root, {"1.jpg": SIZE, "2.jpg": SIZE}))) == []


def test_drawings(root, report, tmp_path):
    report(root, "--draw", tmp_path / "out", "--samples", 1)
    drawn = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("out/*/*"))
    assert drawn == ["out/train/01-0.jpg", "out/val/01-2.jpg"]
    assert (
        abs(read_image(tmp_path / drawn[1]).astype(int) - read_image(root / "2.jpg"))[10:40, 10].mean() > 20
    )


def test_conversion_keeps_ignore_regions(tmp_path, report):
    files = {"val.txt": "1", "Annotations/1.jpg.txt": "2\n1 1 2 5 9\n5 3 3 8 8", "Images/1.jpg": SIZE}
    root = write(tmp_path / "data", files)
    report(root, "--to-coco", tmp_path / "out", "--classes", "pedestrian", "rider")
    val = open_dataset(tmp_path / "out", image_root=root).split("val")
    regions = [(name, [3, 3, 8, 8], True) for name in ("pedestrian", "rider")]
    assert rows_of(val) == [("pedestrian", [1, 2, 5, 9], False), *regions]
    assert val.path(0) == root / "Images/1.jpg"
    assert len(COCO(str(tmp_path / "out/val.json")).getAnnIds(iscrowd=True)) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "does not exist"),
        ([".", "--split", "test"], "only train, val"),
        ([".", "--to-coco", "out"], "inside the dataset"),
        (["val.json", "--to-coco", "."], "the file being read"),
    ],
)
def test_refusals(root, capsys, monkeypatch, arguments, message):
    monkeypatch.chdir(root)
    assert main(["data", *arguments, "--json"]) == 1
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out


def test_the_training_stack_is_not_imported(root):
    code = "import sys, pedestrian_ext.cli as c; c.main(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    command = [sys.executable, "-c", code, "data", str(root)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    assert "No problems found" in done.stdout
    assert {"torch", "mmengine", "mmcv", "mmdet"}.isdisjoint(done.stderr.split())


@pytest.mark.parametrize(
    ("folder", "data_format", "boxes", "problems"),
    [
        ("coco", "coco", 377, set()),
        ("dawn", "voc", 136, set()),
        ("crowdhuman", "crowdhuman", 6, {"missing-image"}),
        ("rtts", "box-list", 29_599, {"missing-image"}),
        ("widerperson", "widerperson", 124, {"missing-image", "missing-labels"}),
        ("mot", "mot", 2579, {"missing-image", "short-sequence"}),
    ],
)
def test_real_samples(real_data, report, folder, data_format, boxes, problems):
    found = report(real_data / "native" / folder)
    assert (found["format"], found["boxes"], set(kinds(found))) == (data_format, boxes, problems)


def test_numbered_images_keep_their_numbers_in_coco(tmp_path):
    root = write(
        tmp_path / "data", {"val.txt": "000.jpg 1,1,5,5,0\n001.jpg", "000.jpg": SIZE, "001.jpg": SIZE}
    )
    assert [image["id"] for image in to_coco(open_dataset(root).split("val"))["images"]] == [0, 1]
