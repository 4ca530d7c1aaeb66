from dataclasses import replace

import hotcoco
import numpy as np
import pytest
from evaluation.scenes import annotate, coco_content, crowd, detect, mot, save_json

from pedestrian_ext.data import ANY_CLASS
from pedestrian_ext.evaluation import score, write_results
from pedestrian_ext.evaluation.analysis import outcomes as outcomes_module
from pedestrian_ext.evaluation.analysis.costs import ap50, error_costs, fates
from pedestrian_ext.evaluation.analysis.outcomes import Kind, judge
from pedestrian_ext.evaluation.analysis.suppression import suppressed

TIDE_NAMES = {
    "duplicate": "Dupe",
    "poor_box": "Loc",
    "wrong_class": "Cls",
    "wrong_class_and_box": "Both",
    "background": "Bkg",
    "never_found": "Miss",
}


def person(x, *rest):
    return (x, 0, x + 40, 100, *rest)


def counts(groups):
    return {name: int(group.sum()) for name, group in groups.items()}


def test_a_case_worked_by_hand():
    truth = annotate([[person(0), person(100), person(200), person(300), (500, 0, 640, 200, ANY_CLASS, 1)]])
    found = [
        person(0, 0.9),
        person(2, 0.8),  # again
        person(400, 0.7),  # on nobody
        person(520, 0.65),  # in the ignore region
        person(120, 0.6),  # IoU 1/3
        person(200, 0.5),
    ]
    outcomes = judge(truth, detect([found]))
    kinds = [Kind(kind).name for kind in outcomes.kinds]
    assert kinds == ["HIT", "DUPLICATE", "BACKGROUND", "EXCUSED", "POOR_BOX", "HIT"]
    # Precision is 1 at the 26 recall points up to 1/4, and 2/5 at the 25 up to 2/4.
    base = (26 + 25 * 2 / 5) / 101
    assert ap50(outcomes) == pytest.approx(base)
    errors = error_costs(outcomes, threshold=0.7)
    assert {name: base + error["ap50_cost"] for name, error in errors.items()} == pytest.approx(
        {
            "duplicate": (26 + 25 * 2 / 4) / 101,
            "background": (26 + 25 * 2 / 4) / 101,
            "poor_box": (26 + 50 * 3 / 5) / 101,
            "never_found": (34 + 33 * 2 / 5) / 101,  # three people are left
        }
    )
    assert [errors[name]["above_threshold"] for name in ("duplicate", "background", "poor_box")] == [1, 1, 0]
    assert counts(fates(outcomes, 0.7)) == {"found": 1, "below_threshold": 1, "poor_box": 1, "never_found": 1}


def test_a_person_removed_by_nms_gets_their_box_back_at_its_own_score():
    truth = annotate([[person(0), person(6), person(200), person(300)]])
    outcomes = judge(truth, detect([[person(0, 0.9), person(400, 0.5), person(215, 0.4)]]))
    lost = suppressed(outcomes, detect([[person(5, 0.2), person(6, 0.8), person(1, 0.85), person(210, 0.3)]]))
    assert (lost.rows.tolist(), lost.boxes.scores.tolist()) == ([1, 2], [0.8, 0.3])
    assert lost.by_neighbour.tolist() == [True, False]
    errors = error_costs(outcomes, 0.5, lost)
    # Hit, hit, false, false, hit, where there was only the first hit.
    assert errors["removed_by_nms"]["ap50_cost"] == pytest.approx((25 + 25 * 3 / 5) / 101)
    expected = {"found": 1, "below_threshold": 0, "removed_by_nms": 2, "poor_box": 0, "never_found": 1}
    assert counts(fates(outcomes, 0.5, lost)) == expected
    assert error_costs(outcomes, 0.5)["never_found"]["count"] == 2


def test_a_box_that_was_lowered_itself_can_be_the_one_that_removed_another():
    truth = annotate([[person(0), person(8), person(10)]])
    outcomes = judge(truth, detect([[person(0, 0.9), person(8, 0.37)]]))
    before = detect([[person(0, 0.9), person(8, 0.8), person(10, 0.5)]])
    assert [suppressed(outcomes, before, lowered).rivals.tolist() for lowered in (False, True)] == [[0], [1]]


@pytest.mark.parametrize(
    "removed",
    [person(1, 0.8), person(30, 0.8), person(6, 0.8, 1)],
    ids=["a repeat of the neighbour", "a poor box", "another class"],
)
def test_other_removed_boxes_are_no_credit(removed):
    outcomes = judge(annotate([[person(0), person(6)]], ("person", "car")), detect([[person(0, 0.9)]]))
    assert not len(suppressed(outcomes, detect([[removed]])).rows)


def test_no_detections_at_all():
    outcomes = judge(annotate([[person(0)], []]), detect([]))
    errors = error_costs(outcomes, 0.5, suppressed(outcomes, detect([])))
    assert {name: e["ap50_cost"] for name, e in errors.items() if e["count"]} == {"never_found": 1}


@pytest.mark.parametrize("seed", range(6))
def test_the_matching_is_the_scorers(seed, monkeypatch):
    monkeypatch.setattr(outcomes_module, "AT_ONCE", 50)
    truth, found = crowd(
        seed, classes=("person", "rider")[: 1 + seed % 2], grid=4 * (seed > 1), tied=seed > 3
    )
    outcomes, scores = judge(truth, found), score(truth, found, "coco")["coco"]
    assert ap50(outcomes) == pytest.approx(scores["ap50"], abs=1e-12)
    groups = fates(outcomes, scores["threshold"])
    assert (sum(groups.values()) == ~truth.ignored).all()
    assert (~outcomes.missed() & ~truth.ignored).sum() == outcomes.hits.sum()
    for label, name in enumerate(truth.classes):
        own = (truth.labels == label) & ~truth.ignored
        assert groups["found"][own].mean() == pytest.approx(scores["classes"][name]["recall"])


def test_the_limit_is_per_image_and_class():
    truth = annotate([[person(0), person(100, 1)]], ("person", "car"))
    found = detect([[*[person(300, 0.9)] * 1000, person(0, 0.5), person(100, 0.4, 1)]])
    assert ap50(judge(truth, found)) == pytest.approx(score(truth, found, "coco")["coco"]["ap50"]) == 0.5


def agrees_with_tide(truth, found, folder):
    write_results(folder / "found.json", truth, found)
    labels = hotcoco.COCO(str(save_json(folder / "truth.json", coco_content(truth))))
    evaluation = hotcoco.COCOeval(labels, labels.load_res(str(folder / "found.json")), "bbox")
    evaluation.params.max_dets = [1000]
    evaluation.evaluate()
    theirs = evaluation.tide_errors()
    for name, error in error_costs(judge(truth, found), 0).items():
        assert error["count"] == theirs["counts"][TIDE_NAMES[name]], name
        assert error["ap50_cost"] == pytest.approx(theirs["delta_ap"][TIDE_NAMES[name]], abs=1e-9), name


@pytest.mark.parametrize("seed", range(6))
def test_counts_and_costs_are_those_of_hotcocos_tide(seed, tmp_path):
    truth, found = crowd(seed, classes=("person", "rider", "car")[: 1 + seed % 3])
    truth = replace(truth, image_ids=np.sort(truth.image_ids))
    # hotcoco calls a box beside an ignore region poor, where TIDE's own code calls it background.
    agrees_with_tide(truth.take_rows(~truth.ignored), found, tmp_path)


def test_real_detections_agree_with_hotcocos_tide(real_data, tmp_path):
    agrees_with_tide(*mot(real_data / "native" / "mot" / "TUD-Campus"), tmp_path)
