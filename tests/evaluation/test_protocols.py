"""Cases worked by hand: each shows one rule, or one way in which the protocols differ."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from evaluation.scenes import annotate, crowd, detect

from pedestrian_ext.data import ANY_CLASS, open_dataset
from pedestrian_ext.data.policies import LabelPolicy, resolve_policy
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import PROTOCOLS, Detections, score
from pedestrian_ext.evaluation.protocols import paper

LEFT, RIGHT, NOBODY = (10, 10, 50, 110), (200, 10, 240, 110), (400, 200, 440, 300)
REGION = (300, 100, 600, 400, ANY_CLASS, 1)


def one(protocol, truth, found):
    return score(truth, found, protocol)[protocol]


@pytest.mark.parametrize(
    ("protocol", "half", "perfect"),
    [
        ("paper", 0.75, 0.995),
        ("coco", 51 / 101, 1),
        ("voc", 0.5, 1),
        ("crowdhuman", 0, 0.5),
        ("widerperson", 0.5, 1),
    ],
)
def test_ap_of_finding_one_and_both_of_two(protocol, half, perfect):
    truth = annotate([[LEFT, RIGHT]])
    assert one(protocol, truth, detect([[(*LEFT, 0.9)]]))["ap50"] == pytest.approx(half)
    assert one(protocol, truth, detect([[(*LEFT, 0.9), (*RIGHT, 0.8)]]))["ap50"] == pytest.approx(perfect)


def test_crowdhuman_hit_false_hit():
    found = detect([[(*LEFT, 0.9), (*NOBODY, 0.8), (*RIGHT, 0.7)]])
    result = one("crowdhuman", annotate([[LEFT, RIGHT]]), found)
    assert [result[key] for key in ("ap50", "mr2", "ji")] == pytest.approx([7 / 24, 0.5, 2 / 3], abs=1e-6)


def test_coco_takes_precision_and_recall_at_the_best_f1():
    found = detect([[(*LEFT, 0.9), (*NOBODY, 0.8), (*RIGHT, 0.7), (*NOBODY, 0.7), (*NOBODY, 0.1)]])
    result = one("coco", annotate([[LEFT, RIGHT, (100, 300, 140, 400)]]), found)
    # F1 is 2/4 at 0.9 and 4/7 at 0.7, where the false detection of equal score comes along.
    assert [result[key] for key in ("threshold", "precision", "recall")] == pytest.approx([0.7, 2 / 4, 2 / 3])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_which_protocols_excuse_a_detection_inside_a_region(protocol):
    truth, hits = annotate([[LEFT, RIGHT, REGION]]), [(*LEFT, 0.5), (*RIGHT, 0.4)]
    plain, inside = (
        score(truth, detect([rows]), protocol, curves=True)[protocol]["curves"]
        for rows in (hits, [(*NOBODY, 0.9), *hits])
    )
    assert (inside == plain) == (protocol in ("coco", "crowdhuman", "citypersons"))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_400_people_found_perfectly(protocol):
    people = [(30 * n, 0, 30 * n + 25, 100) for n in range(400)]
    found = detect([[(*box, 0.9) for box in people]])
    result = one(protocol, annotate([people], size=(12_000, 100)), found)
    assert result["recall"] == pytest.approx(0.75 if protocol == "paper" else 1)
    assert any("100 detections are past" in note for note in result.get("notes", ())) == (protocol == "paper")


@pytest.mark.parametrize("protocol", ["coco", "citypersons"])
def test_the_limit_of_1000_is_reported(protocol):
    result = one(protocol, annotate([[LEFT]]), detect([[(*NOBODY, 0.9)] * 1000 + [(*LEFT, 0.5)]]))
    assert result["recall"] == 0
    assert "limit of 1000" in result["notes"][0]


def test_paper_drops_faint_detections_and_clips_where_it_can():
    truth, found = annotate([[(600, 0, 800, 100)]]), detect([[(600, 0, 640, 100, 0.9)]])
    assert one("paper", truth, found)["ap"] == pytest.approx(0.995)
    assert one("paper", truth, replace(found, scores=np.array([0.001])))["ap"] == 0
    unsized = one("paper", replace(truth, sizes=truth.sizes * 0), found)
    assert unsized["ap"] == 0
    assert "unknown size" in unsized["notes"][0]


@pytest.mark.parametrize("block", [1, 50])
def test_paper_does_not_depend_on_its_block_size(monkeypatch, block):
    scene = crowd(5, classes=("head", "person"), grid=4, tied=True)
    expected = one("paper", *scene)
    monkeypatch.setattr(paper, "DETECTIONS_AT_ONCE", block)
    assert one("paper", *scene) == expected


def test_coco_sizes_go_by_the_stated_area():
    subsets = one("coco", replace(annotate([[LEFT]]), areas=np.array([500.0])), detect([[(*LEFT, 0.9)]]))[
        "subsets"
    ]
    assert [subsets[name]["ap"] for name in ("small", "medium")] == [pytest.approx(1), None]


def test_voc_adds_its_pixel_once():
    truth, found = annotate([[(0, 0, 9, 9)]]), detect([[(0, 0, 4, 9, 0.9)]])  # 50/100 inclusive, else 36/81
    assert one("voc", truth, found)["ap50"] == 1
    assert one("voc", replace(truth, inclusive=True), found)["ap50"] == 0


def test_citypersons_keeps_a_detection_whose_height_is_exactly_at_the_limit():
    top = 24.1
    assert (top + 40) - top < 40
    result = one("citypersons", annotate([[(0, 20, 20, 70)]]), detect([[(0, top, 20, top + 40, 0.9)]]))
    assert result["recall"] == 1


def test_widerperson_prefers_the_official_lists_to_heights():
    truth, found = annotate([[LEFT, RIGHT]]), detect([[(*LEFT, 0.9)]])
    assert "by height" in one("widerperson", truth, found)["notes"][0]
    lists = {
        "easy": np.array([True, False]),
        "medium": np.array([False, True]),
        "hard": np.array([True, True]),
    }
    result = one("widerperson", replace(truth, subsets=lists), found)
    assert [entry["ap50"] for entry in result["subsets"].values()] == [1, 0, 0.5]
    assert "notes" not in result


def test_crowdhuman_scores_the_people_of_a_head_and_person_run():
    source, found = crowd(3, classes=("person", "head"))
    alone = one("crowdhuman", LabelPolicy({"person": ("person",)}).apply(source), found[found.labels == 0])
    both = resolve_policy("yolo-rad", "crowdhuman", source.classes, source.classes).apply(source)
    assert both.classes == ("head", "person") and not both.ignored.any()
    assert one("crowdhuman", both, replace(found, labels=1 - found.labels)) == alone


@pytest.mark.parametrize("protocol", ["widerperson", "citypersons"])
@pytest.mark.parametrize("policy", ["person", "fa-yolo", "yolo-rad"])
def test_official_scores_do_not_follow_the_label_policy(protocol, policy):
    source, found = crowd(4, classes=("pedestrian", "rider"))
    found = replace(found, labels=found.labels * 0)
    official, other = (
        resolve_policy(name, protocol, source.classes, source.classes) for name in ("official", policy)
    )
    other = replace(other, targets={"person": other.targets["person"][:2]})  # the kinds that this scene has
    assert one(protocol, other.apply(source), found) == one(protocol, official.apply(source), found)


def test_a_pedestrian_benchmark_needs_to_know_which_class_is_people():
    with pytest.raises(InputError, match=r"car, bus.*--classes"):
        one("crowdhuman", annotate([[LEFT]], classes=("car", "bus")), detect([[]]))


def test_crowdhuman_needs_image_sizes():
    with pytest.raises(InputError, match=r"000001\.jpg"):
        one("crowdhuman", annotate([[LEFT]], size=(0, 0)), detect([[]]))


def test_widerpersons_height_rule_picks_the_official_rows(real_data, tmp_path):
    folder = shutil.copytree(
        real_data / "native" / "widerperson", tmp_path / "data", copy_function=shutil.copyfile
    )
    (folder / "val.txt").write_text("000041\n000044\n000045")
    listed = open_dataset(folder).split("val")
    found = Detections(listed.owners, listed.boxes, np.linspace(0, 1, len(listed.boxes)), listed.labels * 0)
    found = found[np.arange(0, len(found), 3)]
    official = one("widerperson", listed, found)
    by_height = one("widerperson", replace(listed, source=replace(listed.source, subsets={})), found)
    assert "notes" not in official and "notes" in by_height
    assert by_height["subsets"] == official["subsets"]
