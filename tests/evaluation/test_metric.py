from dataclasses import replace

import numpy as np
import pytest
import torch
from evaluation.scenes import coco_content, crowd, save_json

from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import PROTOCOLS, score
from pedestrian_ext.evaluation.metric import METRICS, PedestrianMetric

TRUTH, FOUND = crowd(1, images=8, classes=("car", "person", "bag"), tied=True)


def evaluate(metric, images=range(8), found=FOUND, batch=3):
    samples = []
    for image in images:
        own = found[found.images == image]
        columns = {"bboxes": own.boxes, "scores": own.scores, "labels": own.labels}
        instances = {key: torch.from_numpy(column) for key, column in columns.items()}
        samples.append({"img_id": TRUTH.image_ids[image], "pred_instances": instances})
    for start in range(0, len(samples), batch):
        metric.process({}, samples[start : start + batch])
    return metric.evaluate(len(samples))


@pytest.mark.parametrize(("images", "batch"), [(range(8), 1), (range(7, -1, -1), 4), ([*range(8), 0, 1], 3)])
def test_order_batch_size_and_padding_do_not_matter(images, batch):
    metric = PedestrianMetric(annotations=TRUTH, protocols=list(PROTOCOLS))
    logged = evaluate(metric, images, batch=batch)
    expected = score(TRUTH, FOUND, PROTOCOLS, curves=True)
    assert metric.scores == expected
    assert len(metric.detections) == len(FOUND)
    assert logged["coco/ap"] == expected["coco"]["ap"]
    assert logged["widerperson/hard/mr2"] == expected["widerperson"]["mr2"]


def test_part_of_the_split_is_an_error():
    with pytest.raises(InputError, match=r"2 of the split's 8 images.*000007\.jpg"):
        evaluate(PedestrianMetric(annotations=TRUTH), range(6))


def test_an_unknown_image_is_an_error():
    with pytest.raises(InputError, match="not in PedestrianMetric's split"):
        evaluate(PedestrianMetric(annotations=TRUTH.take_images(np.arange(4))))


def test_a_loader_that_numbers_the_images_its_own_way_is_followed_by_name():
    metric = PedestrianMetric(annotations=TRUTH)
    instances = {"bboxes": torch.ones(1, 4), "scores": torch.ones(1), "labels": torch.zeros(1, dtype=int)}
    sample = {"img_id": TRUTH.image_ids[0], "img_path": f"/copy/{TRUTH.file_names[5]}"}
    metric.process({}, [sample | {"pred_instances": instances}])
    assert metric.results[0][0] == 5


def test_an_unlabelled_split_gives_detections_and_no_score():
    metric = PedestrianMetric(annotations=replace(TRUTH, labelled=False))
    assert evaluate(metric) == metric.scores == {}
    assert len(metric.detections) == len(FOUND)


def test_it_needs_one_source_of_annotations():
    for arguments in ({}, {"annotations": TRUTH, "label_policy": "person"}):
        with pytest.raises(InputError, match="either data_root"):
            PedestrianMetric(**arguments)


@pytest.mark.parametrize("name", ["val.json", "train.json", "labels.json", "folder"])
def test_a_stock_config_scores_the_whole_file_by_its_datasets_labels(tmp_path, name):
    from mmdet.datasets import CocoDataset
    from mmdet.registry import METRICS as MMDET_METRICS

    assert MMDET_METRICS.get("PedestrianMetric") is PedestrianMetric
    content = coco_content(TRUTH)
    content["categories"].reverse()
    path = str(save_json(tmp_path / name.replace("folder", "val.json"), content))
    stock = CocoDataset(ann_file=path, metainfo={"classes": ("person", "bag")}, data_prefix={"img": ""})
    metric = METRICS.build(
        {"type": "PedestrianMetric", "data_root": str(tmp_path) if name == "folder" else path}
    )
    metric.dataset_meta = stock.metainfo
    # The cars get a label past the dataset's last, as from a head with more outputs than it needs.
    labels = np.array([stock.cat2label.get(category, 5) for category in TRUTH.category_ids])
    logged = evaluate(metric, found=replace(FOUND, labels=labels[FOUND.labels]))
    classes = score(TRUTH, FOUND, "coco")["coco"]["classes"]
    assert logged["coco/ap"] == pytest.approx((classes["person"]["ap"] + classes["bag"]["ap"]) / 2)

    metric.dataset_meta = {"classes": ("pedestrian",)}
    with pytest.raises(InputError, match=r"pedestrian.*car, person, bag"):
        evaluate(metric)
