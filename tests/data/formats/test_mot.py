import numpy as np
import pytest
from data.builders import rows_of, write

from pedestrian_ext.data import open_dataset
from pedestrian_ext.errors import InputError

INFO = "[Sequence]\nimDir=img1\nseqLength=3\nimWidth=100\nimHeight=50\nimExt=.jpg\n"
BOX = [10, 20, 15, 29]


def sequence(root, labels, **settings):
    return open_dataset(write(root, {"seqinfo.ini": INFO, "gt/gt.txt": labels}), **settings).split("all")


def test_classes_flags_and_frames_without_images(tmp_path):
    labels = "".join(
        f"2,1,11,21,5,9,{flag},{label},0.5\n" for flag, label in [(1, 1), (0, 1), (0, 7), (0, 3)]
    )
    split = sequence(tmp_path, labels)
    assert rows_of(split) == [("person", BOX, False), ("person", BOX, True), (None, BOX, True)]
    assert (split.image_ids.tolist(), split.starts.tolist(), split.visibility[0]) == (
        [1, 2, 3],
        [0, 0, 3, 3],
        0.5,
    )
    assert sequence(tmp_path, labels, label_policy="person").ignored.tolist() == [False, True, False]


@pytest.mark.parametrize("line", ["1,1,11,21,5,9,1,3,0.5,0", '"1";"1";"11";"21";"5";"9"'])
def test_world_coordinates_are_not_a_class(tmp_path, line):
    split = sequence(tmp_path, line)
    assert rows_of(split) == [("person", BOX, False)]
    assert np.isnan(split.visibility).all()


def test_each_video_of_mot17_is_read_once(tmp_path):
    for name in ("02-DPM", "02-FRCNN", "02-SDP", "04-SDP"):
        write(tmp_path / f"train/MOT17-{name}", {"seqinfo.ini": INFO, "gt/gt.txt": "1,1,11,21,5,9,1,1,1"})
    opened = open_dataset(write(tmp_path, {"test/MOT17-01-SDP/seqinfo.ini": INFO}))
    scenes = sorted(sorted(set(opened.split(name).scenes)) for name in ("train", "val"))
    assert scenes == [["MOT17-02"], ["MOT17-04"]]
    assert not opened.split("test").labelled


def test_cvat_export(tmp_path):
    files = {"gt/labels.txt": "dog\nperson\n", "gt/gt.txt": "2,1,10,20,5,9,1,2,1.0"}
    write(tmp_path, files | {f"img1/frame_00000{i}.png": (100, 50) for i in range(2)})
    split = open_dataset(tmp_path).split("all")
    assert rows_of(split) == [("person", BOX, False)]
    assert split.file_names[split.owners].tolist() == ["img1/frame_000001.png"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("1,1,11,21,5,9,1,1,1\n1,2,11,21,5,9", "line 2: expected 'frame"),
        ("1,1,11,21,5,9,1,14,1", "line 1: the class must be"),
        ("1.5,1,11,21,5,9,1,1,1", "line 1: the frame must be a whole number"),
        ("", "gt.txt is empty"),
    ],
)
def test_faults(tmp_path, labels, message):
    with pytest.raises(InputError, match=message):
        sequence(tmp_path, labels)


@pytest.mark.parametrize("path", ["", "gt/gt.txt"])
def test_real_sequence(real_data, path):
    split = open_dataset(real_data / "native/mot/TUD-Campus" / path).split("all")
    assert (len(split), len(split.boxes), split.boxes[0].tolist()) == (71, 359, [398, 181, 519, 410])


def test_sequences_of_one_name_keep_distinct_ids(tmp_path):
    for site in ("north", "south"):
        write(tmp_path / site / "seq1", {"gt/gt.txt": "1,1,11,21,5,9"})
    ids = open_dataset(tmp_path).split("all").image_ids.tolist()
    assert ids == ["north/seq1/img1/000001", "south/seq1/img1/000001"]


@pytest.mark.parametrize(
    ("pattern", "first", "second"), [("frame{}.jpg", 1, "frame2.jpg"), ("{:06d}.jpg", 0, "000001.jpg")]
)
def test_frames_without_padding_or_from_zero(tmp_path, pattern, first, second):
    write(tmp_path, {f"img1/{pattern.format(first + n)}": (100, 50) for n in range(11)})
    split = sequence(tmp_path, "2,1,11,21,5,9")
    assert split.file_names[split.owners].tolist() == [f"img1/{second}"]
