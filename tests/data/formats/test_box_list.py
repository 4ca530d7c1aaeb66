import pytest
from data.builders import rows_of, write

from pedestrian_ext.data import open_dataset
from pedestrian_ext.errors import InputError

LINE = "C:\\far away\\a b.png 1,1,10,20,0 2,2,5,5,4\n"


def test_rtts_list_reads_like_its_xml(tmp_path):
    write(tmp_path, {"RTTS_test.txt": LINE + "c.png\n", "JPEGImages/a b.png": (100, 50)})
    test = open_dataset(tmp_path).split("test")
    assert rows_of(test) == [("person", [0, 0, 10, 20], False), ("motorbike", [1, 1, 5, 5], False)]
    assert test.sizes.tolist() == [[100, 50], [0, 0]]


def test_truncated_line(tmp_path):
    with pytest.raises(InputError, match="line 2: expected 'x1"):
        open_dataset(write(tmp_path, {"train.txt": LINE + "c.png 1,2,3"}))


def test_real_list_under_the_papers_settings(real_data):
    opened = open_dataset(real_data / "native/rtts", label_policy="fa-yolo", split_policy="paper-8-1-1")
    splits = opened.describe()["splits"].values()
    assert [split["images"] for split in splits] == [3458, 432, 432]
    assert sum(split["boxes"] for split in splits) == 7950


def test_category_ids_follow_the_class_numbers(tmp_path):
    split = open_dataset(write(tmp_path, {"val.txt": "a.jpg 1,1,5,5,10 1,1,5,5,2"})).split("val")
    assert (split.classes, split.category_ids) == (("2", "10"), (3, 11))
