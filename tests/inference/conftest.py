import pytest
from detectors import write_lively

from pedestrian_ext import Detector
from pedestrian_ext.inference.export import export


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return write_lively(tmp_path_factory.mktemp("run") / "best.pth", val={"coco/threshold": 0.002})


@pytest.fixture(scope="session")
def detector(checkpoint):
    return Detector(checkpoint, device="cpu")


@pytest.fixture(scope="session")
def onnx_file(checkpoint, tmp_path_factory):
    return export(checkpoint, tmp_path_factory.mktemp("export") / "model.onnx")
