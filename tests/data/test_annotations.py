import tempfile
from pathlib import Path

import numpy as np
from data.builders import coco, write
from hypothesis import given
from hypothesis import strategies as st

from pedestrian_ext.data import open_dataset


def by_image(annotations):
    rows = [range(len(annotations.boxes))[annotations.rows(image)] for image in range(len(annotations))]
    return [[(annotations.boxes[row, 0], annotations.segmentation(row)) for row in own] for own in rows]


@given(st.lists(st.lists(st.integers(0, 9), max_size=4), min_size=1, max_size=5), st.data())
def test_taking_images_and_rows_is_list_selection(lefts, data):
    rows = [[{"bbox": [x, 0, 1, 1], "segmentation": [[x]]} for x in own] for own in lefts]
    with tempfile.TemporaryDirectory() as root:
        content = coco({f"{i}.jpg": own for i, own in enumerate(rows)})
        val = open_dataset(write(Path(root), {"val.json": content})).split("val")
    order = data.draw(st.lists(st.integers(0, len(lefts) - 1)))
    taken = val.take_images(np.array(order, np.int64))
    assert by_image(taken) == by_image(taken.source) == [[(x, [[x]]) for x in lefts[i]] for i in order]
    assert by_image(val.take_rows(val.boxes[:, 0] > 4)) == [
        [(x, [[x]]) for x in own if x > 4] for own in lefts
    ]
