import os
import pickle
from collections import defaultdict

import numpy as np
import pytest
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from torch import nn

from pedestrian_ext.errors import InputError
from pedestrian_ext.weights.reading import StandIn, read_foreign

both_formats = pytest.mark.parametrize("zipped", [True, False])


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@both_formats
def test_a_stock_mmengine_checkpoint_opens(tmp_path, zipped):
    content = {
        "state_dict": {"weight": torch.arange(6.0).view(2, 3)},
        "meta": {"dataset_meta": ConfigDict(classes=("person", "car")), "best": np.float64(0.5)},
        "message_hub": {"log_scalars": {"loss": HistoryBuffer([1.0, 2.0], [1, 1])}},
        "optimizer": defaultdict(dict, {0: {"step": 3}}),
    }
    torch.save(content, path := tmp_path / "stock.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(pickle.UnpicklingError, match="weights_only"):
        torch.load(path, weights_only=True)
    opened = read_foreign(path)
    assert torch.equal(opened["state_dict"]["weight"], content["state_dict"]["weight"])
    assert opened["meta"]["dataset_meta"]["classes"] == ("person", "car")
    assert opened["meta"]["best"] == 0.5
    assert opened["optimizer"] == {0: {"step": 3}}
    assert isinstance(opened["message_hub"]["log_scalars"]["loss"], StandIn)


def test_a_whole_module_keeps_its_name_and_state_even_if_its_class_is_allowed(tmp_path):
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2))
    torch.save({"model": model}, path := tmp_path / "whole.pt")
    with torch.serialization.safe_globals([nn.Conv2d]):
        allowed = set(torch.serialization.get_safe_globals())
        conv, norm = vars(read_foreign(path)["model"])["_modules"].values()
        assert set(torch.serialization.get_safe_globals()) == allowed
    assert isinstance(conv, StandIn)
    assert (type(conv).__module__, type(conv).__name__) == ("torch.nn.modules.conv", "Conv2d")
    assert torch.equal(conv._parameters["weight"], model[0].weight)
    assert torch.equal(norm._buffers["running_var"], model[1].running_var)


@both_formats
def test_nothing_in_a_file_runs(tmp_path, zipped):
    marker, path = tmp_path / "marker", tmp_path / "marking.pth"
    calls = Calls(np.savetxt, marker, [1]), Calls(exec, f"open({str(marker)!r}, 'w').close()")
    for call in calls:
        torch.save({"x": call, "weight": torch.ones(1)}, path, _use_new_zipfile_serialization=zipped)
        assert read_foreign(path)["weight"] == 1
        assert not marker.exists()
        torch.load(path, weights_only=False)  # The file does what this test says it would.
        marker.unlink()

    torch.save(Calls(os.mkdir, str(marker)), path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match="without running code"):
        read_foreign(path)
    assert not marker.exists()


@both_formats
def test_a_cut_file_is_named(tmp_path, zipped):
    torch.save({"w": torch.ones(999)}, path := tmp_path / "cut.pth", _use_new_zipfile_serialization=zipped)
    whole = path.read_bytes()
    for length in (0, 20, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"cut\.pth is truncated"):
            read_foreign(path)


@pytest.mark.parametrize("seed", range(5))
def test_the_unzipped_format_gives_what_torch_gives(tmp_path, seed):
    rng = torch.Generator().manual_seed(seed)
    content = {"empty": torch.ones(0, 3), "name": "Fußgänger"}
    for dtype in (
        torch.float32,
        torch.float64,
        torch.float16,
        torch.bfloat16,
        torch.int64,
        torch.uint8,
        torch.bool,
    ):
        shape = torch.randint(2, 9, [2], generator=rng).tolist()
        whole = torch.randint(0, 100, shape, generator=rng).to(dtype)
        content[str(dtype)] = [whole, whole.T[1:, ::2], whole[1, 1], nn.Parameter(whole, False)]
    torch.save(content, path := tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    ours, theirs = read_foreign(path), torch.load(path, weights_only=False)
    assert ours.pop("name") == theirs.pop("name")
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0, check_stride=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param(b"M\xe7\x03\x85", b"M\xe8\x03\x85", id="a tensor longer than its storage"),
        pytest.param(b"M\xe7\x03N", b"J\xff\xff\xff\x7fN", id="a storage longer than the file"),
        pytest.param(b"\xe7\x03" + bytes(6), b"\xe6\x03" + bytes(6), id="two lengths of one storage"),
        pytest.param(b"\x80\x02]q\x00", b"\x80\x02].", id="a storage that is never filled"),
    ],
)
def test_an_unzipped_file_must_hold_all_of_its_tensors(tmp_path, old, new):
    torch.save({"w": torch.ones(999)}, path := tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    assert path.read_bytes().count(old) == 1
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match="truncated or damaged"):
        read_foreign(path)


@pytest.mark.parametrize("text", ["<!DOCTYPE html>", "version https://git-lfs.github.com/spec/v1"])
def test_a_page_in_place_of_weights_is_named(tmp_path, text):
    (path := tmp_path / "page.pt").write_text(text)
    with pytest.raises(InputError, match=f"not a PyTorch file: it starts with b'{text[:9]}"):
        read_foreign(path)
