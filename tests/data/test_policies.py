import pytest
from data.builders import coco, write

from pedestrian_ext.data import ANY_CLASS, open_dataset
from pedestrian_ext.errors import InputError


@pytest.fixture
def root(tmp_path):
    rows = [{"category_id": number} for number in (1, 2, 3)]
    return write(tmp_path, {"val.json": coco({"a.jpg": rows}, ["car", "Person", "rider", "unused"])})


@pytest.mark.parametrize(
    ("settings", "classes", "labels"),
    [
        ({}, {"car": 1, "Person": 2, "rider": 3, "unused": 4}, [0, 1, 2]),
        ({"label_policy": "person"}, {"person": 2}, [0]),
        ({"classes": "rider"}, {"rider": 3}, [0]),
        ({"classes": "rider,car"}, {"rider": 3, "car": 1}, [1, 0]),
        ({"classes": {"human": ["rider", "Person"]}}, {"human": 2}, [0, 0]),
        ({"classes": ["human=Person+rider", "car"]}, {"human": 2, "car": 1}, [1, 0, 0]),
        ({"label_policy": "person", "ignore_classes": "rider"}, {"person": 2}, [0, ANY_CLASS]),
        ({"label_policy": "fa-yolo", "ignore_classes": "rider"}, {"person": 2}, [0]),
    ],
)
def test_keep_merge_and_ignore(root, settings, classes, labels):
    val = open_dataset(root, **settings).split("val")
    assert list(zip(val.classes, val.category_ids, strict=True)) == list(classes.items())
    assert val.labels.tolist() == labels
    assert val.ignored.tolist() == [label == ANY_CLASS for label in labels]


def test_the_default_of_all_classes_is_said(root):
    assert "label_policy=person" in open_dataset(root).notes[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": ["car", "motorbike"]}, "'motorbike', which no annotation has.*car, Person, rider"),
        ({"classes": "unused"}, "'unused', which no annotation has"),
        ({"ignore_classes": "bus"}, "ignore_classes names 'bus'"),
        ({"classes": "car", "ignore_classes": "car"}, "two roles"),
        ({"classes": []}, "nothing to detect"),
        ({"label_policy": "fayolo"}, "Did you mean 'fa-yolo'"),
        ({"split_policy": "groups"}, "Did you mean 'grouped'"),
        ({"data_format": "voc"}, "no annotations laid out as voc"),
    ],
)
def test_bad_settings(root, settings, message):
    with pytest.raises(InputError, match=message):
        open_dataset(root, **settings)


def test_person_names_a_benchmarks_pedestrians(tmp_path):
    write(tmp_path, {"Annotations/1.jpg.txt": "2\n1 0 0 5 5\n2 0 0 5 5"})
    split = open_dataset(tmp_path, classes=["person", "rider"]).split("all")
    assert (split.classes, split.labels.tolist()) == (("person", "rider"), [0, 1])
