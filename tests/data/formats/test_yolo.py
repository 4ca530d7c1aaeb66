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


def sample(*folders, name="a"):
    files = {}
    for folder in folders:
        files |= {f"{folder}/{name}.jpg": SIZE, f"{folder.replace('images', 'labels')}/{name}.txt": LABEL}
    return files


def names_in(opened, split):
    return opened.inspect(split).annotations.file_names.tolist()


@pytest.mark.parametrize("name", ["test", "train", "license"])
def test_an_image_may_be_named_like_a_list(tmp_path, name):
    opened = open_dataset(write(tmp_path, sample("images") | sample("images", name=name)))
    assert opened.split("all").starts.tolist() == [0, 1, 2]


def test_a_yaml_given_alone_reaches_every_folder_that_it_names(tmp_path):
    settings = "train: [images/train, north/images]\nval: images/val\nnames: [no, person]"
    write(tmp_path, sample("images/train", "north/images", "images/val") | {"data.yaml": settings})
    assert names_in(open_dataset(tmp_path / "data.yaml"), "train") == [
        "images/train/a.jpg",
        "north/images/a.jpg",
    ]


@pytest.mark.parametrize("path", ["v2", "../datasets/v2", "D:\\sets\\v2"])
def test_the_yamls_path_chooses_the_folder(tmp_path, path):
    settings = f"path: {path}\ntrain: images/train\nval: images/val\nnames: [no, person]"
    files = sample("images/train", "images/val", "v2/images/train", "v2/images/val")
    opened = open_dataset(write(tmp_path, files | {"data.yaml": settings}))
    assert names_in(opened, "val") == ["v2/images/val/a.jpg"]


def test_a_split_outside_the_folder_is_not_replaced_unseen(tmp_path):
    files = sample("day/images/train", "day/images/val", "night/images/val")
    write(tmp_path, files | {"day/data.yaml": "train: images/train\nval: ../night/images/val\nnames: [a, b]"})
    assert names_in(open_dataset(tmp_path), "val") == ["night/images/val/a.jpg"]
    with pytest.raises(InputError, match=r"data\.yaml.*night.*outside"):
        open_dataset(tmp_path / "day")


def test_a_class_count_stands_in_for_names(tmp_path):
    files = sample("images/train", "images/val") | {
        "data.yaml": "train: images/train\nval: images/val\nnc: 2"
    }
    assert open_dataset(write(tmp_path, files)).classes == ("0", "1")


def test_class_lists_must_agree(tmp_path):
    files = sample("north", "south") | {"north/classes.txt": "car", "south/classes.txt": "car\nperson"}
    assert open_dataset(write(tmp_path, files)).classes == ("car", "person")
    with pytest.raises(InputError, match=r"south.classes\.txt, line 1.*north.classes\.txt"):
        open_dataset(write(tmp_path, {"south/classes.txt": "person\ncar"}))


def test_every_list_of_a_split_is_read(tmp_path):
    files = sample("north", "south") | sample("north", name="b") | {"north/val.txt": "./b.jpg"}
    files |= {f"{folder}/train.txt": "./a.jpg" for folder in ("north", "south")}
    assert names_in(open_dataset(write(tmp_path, files)), "train") == ["north/a.jpg", "south/a.jpg"]


def test_a_listed_path_outranks_the_lists_own_place(tmp_path):
    files = sample("images/train", "images/extra") | sample("images/val", name="b")
    files |= {"train.txt": "/gone/images/extra/a.jpg", "val.txt": "/gone/images/val/b.jpg"}
    assert names_in(open_dataset(write(tmp_path, files)), "train") == ["images/extra/a.jpg"]


@pytest.mark.parametrize(
    ("labels", "images"), [("{}", "{}"), ("labels/{}", "images/{}"), ("{}/txt", "{}/frames")]
)
def test_another_cameras_frame_does_not_stand_in_for_a_missing_one(tmp_path, labels, images):
    files = {f"{labels}/{frame}.txt".format("cam1"): LABEL for frame in (1, 2)}
    files |= {f"{images}/1.jpg".format("cam1"): SIZE, f"{images}/2.jpg".format("cam2"): SIZE}
    with pytest.raises(InputError, match=r"cam1.*2\.jpg is missing"):
        open_dataset(write(tmp_path, files)).split("all")


def test_a_train_station_is_not_the_training_split(tmp_path):
    opened = open_dataset(write(tmp_path, sample("train_station", "mall", "park")))
    assert len(opened.split("all")) == 3


def test_a_folder_of_images_without_any_labels_is_reported(tmp_path):
    opened = open_dataset(write(tmp_path, sample("images/cam1") | {"images/cam2/b.jpg": SIZE}))
    assert any("cam2" in note and "left out" in note for note in opened.notes)


def test_a_split_may_be_the_whole_folder(tmp_path):
    files = sample("images") | {"data.yaml": "path: /gone\ntrain: .\nnames: [no, person]"}
    assert names_in(open_dataset(write(tmp_path, files)), "all") == ["images/a.jpg"]
