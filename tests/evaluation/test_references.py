"""Every protocol against its reference.

references.json holds what these gave on our own scenes: Ultralytics 8.3.100's validator (with its sorts
made stable, as it otherwise settles ties differently on each processor), pycocotools 2.0.11, mmdet's port
of the VOC kit, the CrowdDet scorer, WiderPerson's kit under Octave and the CityPersons scorer.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from evaluation.scenes import annotate, coco_content, crowd, detect, mot
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from pedestrian_ext.evaluation import score
from pedestrian_ext.evaluation.boxes import to_xywh
from pedestrian_ext.evaluation.protocols import voc

REFERENCES = json.loads(Path(__file__).with_name("references.json").read_text(encoding="utf-8"))
CROWDS = {"plain": {}, "grid": {"grid": 4}, "tied": {"tied": True}}
CLASSES = ("person", "head", "bag")


@pytest.mark.parametrize(("protocol", "case"), [(p, case) for p in REFERENCES for case in REFERENCES[p]])
def test_equals_the_recorded_reference(protocol, case, request):
    kind, _, seed = case.partition("-")
    if kind in CROWDS:
        classes = CLASSES if protocol in ("paper", "coco", "voc") else CLASSES[:1]
        scene = crowd(int(seed), classes=classes, **CROWDS[kind])
    else:
        scene = mot(request.getfixturevalue("real_data") / "native" / "mot" / case)
    result = score(*scene, protocol)[protocol]
    for name, expected in REFERENCES[protocol][case].items():
        subset, _, key = name.rpartition("/")
        assert (result["subsets"][subset] if subset else result)[key] == pytest.approx(expected, abs=1e-6), (
            name
        )


@settings(max_examples=12)
@given(st.integers(0, 10_000), st.sampled_from([0, 4, 16]), st.booleans())
def test_coco_equals_pycocotools(seed, grid, tied):
    annotations, found = crowd(seed, images=10, classes=CLASSES[:2], grid=grid, tied=tied)
    truth = COCO()
    truth.dataset = coco_content(annotations)
    truth.createIndex()
    rows = [annotations.image_ids[found.images], to_xywh(found.boxes), found.scores, found.labels + 1]
    reference = COCOeval(truth, truth.loadRes(np.column_stack(rows)), "bbox")
    reference.params.maxDets = [1000]
    reference.evaluate()
    reference.accumulate()

    result = score(annotations, found, "coco", curves=True)["coco"]
    for label, entry in enumerate(result["classes"].values()):
        precision = reference.eval["precision"][:, :, label, 0, 0]
        assert entry["ap"] == pytest.approx(precision.mean(), abs=1e-9)
        # The curve, and P and R with it, come from our own matcher rather than from hotcoco.
        assert entry["curves"]["pr"]["precision"] == pytest.approx(precision[0], abs=1e-5)


@pytest.mark.parametrize(("pad", "published"), [(1, 0.2457), (0, 0.2254)])
def test_voc_gives_the_published_example(real_data, monkeypatch, pad, published):
    def read(kind):
        files = sorted((real_data / "native" / "ap_example" / kind).glob("*.txt"))
        images = [
            [map(float, line.split()[1:]) for line in f.read_text().strip().splitlines()] for f in files
        ]
        return [[(x, y, x + w, y + h, *rest) for *rest, x, y, w, h in rows] for rows in images]

    monkeypatch.setattr(voc, "RULE", replace(voc.RULE, least=0.3, pad=pad))
    result = score(annotate(read("groundtruths")), detect(read("detections")), "voc")
    assert result["voc"]["ap50"] == pytest.approx(published, abs=5e-5)
