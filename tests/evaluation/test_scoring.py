import json
from dataclasses import replace

import numpy as np
import pytest
from evaluation.scenes import annotate, crowd, detect
from hypothesis import given, settings
from hypothesis import strategies as st

from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import PROTOCOLS, default_protocols, score

PERSON = (10, 10, 50, 110)
KEYS = {"precision", "recall", "ap50", "ap", "mr2", "ji"}


def leaves(value, path=()):
    if not isinstance(value, dict):
        return {path: value}
    parts = (leaves(inner, (*path, key)) for key, inner in value.items() if key != "notes")
    return {place: leaf for part in parts for place, leaf in part.items()}


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.sampled_from([0, 8]))
def test_order_does_not_matter(seed, grid):
    truth, found = crowd(seed, images=12, classes=("head", "person"), grid=grid)
    random = np.random.default_rng(seed)
    order = random.permutation(len(truth))
    shuffled = replace(found, images=np.argsort(order)[found.images])[random.permutation(len(found))]
    again = score(truth.take_images(order), shuffled, PROTOCOLS)
    assert leaves(again) == pytest.approx(leaves(score(truth, found, PROTOCOLS)), abs=1e-12)


@given(st.integers(0, 10_000), st.integers(1, 4), st.booleans())
def test_scores_are_plain_fractions_or_none(seed, images, tied):
    scores = score(*crowd(seed, images, classes=("person", "bag"), tied=tied), PROTOCOLS, curves=True)
    assert json.loads(json.dumps(scores, allow_nan=False)) == scores
    figures = [value for path, value in leaves(scores).items() if path[-1] in KEYS and "curves" not in path]
    assert all(value is None or (type(value) is float and 0 <= value <= 1 + 1e-12) for value in figures)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_detections_miss_everyone(protocol):
    result = score(annotate([[PERSON], []]), detect([]), protocol, curves=True)[protocol]
    assert all(result[key] == (key == "mr2") for key in KEYS & result.keys())
    assert set(result["curves"]["mr"]["miss_rate"]) == {1}


@pytest.mark.parametrize("rows", [[], [(*PERSON, 0, 1)]])
def test_no_targets_leave_every_score_undefined(rows):
    scores = score(annotate([rows]), detect([[(*PERSON, 0.9)]]), PROTOCOLS, curves=True)
    assert {value for path, value in leaves(scores).items() if path[-1] in KEYS} == {None}


def test_an_image_without_detections_counts_its_misses():
    scores = score(annotate([[PERSON], [PERSON]]), detect([[(*PERSON, 0.9)], []]), PROTOCOLS)
    assert [result["recall"] for result in scores.values()] == pytest.approx([0.5] * len(PROTOCOLS))


def test_a_class_without_targets_stays_out_of_the_mean():
    truth, found = annotate([[PERSON]], ("person", "car")), detect([[(*PERSON, 0.9), (*PERSON, 0.9, 1)]])
    for result in score(truth, found, ["paper", "coco", "voc"]).values():
        assert result["classes"]["car"]["ap50"] is None
        assert result["ap50"] == result["classes"]["person"]["ap50"] > 0.99


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ([[], [(*PERSON, 0.9)]], "image 1"),
        ([[(*PERSON, 0.9, 1)]], "label 1"),
        ([[(*PERSON, np.nan)]], r"000001\.jpg.*score"),
        ([[(0, 0, np.inf, 5, 0.9)]], "finite"),
        ([[(9, 0, 5, 5, 0.9)]], "negative"),
    ],
)
def test_faulty_detections_are_refused(found, message):
    with pytest.raises(InputError, match=message):
        score(annotate([[PERSON]]), detect(found), "paper")


def test_an_unlabelled_split_and_an_unknown_protocol_are_refused():
    with pytest.raises(InputError, match="no labels"):
        score(replace(annotate([[]]), labelled=False), detect([]), "coco")
    with pytest.raises(InputError, match="Did you mean 'crowdhuman'"):
        score(annotate([[]]), detect([]), "crowd_human")


def test_default_protocols():
    assert default_protocols(None) == default_protocols("coco") == ("paper", "coco")
    assert default_protocols("voc") == ("paper", "coco", "voc")
