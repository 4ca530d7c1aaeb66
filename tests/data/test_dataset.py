import json
import os

import pytest
from data.builders import coco, rows_of, write

from pedestrian_ext.data import open_dataset, parts
from pedestrian_ext.errors import InputError
from pedestrian_ext.files import cache_dir


def part(name):
    return coco({f"{name}{i}/0.jpg": [{"segmentation": [[len(name), i]]}] for i in range(20)})


def sizes(opened):
    return {name: len(opened.split(name)) for name in opened.split_names}


@pytest.mark.parametrize(
    ("shipped", "policy", "expected", "scored"),
    [
        ("train val", None, {"train": 20, "val": 20}, "val"),
        ("train val test", None, {"train": 20, "val": 20, "test": 20}, "test"),
        ("test", None, {"test": 20}, "test"),
        ("train val", "paper-8-2", {"train": 16, "val": 4, "test": 20}, "test"),
        ("test", "paper-8-1-1", {"train": 16, "val": 2, "test": 2}, "test"),
    ],
)
def test_split_policies(tmp_path, shipped, policy, expected, scored):
    opened = open_dataset(
        write(tmp_path, {f"{n}.json": part(n) for n in shipped.split()}), split_policy=policy
    )
    assert (sizes(opened), opened.test_split_name) == (expected, scored)


def test_val_is_cut_from_train_and_never_is_test(tmp_path):
    opened = open_dataset(write(tmp_path, {"train.json": part("train"), "test.json": part("test")}))
    assert sizes(opened)["train"] + sizes(opened)["val"] == sizes(opened)["test"] == 20
    assert all(name.startswith("train") for name in opened.split("val").file_names)


def test_data_without_a_training_part_is_cut_only_for_training(tmp_path):
    opened = open_dataset(write(tmp_path, {"val.json": part("val")}))
    training = opened.for_training()
    assert (training.split_policy, training.split_names) == ("grouped", ("train", "val"))
    assert sum(sizes(training).values()) == sizes(opened)["val"] == 20
    with pytest.raises(InputError, match="split_policy=grouped"):
        opened.split("train")


def test_pooled_parts_keep_their_masks_and_get_distinct_ids(tmp_path):
    write(tmp_path, {"train.json": part("train"), "val.json": part("val")})
    train = open_dataset(tmp_path, split_policy="grouped").split("train")
    assert len(set(train.image_ids)) == len(train)
    for row, name in enumerate(train.file_names.tolist()):
        [[length, number]] = train.segmentation(row)
        assert name[length:] == f"{number}/0.jpg"


def test_images_in_two_splits_are_noted(tmp_path):
    opened = open_dataset(write(tmp_path, {"train.json": part("a"), "val.json": part("a")}))
    opened.describe()
    assert "20 of val's images" in opened.notes[0]


def test_description_depends_on_the_labels_alone(tmp_path):
    content = part("val")
    first = open_dataset(write(tmp_path / "a", {"val.json": content})).describe()
    content["images"].reverse()
    second = open_dataset(write(tmp_path / "b", {"x/instances_val.json": content})).describe()
    assert json.loads(json.dumps(first)) == second
    assert first["splits"]["val"]["fingerprint"] == "92fb1199f4ae01b3"
    content["annotations"][3]["bbox"][0] += 0.5
    assert open_dataset(write(tmp_path / "c", {"val.json": content})).describe() != first


def test_the_cache_serves_until_a_file_changes(tmp_path, monkeypatch):
    write(tmp_path, {"val.json": coco({"a.jpg": [{"segmentation": [[1]]}, {"bbox": [1, 1, 0, 0]}]})})
    first = open_dataset(tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(parts, "_parse")
        again = open_dataset(tmp_path)
    assert (again.describe(), again.notes) == (first.describe(), first.notes)
    assert again.split("val").segmentation(0) == [[1]]
    write(tmp_path, {"val.json": coco({"a.jpg": [{"iscrowd": 1}]})})
    assert rows_of(open_dataset(tmp_path).split("val")) == [("person", [10, 10, 30, 40], True)]
    assert os.listdir(tmp_path) == ["val.json"]


def test_a_resized_image_moves_fractional_boxes(tmp_path):
    for side in (10, 200):
        write(tmp_path, {"a.jpg": (side, side)} | ({"a.txt": "0 0.5 0.5 1 1"} if side == 10 else {}))
        assert open_dataset(tmp_path).split("all").boxes.tolist() == [[0, 0, side, side]]


def test_a_damaged_or_unusable_cache_costs_only_time(tmp_path, monkeypatch):
    monkeypatch.setenv("PEDEXT_CACHE", str(tmp_path / "cache"))
    root = write(tmp_path / "data", {"val.json": part("val")})
    expected = open_dataset(root).describe()
    [entry] = cache_dir("annotations").iterdir()
    entry.write_bytes(entry.read_bytes()[:500])
    assert open_dataset(root).describe() == expected
    monkeypatch.setenv("PEDEXT_CACHE", str(root / "val.json"))
    assert open_dataset(root).describe() == expected


@pytest.mark.parametrize(("cameras", "warned"), [(2, True), (60, False)])
def test_a_split_that_added_images_can_move_says_so(tmp_path, cameras, warned):
    opened = open_dataset(write(tmp_path, {"a.json": coco({f"cam{n}/0.jpg": [{}] for n in range(cameras)})}))
    opened.split("val")
    assert any("can move" in note for note in opened.notes) == warned
