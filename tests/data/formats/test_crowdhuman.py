import json

import pytest
from data.builders import rows_of, write

from pedestrian_ext.data import open_dataset
from pedestrian_ext.errors import InputError

PERSON = {"tag": "person", "fbox": [-30, -40, 50, 100], "vbox": [0, 0, 20, 50], "hbox": [1, 1, 5, 5]}
BOXES = [
    PERSON,
    {**PERSON, "extra": {"ignore": 1}},
    {**PERSON, "head_attr": {"ignore": 1}},
    {"tag": "mask", "fbox": [5, 5, 5, 5], "head_attr": {}},
]
RECORD = json.dumps({"ID": "1,a", "gtboxes": BOXES})


@pytest.fixture
def root(tmp_path):
    return write(tmp_path, {"annotation_val.odgt": RECORD, "Images/1,a.jpg": (100, 50)})


def test_official_boxes_are_full_and_unclipped(root):
    val = open_dataset(root).split("val")
    full = [-30, -40, 20, 60]
    expected = [("person", full, False), ("person", full, True), ("person", full, False)]
    assert rows_of(val) == [*expected, (None, [5, 5, 10, 10], True)]
    assert (val.image_ids.tolist(), val.sizes.tolist(), val.visibility[0]) == (["1,a"], [[100, 50]], 0.2)


def test_yolo_rad_clips_heads_and_people_and_drops_the_ignored(root):
    val = open_dataset(root, label_policy="yolo-rad").split("val")
    person = ("person", [0, 0, 20, 50], False)
    assert val.classes == ("head", "person")
    assert rows_of(val) == [person, ("head", [1, 1, 6, 6], False), person]
    assert (val.unabridged.ignored.sum(), val.unabridged.boxes.min()) == (4, -40)


def test_any_file_name_and_images_elsewhere(tmp_path):
    write(tmp_path, {"a/mine.odgt": RECORD, "b/part1/1,a.JPG": (100, 50)})
    split = open_dataset(tmp_path / "a/mine.odgt", image_root=tmp_path / "b").split("all")
    assert split.path(0) == tmp_path / "b/part1/1,a.JPG"


def test_clipping_needs_sizes(tmp_path):
    with pytest.raises(InputError, match="image_root"):
        open_dataset(write(tmp_path, {"val.odgt": RECORD}), label_policy="yolo-rad").split("val")


def test_withheld_labels(root):
    opened = open_dataset(write(root, {"annotation_test.odgt": '{"ID": "b"}'}), label_policy="yolo-rad")
    assert (opened.split("test").labelled, opened.test_split_name) == (False, "val")


def test_a_fault_in_a_class_that_is_left_out_harms_nothing(tmp_path):
    write(tmp_path, {"val.odgt": {"ID": "a", "gtboxes": [{**PERSON, "hbox": [1, 1, -5, 5]}]}})
    assert len(open_dataset(tmp_path).split("val").boxes) == 1
    with pytest.raises(InputError, match="line 1, box 1: the box is inverted"):
        open_dataset(tmp_path, label_policy="head").split("val")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (RECORD[:50], "not valid JSON"),
        (RECORD, "already given"),
        ('{"ID": "b"}', "'gtboxes' is missing"),
        ('{"ID": "b", "gtboxes": [{"tag": "person"}]}', "'fbox' is missing"),
        ('{"ID": "b", "gtboxes": [{"tag": "person", "fbox": [1, 1, NaN, 1]}]}', "finite"),
        ("[" * 100_000, "nests too deeply"),
    ],
    ids=range(6),
)
def test_faults_name_the_line(tmp_path, line, message):
    with pytest.raises(InputError, match=f"val.odgt, line 2.*{message}"):
        open_dataset(write(tmp_path, {"val.odgt": f"{RECORD}\n{line}"})).split("val")


def test_real_record(real_data):
    split = open_dataset(real_data / "native/crowdhuman").split("all")
    assert (split.ignored.tolist(), split.sizes.tolist()) == ([False] * 6 + [True], [[2048, 1356]])


@pytest.mark.parametrize("given", ["", "annotation_train.odgt"])
def test_each_archive_unpacked_into_its_own_folder(tmp_path, given):
    images = [f"CrowdHuman_train0{n}/Images/{n},a.jpg" for n in (1, 2, 3)]
    records = "\n".join(json.dumps({"ID": f"{n},a", "gtboxes": BOXES}) for n in (1, 2, 3))
    write(tmp_path, dict.fromkeys(images, (100, 50)) | {"annotation_train.odgt": records})
    assert open_dataset(tmp_path / given).split("all").file_names.tolist() == images
