import os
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
    with pytest.raises(Exception, match="Weights only load failed"):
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
    for length in (0, 20, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"cut\.pth is truncated"):
            read_foreign(path)


@pytest.mark.parametrize("text", ["<!DOCTYPE html>", "version https://git-lfs.github.com/spec/v1"])
def test_a_page_in_place_of_weights_is_named(tmp_path, text):
    (path := tmp_path / "page.pt").write_text(text)
    with pytest.raises(InputError, match=f"not a PyTorch file: it starts with b'{text[:9]}"):
        read_foreign(path)
