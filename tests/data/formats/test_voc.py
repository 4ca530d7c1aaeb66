import pytest
from data.builders import rows_of, voc, write

from pedestrian_ext.data import open_dataset
from pedestrian_ext.data.images import check_images
from pedestrian_ext.errors import InputError

PERSON = ("person", (1, 1, 10, 20))


def test_rtts_layout(tmp_path):
    text = voc(("car", (5, 5, 5, 5), 0), (*PERSON, 1), filename="renamed.jpg")
    write(
        tmp_path, {"Annotations/a.xml": text, "JPEGImages/a.png": (100, 50), "ImageSets/Main/test.txt": "a"}
    )
    opened = open_dataset(tmp_path)
    test = opened.split(opened.test_split_name)
    assert rows_of(test) == [("car", [4, 4, 5, 5], False), ("person", [0, 0, 10, 20], True)]
    assert (test.file_names.tolist(), test.image_ids.tolist()) == (["JPEGImages/a.png"], ["a"])
    assert (test.classes, test.category_ids, test.inclusive) == (("person", "car"), (1, 2), True)


def test_trainval_does_not_leak_into_val(tmp_path):
    write(tmp_path, {f"Annotations/{name}.xml": voc(PERSON) for name in "abc"})
    opened = open_dataset(
        write(tmp_path, {"ImageSets/Main/trainval.txt": "a\nb", "ImageSets/Main/val.txt": "b"})
    )
    assert [opened.split(name).image_ids.tolist() for name in ("train", "val")] == [["a"], ["b"]]
    assert "c.xml is in no list" in opened.notes[0]


def test_a_namesake_in_another_split_is_not_the_image(tmp_path):
    write(tmp_path, {"train/a.xml": voc(PERSON), "valid/a.xml": voc(PERSON), "valid/a.jpg": (100, 50)})
    with pytest.raises(InputError, match=r"train.a\.jpg is missing"):
        check_images(open_dataset(tmp_path).split("train"))


def test_an_image_without_xml_is_reported(tmp_path):
    opened = open_dataset(write(tmp_path, {"a.xml": voc(PERSON), "a.jpg": (100, 50), "b.jpg": (100, 50)}))
    assert len(opened.split("all")) == 1
    assert "b.jpg has no XML file" in opened.notes[0]


def test_declared_encoding_and_body_parts(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>2</xmin></bndbox></part>"
    text = voc(("piéton", PERSON[1])).replace("<bndbox>", f"{part}<bndbox>")
    write(tmp_path, {"a.xml": f'<?xml version="1.0" encoding="ISO-8859-1"?>{text}'.encode("latin-1")})
    assert rows_of(open_dataset(tmp_path).split("all")) == [("piéton", [0, 0, 10, 20], False)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE annotation [<!ENTITY e "person">]>' + voc(("&e;", PERSON[1])), "line 1: XML entities"),
        ('<!DOCTYPE annotation SYSTEM "none.dtd">' + voc(("&e;", PERSON[1])), "line 3: XML entities"),
        (voc(PERSON)[:-20], "line 3: not valid XML"),
        ("", "line 1: not valid XML"),
        (voc(PERSON, ("person", (1, 1, "NaN", 5))), "line 4: expected a finite number"),
        (voc(("person", (5, 1, 4, 5))), "line 3: the box is inverted"),
        (voc(("", PERSON[1])), "line 3: an <object> needs"),
        (voc(size=(-1, 5)), "negative"),
        (voc(size=(50_000, 50_000)), "over the limit"),
    ],
    ids=range(9),
)
def test_faults_name_file_and_line(tmp_path, text, message):
    with pytest.raises(InputError, match=f"b.xml.*{message}"):
        open_dataset(write(tmp_path, {"a.xml": voc(PERSON), "b.xml": text})).split("all")


def test_real_voc_and_yolo_labels_agree(real_data):
    opened = open_dataset(real_data / "native/dawn", classes="person")
    from_xml = opened.split("all")
    from_text = open_dataset(real_data / "native/dawn", data_format="yolo", classes="person=1").split("all")
    check_images(from_xml)
    assert "can choose yolo" in opened.notes[0]
    assert (from_xml.file_names == from_text.file_names).all()
    assert from_xml.boxes == pytest.approx(from_text.boxes, abs=1.01)
    assert len(from_xml.boxes) == 30


def test_a_namesakes_xml_does_not_stand_in_for_a_missing_one(tmp_path):
    files = {"Annotations/cam1/2.xml": voc(PERSON), "Annotations/cam2/1.xml": voc(PERSON)}
    with pytest.raises(InputError, match=r"line 2: cam1/1\.xml is missing"):
        open_dataset(write(tmp_path, files | {"ImageSets/Main/val.txt": "cam1/2\ncam1/1"})).split("val")


def test_an_image_without_xml_is_reported_despite_a_namesake(tmp_path):
    files = {f"{camera}/{frame}.jpg": (100, 50) for camera in ("a", "b") for frame in (1, 2)}
    opened = open_dataset(write(tmp_path, files | {f"{n}.xml": voc(PERSON) for n in ("a/1", "b/1", "b/2")}))
    assert "2.jpg has no XML file" in opened.notes[0]


def test_xml_in_a_folder_of_another_name(tmp_path):
    files = {"annotations_xml/a.xml": voc(PERSON), "JPEGImages/a.png": (100, 50)}
    opened = open_dataset(write(tmp_path, files | {"ImageSets/Main/test.txt": "a"}))
    assert opened.split("test").file_names.tolist() == ["JPEGImages/a.png"]
