import shutil

import h5py
import numpy as np
import pytest
from data.builders import rows_of, write

from pedestrian_ext.data import open_dataset
from pedestrian_ext.errors import InputError

FIVE_CLASSES = "5\n" + "".join(f"{label} {label} 0 20 30\n" for label in range(1, 6))


def dataset(root, text=FIVE_CLASSES, **settings):
    return open_dataset(write(root, {"Annotations/000001.jpg.txt": text, "val.txt": "000001"}), **settings)


def write_subsets(root, **subsets):
    (root / "Evaluation").mkdir()
    with h5py.File(root / "Evaluation/widerperson_val_info.mat", "w") as file:
        cells = {"file_list": list(b"000001")} | {f"{name}_gt_list": rows for name, rows in subsets.items()}
        for name, values in cells.items():
            cell = file.create_dataset(f"#refs#/{name}", data=[values] if values else [0, 1])
            if not values:
                cell.attrs["MATLAB_empty"] = 1
            file.create_dataset(name, data=[[cell.ref]], dtype=h5py.ref_dtype)


@pytest.mark.parametrize(
    ("policy", "targets", "ignored"),
    [("official", [1], 4), ("person", [1, 2, 3], 2), ("fa-yolo", [1], 0), ("yolo-rad", [1, 2, 3], 0)],
)
def test_policies_leave_the_source_whole(tmp_path, policy, targets, ignored):
    val = dataset(tmp_path, label_policy=policy).split("val")
    assert val.classes == ("person",)
    assert val.boxes[~val.ignored, 0].tolist() == targets
    assert val.ignored.sum() == ignored
    assert val.source.boxes[:, 0].tolist() == val.unabridged.boxes[:, 0].tolist() == [1, 2, 3, 4, 5]


def test_subsets_need_no_image(tmp_path):
    write_subsets(tmp_path, easy=[], medium=[1], hard=[1, 3])
    source = dataset(tmp_path).split("val").source
    members = {name: np.flatnonzero(column).tolist() for name, column in source.subsets.items()}
    assert members == {"easy": [], "medium": [0], "hard": [0, 2]}
    assert source.sizes.tolist() == [[0, 0]]


def test_subsets_of_other_labels_are_refused(tmp_path):
    write_subsets(tmp_path, easy=[], medium=[], hard=[6])
    with pytest.raises(InputError, match="row 6 of 000001"):
        dataset(tmp_path).split("val")


@pytest.mark.parametrize("text", ["\ufeff1\r\n1 2 3 4 5\r\n\r\n", "1,,,,\n1,2,3,4,5", "1\r1\t2\t3\t4.0\t5 "])
def test_saved_again(tmp_path, text):
    assert rows_of(dataset(tmp_path, text).split("val")) == [("person", [2, 3, 4, 5], False)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2\n1 2 3 4 5", "line 1: the count is 2, but 1"),
        ("1 2 3 4 5", "line 1: expected the number of boxes"),
        ("", "line 1: expected the number of boxes"),
        ("1\n1 2 3 4", "line 2: expected 'class"),
        ("1\n6 2 3 4 5", "line 2: expected 'class"),
        ("1\n\n1 2 nan 4 5", "line 3: expected a finite number, found 'nan'"),
        ("1\n1 9 3 4 5", "line 2: the box is inverted"),
        ("1\n1 2,5 3 4 5", "line 2: .* decimals with a point"),
        ("1\n1 2 3 4 1e30", "line 2: .* cannot be in pixels"),
        ("1\n1 2 3 4 5".encode("utf-16"), "line 1: the text is not UTF-8"),
    ],
)
def test_faults_name_file_and_line(tmp_path, text, message):
    with pytest.raises(InputError, match=f"000001.jpg.txt, {message}"):
        dataset(tmp_path, text).split("val")


def test_missing_labels_stop_only_their_split(tmp_path):
    opened = dataset(write(tmp_path, {"train.txt": "000001\n000002", "test.txt": "000003"}))
    with pytest.raises(InputError, match=r"train.txt, line 2: .*000002.jpg.txt is missing"):
        opened.split("train")
    assert not opened.split("test").labelled
    assert opened.test_split_name == "val"


def test_real_subsets_follow_the_height_rule(real_data):
    source = open_dataset(real_data / "native/widerperson").inspect("val").annotations.source
    heights = source.boxes[:, 3] - source.boxes[:, 1]
    for name, least in (("easy", 100), ("medium", 50), ("hard", 20)):
        assert (source.subsets[name] == ((source.labels == 0) & (heights >= least))).all()


def test_paper_cut_of_the_real_lists(real_data, tmp_path):
    for name in ("train.txt", "val.txt"):
        shutil.copyfile(real_data / "native/widerperson" / name, tmp_path / name)
        write(tmp_path, {f"Annotations/{i}.jpg.txt": "0" for i in (tmp_path / name).read_text().split()})
    splits = open_dataset(tmp_path, split_policy="paper-8-2").describe()["splits"]
    assert {name: split["images"] for name, split in splits.items()} == {
        "train": 6400,
        "val": 1600,
        "test": 1000,
    }
