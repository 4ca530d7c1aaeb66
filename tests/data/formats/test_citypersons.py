import numpy as np
import pytest
from data.builders import rows_of, write
from scipy.io import savemat

from pedestrian_ext.data import open_dataset
from pedestrian_ext.errors import InputError


@pytest.fixture
def root(tmp_path):
    boxes = [[1, 10, 20, 300, 400, 0, 10, 20, 300, 200], [2, 1, 1, 5, 5, 0, 1, 1, 5, 5]]
    cells = np.empty((1, 2), object)
    cells[0, 0] = {"cityname": "ulm", "im_name": "ulm_1_leftImg8bit.png", "bbs": np.array(boxes, np.uint16)}
    cells[0, 1] = {"cityname": "ulm", "im_name": "ulm_2_leftImg8bit.png", "bbs": np.zeros((0, 0))}
    savemat(tmp_path / "anno_val.mat", {"anno_val_aligned": cells})
    return tmp_path


def test_boxes_visibility_and_official_ids(root):
    opened = open_dataset(write(root, {"leftImg8bit/test/bonn/bonn_1_leftImg8bit.png": (8, 4)}))
    val = opened.split("val")
    assert rows_of(val) == [("person", [10, 20, 310, 420], False), (None, [1, 1, 6, 6], True)]
    assert val.visibility[0] == 0.5  # The full box's area does not fit in 16 bits.
    assert (val.image_ids.tolist(), val.category_ids, val.sizes[0].tolist()) == ([1, 2], (1,), [2048, 1024])
    assert (opened.protocol, opened.split_names, opened.test_split_name) == (
        "citypersons",
        ("val", "test"),
        "val",
    )


@pytest.mark.parametrize("length", [0, 100, 300])
def test_truncated_file(root, length):
    write(root, {"anno_val.mat": (root / "anno_val.mat").read_bytes()[:length]})
    with pytest.raises(InputError, match=r"anno_val\.mat is not a CityPersons"):
        open_dataset(root).split("val")
