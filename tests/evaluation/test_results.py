import json
from dataclasses import replace

import numpy as np
import pytest
from evaluation.scenes import annotate, crowd, detect, save_json
from hypothesis import given
from hypothesis import strategies as st

from pedestrian_ext.data.policies import LabelPolicy
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import PROTOCOLS, read_results, results, score, write_results
from pedestrian_ext.evaluation.results import ImageIndex
from pedestrian_ext.evaluation.scoring import checked

RECORD = {"image_id": 2, "category_id": 1, "bbox": [1, 2, 30, 40.5], "score": 0.5}
TWO_IMAGES = annotate([[], []])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.json"


def test_written_results_score_the_same(path, monkeypatch):
    monkeypatch.setattr(results, "RECORDS_AT_ONCE", 100)
    truth, found = crowd(0, classes=("head", "person"), tied=True)
    write_results(path, truth, found)
    assert score(truth, read_results(path, truth), PROTOCOLS) == score(truth, found, PROTOCOLS)


@given(st.lists(st.tuples(*[st.floats(-1e4, 1e4)] * 5), max_size=20))
def test_no_bit_changes_on_the_way_through_a_file(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "bits.json"
    found = detect([[(min(a, c), min(b, d), max(a, c), max(b, d), s) for a, b, c, d, s in rows]])
    write_results(path, TWO_IMAGES, found)
    before, after = checked(TWO_IMAGES, found), checked(TWO_IMAGES, read_results(path, TWO_IMAGES))
    assert np.array_equal(before.boxes, after.boxes) and np.array_equal(before.scores, after.scores)


def test_the_file_is_coco_results_with_names_and_survives_a_failed_write(path):
    write_results(path, TWO_IMAGES, detect([[], [(1, 2, 31, 42.5, 0.5)]]))
    with pytest.raises(InputError):
        write_results(path, TWO_IMAGES, detect([[(1, 2, 3, 4, np.nan)]]))
    assert json.loads(path.read_text()) == [RECORD | {"file_name": "000002.jpg"}]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + json.dumps([RECORD], indent=2).replace("\n", "\r\n"),
        json.dumps([RECORD | {"image_id": 2.0, "category_id": 1.0}]),
        json.dumps([{"image_id": "2", "category_id": "1", "bbox": ["1", "2", "30", "40.5"], "score": "0.5"}]),
        json.dumps([RECORD | {"segmentation": {"counts": "é"}, "area": None, "file_name": None}]),
    ],
)
def test_a_resaved_file_reads_like_a_clean_one(path, text):
    path.write_bytes(text.encode())
    found = read_results(path, TWO_IMAGES)
    assert (found.images.tolist(), found.boxes.tolist(), found.scores[0]) == ([1], [[1, 2, 31, 42.5]], 0.5)


@pytest.mark.parametrize(
    ("fields", "image"),
    [
        ({"image_id": 40}, 0),
        ({"image_id": "c.d"}, 2),
        ({"image_id": "c.d.png"}, 2),
        ({"image_id": "y", "file_name": "1.jpg"}, 1),
        ({"image_id": "y", "file_name": "C:\\data\\a\\1.jpg"}, 0),
        ({"image_id": 7, "file_name": "1.jpg"}, None),
        ({"image_id": "y", "file_name": "other.jpg"}, None),
        ({"image_id": 1}, None),
    ],
)
def test_images_are_found_by_id_or_by_name(path, fields, image):
    names, ids = np.array(["a/1.jpg", "b/1.jpg", "b/c.d.png"]), np.array(["000040", "y", "z"])
    truth = replace(annotate([[], [], []]), file_names=names, image_ids=ids)
    save_json(path, [RECORD | fields])
    if image is None:
        with pytest.raises(InputError, match=r"record 1: image .* is not one of this split's 3"):
            read_results(path, truth)
    else:
        assert read_results(path, truth).images.tolist() == [image]


def test_categories_follow_the_label_policy(path):
    truth = LabelPolicy({"person": ("man", "woman")}).apply(annotate([[], []], ("car", "man", "woman")))
    notes = []
    save_json(path, [RECORD | {"category_id": category} for category in (1, 2, 3)])
    assert read_results(path, truth, notes).labels.tolist() == [0, 0]
    assert notes == ["1 detections are of classes that the label policy does not score."]
    with pytest.raises(InputError, match=r"category_id 1 is not one of 2 \(person\)"):
        read_results(save_json(path, [RECORD]), truth)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (RECORD | {"image_id": 9}, "record 2: image 9"),
        (RECORD | {"category_id": 0}, r"record 2: category_id 0 is not one of 1 \(person\)"),
        (RECORD | {"bbox": [1, 2, -3, 4]}, "record 2: .*negative"),
        (RECORD | {"bbox": [1, 2, 3]}, "record 2, bbox: .*length 4"),
        (RECORD | {"score": None}, "record 2, score: "),
        (RECORD | {"score": "nan"}, "record 2: its score is not a finite"),
        (RECORD | {"score": float("nan")}, "line 2: .*NaN"),
        ({"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}, "record 2: .*missing.*score"),
    ],
)
def test_a_faulty_record_is_named(path, second, message):
    path.write_text(f"[{json.dumps(RECORD)},\n{json.dumps(second)}]")
    with pytest.raises(InputError, match=rf"results\.json, {message}"):
        read_results(path, TWO_IMAGES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "truncated"),
        (json.dumps([RECORD, RECORD]).encode()[:-20], "truncated"),
        (json.dumps({"annotations": [RECORD]}).encode(), "one JSON list"),
        (json.dumps([RECORD]).encode("utf-16"), "UTF-8"),
        (b'[{"extra": ' + b"[" * 5_000_000, "nested"),
    ],
    ids=["empty", "cut short", "dataset", "utf-16", "deep"],
)
def test_a_faulty_file_is_named(path, content, message):
    path.write_bytes(content)
    with pytest.raises(InputError, match=rf"results\.json.*{message}"):
        read_results(path, TWO_IMAGES)


def test_a_number_that_fits_two_padded_ids_fits_neither():
    truth, _ = crowd(1, images=3)
    index = ImageIndex(replace(truth, image_ids=np.array(["01", "001", "02"])))
    assert [index[image_id, None] for image_id in (1, "001", 2)] == [-1, 1, 2]
