import contextlib
import json
import tempfile
from pathlib import Path

import pytest
from data.builders import coco, rows_of, write
from hypothesis import given, settings
from hypothesis import strategies as st

from pedestrian_ext.data import open_dataset
from pedestrian_ext.data.formats import layout
from pedestrian_ext.data.images import check_images
from pedestrian_ext.errors import InputError

ONE = coco({"a.jpg": [{}]})


def test_flags_areas_and_masks_follow_their_rows(tmp_path):
    polygon = [[1, 2, 3, 4, 5, 6]]
    content = coco(
        {"a.jpg": [{"iscrowd": 1}, {"ignore": 1}], "b.jpg": [{"area": 7, "segmentation": polygon}]}
    )
    content["annotations"].reverse()
    val = open_dataset(write(tmp_path, {"val.json": content})).split("val")
    assert (val.ignored.tolist(), val.areas.tolist()) == ([True, True, False], [600, 600, 7])
    assert (val.segmentation(0), val.segmentation(2), val.has_masks) == (None, polygon, True)


@pytest.mark.parametrize(
    ("file", "name", "image"),
    [
        ("annotations/instances_val2017.json", "a.jpg", "val2017/a.jpg"),
        ("annotations/instances_Validation.json", "a.jpg", "images/Validation/a.jpg"),  # CVAT
        ("valid/_annotations.coco.json", "a.jpg", "valid/a.jpg"),  # Roboflow
        ("result.json", "images\\a.jpg", "images/a.jpg"),  # Label Studio
        ("result.json", "/data/upload/3/a%20b.jpg", "images/a b.jpg"),
    ],
)
@pytest.mark.parametrize("as_folder", [True, False])
def test_exports_find_their_images(tmp_path, file, name, image, as_folder):
    write(tmp_path, {file: coco({name: [{}]}), image: (100, 50), "train2017/a.jpg": (8, 8)})
    opened = open_dataset(tmp_path if as_folder else tmp_path / file)
    assert opened.split("all" if opened.unsplit else "val").path(0) == tmp_path / image


def test_a_namesake_does_not_stand_in_for_a_missing_image(tmp_path):
    files = {"val.json": coco({"a.jpg": [{}], "b.jpg": []}), "val/b.jpg": (100, 50), "train/a.jpg": (100, 50)}
    with pytest.raises(InputError, match=r"val.a\.jpg is missing"):
        check_images(open_dataset(write(tmp_path, files)).split("val"))


def test_roboflow_project_is_not_a_class(tmp_path):
    project = {"id": 0, "name": "person", "supercategory": "none"}
    categories = [project, {"id": 1, "name": "person", "supercategory": "person"}]
    val = open_dataset(write(tmp_path, {"val.json": {**ONE, "categories": categories}})).split("val")
    assert (val.classes, val.category_ids) == (("person",), (1,))


def test_classes_are_matched_by_name_across_splits(tmp_path):
    files = {"train.json": coco({"t.jpg": [{}]}, ["car", "person"]), "val.json": ONE}
    opened = open_dataset(write(tmp_path, files))
    train, val = opened.split("train"), opened.split("val")
    assert (
        (train.classes, train.category_ids) == (val.classes, val.category_ids) == (("person", "car"), (1, 2))
    )
    assert rows_of(train)[0][0] == "car"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (coco({"a.jpg": [{"bbox": [1, 1, -2, 2]}]}), r"annotations\[0\] \(id 1\): the box is inverted"),
        (coco({"a.jpg": [{"bbox": [1, 1, float("nan"), 2]}]}), "finite"),
        (coco({"a.jpg": [{"bbox": []}]}), "a box must be"),
        (coco({"a.jpg": [{"image_id": 9}]}), "no image has the id 9"),
        (coco({"a.jpg": [{"category_id": 9}]}), "no category has the id 9"),
        ({**ONE, "images": ONE["images"] * 2}, r"images\[1\]: the id 1 is used twice"),
        (json.dumps(ONE)[:-30], "line 1, column .*not valid JSON"),
        ("", "not valid JSON"),
    ],
    ids=range(8),
)
def test_faults_name_the_record(tmp_path, content, message):
    with pytest.raises(InputError, match=f"val.json.*{message}"):
        open_dataset(write(tmp_path, {"train.json": ONE, "val.json": content})).split("val")


def test_two_files_for_a_split_are_not_guessed_between(tmp_path):
    with pytest.raises(InputError, match="several COCO files"):
        open_dataset(write(tmp_path, {"val.json": ONE, "val_small.json": ONE}))


def test_box_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "MAX_BOXES_PER_IMAGE", 2)
    with pytest.raises(InputError, match="limit of 2 boxes"):
        open_dataset(write(tmp_path, {"val.json": coco({"a.jpg": [{}] * 3})}))


FIELDS = [(section, key) for section, [record] in ONE.items() for key in record]
FIELDS += [("annotations", key) for key in ("area", "iscrowd", "visibility", "segmentation")]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)


@settings(max_examples=200)
@given(st.sampled_from(FIELDS), SCALARS | st.lists(SCALARS, max_size=4) | st.just({"a": 1}))
def test_any_value_is_read_with_its_box_or_refused(field, value):
    section, key = field
    content = {**ONE, section: [{**ONE[section][0], key: value}]}
    with tempfile.TemporaryDirectory() as root, contextlib.suppress(InputError):
        assert len(open_dataset(write(Path(root), {"val.json": content})).split("val").boxes) == 1


def test_real_sample(real_data):
    val = open_dataset(real_data / "native/coco", label_policy="person").split("val")
    check_images(val)
    assert (len(val), len(val.boxes), len(val.source.boxes), val.has_masks) == (50, 127, 382, True)
