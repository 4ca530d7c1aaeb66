import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# Most tests compare runs to the last bit, which only a CPU repeats. Importing mmdet makes these final.
if not os.environ.get("PEDEXT_TEST_GPU"):
    os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")

import pedestrian_ext.compat  # noqa: F401 (before any test imports mmdet)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["PEDEXT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    # Tests that start with an empty cache of their own need not compile the kernels again.
    os.environ.setdefault("NUMBA_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))


@pytest.fixture(scope="session")
def real_data():
    """Real images and annotation files, which may not be distributed with the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real sample data is absent")
    return folder


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small generated dataset. Tests that change it work on a copy."""
    from pedestrian_ext.data.generated import write_dataset

    return write_dataset(tmp_path_factory.mktemp("scenes"), train=10, val=5, size=(96, 64))


@pytest.fixture(scope="session")
def peer():
    """The folder of the libraries that we compare with."""
    folder = Path(sys.prefix, "peer")
    if not folder.is_dir():
        pytest.skip("Ultralytics and transformers are absent: run `make .venv/peer`")
    return folder
