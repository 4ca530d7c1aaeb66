import json
import pickle

import cv2
import numpy as np
import pytest
import torch
from pycocotools import mask as coco

from pedestrian_ext.data import open_dataset
from pedestrian_ext.data.loading.augment import NO_AUGMENTATION, Augmentation
from pedestrian_ext.data.loading.batches import BatchKey, TrainBatches
from pedestrian_ext.errors import InputError

TRIANGLE = [40, 20, 200, 30, 60, 150]


def red_triangles(folder, as_mask):
    """The same lopsided red triangle on black in every image, beside an ignore region."""
    rle = coco.merge(coco.frPyObjects([TRIANGLE], 180, 256))
    image = np.zeros((180, 256, 3), np.uint8)
    image[..., 2] = 255 * coco.decode(rle)
    images = [{"id": i, "file_name": f"{i}.png", "width": 256, "height": 180} for i in range(4)]
    rows = []
    for entry in images:
        cv2.imwrite(str(folder / entry["file_name"]), image)
        row = {"image_id": entry["id"], "category_id": 1}
        rows.append(row | {"id": len(rows), "bbox": [210, 0, 40, 40], "iscrowd": 1})
        rows.append(row | {"id": len(rows), "bbox": [40, 20, 160, 130], "segmentation": as_mask(rle)})
    content = {"images": images, "annotations": rows, "categories": [{"id": 1, "name": "person"}]}
    for split in "train", "val":
        (folder / f"{split}.json").write_text(json.dumps(content))
    return open_dataset(folder).split("train")


def run_lengths(rle):
    pixels = coco.decode(rle).ravel("F")
    edges = np.flatnonzero(np.diff(pixels, prepend=0, append=2))
    return {"size": rle["size"], "counts": np.diff(edges, prepend=0).tolist()}


@pytest.mark.parametrize(
    "as_mask", [lambda _: [TRIANGLE], lambda rle: rle | {"counts": rle["counts"].decode()}, run_lengths]
)
def test_masks_follow_mosaic_warp_and_flip(tmp_path, as_mask):
    split, geometry = red_triangles(tmp_path, as_mask), Augmentation(hue=0, saturation=0, brightness=0)
    batches = pickle.loads(pickle.dumps(TrainBatches(split, 192, geometry, 30, 0, masks=True)))
    agreement = []
    for epoch in range(5):
        batch = batches[BatchKey(epoch, [0, 1, 2, 3])]
        labels = batch["data_samples"]
        for row, mask in zip(labels["bboxes_labels"], labels["masks"], strict=True):
            image, _, x1, y1, x2, y2 = row.round().int().tolist()
            red = cv2.resize(batch["inputs"][image, 2, y1:y2, x1:x2].numpy(), mask.shape) > 127
            agreement.append((red == mask.numpy()).mean())
    assert len(agreement) > 20 and min(agreement) > 0.9 and np.mean(agreement) > 0.98

    without = TrainBatches(split, 192, geometry, 30, 0)[BatchKey(epoch, [0, 1, 2, 3])]
    labels.pop("masks")
    torch.testing.assert_close(without, batch)


def test_a_mask_that_cannot_be_drawn_names_its_image(tmp_path):
    split = red_triangles(tmp_path, lambda _: {"size": [9, 9], "counts": [81]})
    with pytest.raises(InputError, match=r"2\.png.*9x9"):
        TrainBatches(split, 64, NO_AUGMENTATION, 1, 0, masks=True)[BatchKey(0, [2])]


def test_real_masks_keep_their_area(real_data):
    split = open_dataset(real_data / "native/coco", classes="person").for_training().split("train")
    batches = TrainBatches(split, 128, NO_AUGMENTATION, 1, 0, masks=True)
    batches.rows[:, 0] = np.arange(len(batches.rows))  # The label now says which row it is.
    labels = batches[BatchKey(0, list(range(len(split))))]["data_samples"]
    rows = labels["bboxes_labels"][:, 1].int().numpy()
    stated = split.areas[rows] / (split.boxes[rows, 2:] - split.boxes[rows, :2]).prod(1)
    assert len(rows) > 30 and labels["masks"].float().mean((1, 2)).numpy() == pytest.approx(stated, abs=0.02)
