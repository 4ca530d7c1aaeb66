import pytest
from data.builders import rows_of, write

from pedestrian_ext.data import open_dataset
from pedestrian_ext.errors import InputError

LABEL, SIZE = "1 0.5 0.5 0.2 0.4\n", (100, 50)
ROW = ("person", [40, 15, 60, 35], False)


def pairs(labels, images):
    files = {}
    for split in ("train", "valid"):
        files |= {f"{labels}/a.txt".format(split): LABEL, f"{images}/a.jpg".format(split): SIZE}
    return files


EXPORTS = {
    "ultralytics": pairs("labels/{}", "images/{}")
    | {"my.yaml": "path: /gone\ntrain: images/train\nval: D:\\x\\images\\valid\nnames: {0: no, 1: person}"},
    "roboflow": pairs("{}/labels", "{}/images")
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [no, person]"}
    | {"README.roboflow.txt": "Exported."},
    "cvat darknet": pairs("obj_{}_data", "obj_{}_data")
    | {"obj.names": "no\r\nperson\r\n", "train.txt": "data/obj_train_data/a.jpg"}
    | {"valid.txt": "data/obj_valid_data/a.jpg"},
    "cvat ultralytics": pairs("labels/{}", "images/{}")
    | {"data.yaml": "path: .\ntrain: train.txt\nval: valid.txt\nnames: [no, person]"}
    | {"train.txt": "data/images/train/a.jpg", "valid.txt": "./images/valid/a.jpg"},
    "folders alone": pairs("{}", "{}") | {"classes.txt": "no\nperson"},
}


@pytest.mark.parametrize("export", EXPORTS)
def test_exports(tmp_path, export):
    opened = open_dataset(write(tmp_path, EXPORTS[export]))
    assert (opened.format, opened.classes, opened.split_names) == ("yolo", ("no", "person"), ("train", "val"))
    for name in opened.split_names:
        assert rows_of(opened.split(name)) == [ROW]
        assert name in opened.split(name).file_names[0]


def label_studio(root, label=LABEL):
    files = {"classes.txt": "no\nperson", "notes.json": {"categories": [{"id": 0, "name": "no"}]}}
    return open_dataset(write(root, files | {"labels/a.b.txt": label, "images/a.b.jpg": SIZE}))


def test_an_image_without_labels_is_background_and_said_to_be(tmp_path):
    opened = label_studio(write(tmp_path, {"images/c.jpg": SIZE}))
    assert opened.split("all").starts.tolist() == [0, 1, 1]
    assert any("c.jpg has no label file" in note for note in opened.notes)


def test_labels_without_an_image_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"c\.jpg is missing"):
        label_studio(write(tmp_path, {"labels/c.txt": LABEL})).split("all")


def test_polygon_and_track_number(tmp_path):
    split = label_studio(tmp_path, "1 0.4 0.3 0.6 0.3 0.5 0.7\n1 0.5 0.5 0.2 0.4 12").split("all")
    assert rows_of(split) == [ROW, ROW]
    assert split.segmentation(0) == [[40, 15, 60, 15, 50, 35]]


def test_validating_on_the_training_images_is_not_followed(tmp_path):
    files = {"data.yaml": "train: images\nval: images\nnames: [no, person]"}
    files |= {f"labels/{name}.txt": LABEL for name in "ab"} | {f"images/{name}.jpg": SIZE for name in "ab"}
    opened = open_dataset(write(tmp_path, files))
    assert sorted(opened.split(name).image_ids.tolist() for name in ("train", "val")) == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 0.5 0.5 0.2", "cut short"),
        ("1 50 25 20 20", "fractions"),
        ("1 0.5 0.5 0.2 0.4 0.93", "expected 'class"),
        ("1 0.5 0.5 -0.2 0.4", "inverted"),
        ("2 0.5 0.5 0.2 0.4", "no class 2"),
        ("1 0,5 0,5 0,2 0,4", "decimals with a point"),
    ],
)
def test_faults_name_file_and_line(tmp_path, line, message):
    with pytest.raises(InputError, match=f"a.b.txt, line 2: .*{message}"):
        label_studio(tmp_path, LABEL + line).split("all")
