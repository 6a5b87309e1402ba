import gc
import logging
import os
import random
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # before NumPy and torch are imported
gc.set_threshold(20_000, 20, 100)  # as the first test that calls the command would

NEED_SET_UP = {"real", "slurm_cluster"}  # fixtures that skip in a fresh clone


def pytest_itemcollected(item):
    if NEED_SET_UP.intersection(item.fixturenames):
        item.add_marker("needs_set_up")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPE_BENCH_CACHE", str(cache))
        patch.delenv("OPE_BENCH_DATA", raising=False)
        yield cache


@pytest.fixture(autouse=True)
def _same_seeds():
    import numpy as np
    import torch

    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _same_process():
    """Undo what a command, run in this process, does to its environment, its import path and its logging."""
    progress = logging.getLogger("ope_bench")
    with (
        mock.patch.dict(os.environ),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.multiple(progress, handlers=[], propagate=True),
    ):
        yield
    progress.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def _no_fits_left(_private_cache):
    """Tests share generated logs and true values, but each does its own training."""
    shutil.rmtree(_private_cache / "fits", ignore_errors=True)
    if work := sys.modules.get("ope_bench.runner.work"):
        work._latest.clear()


@pytest.fixture(autouse=True)
def _no_modules_left(tmp_path_factory):
    """Forget the modules that a test wrote and imported by name, as another may write its own namesake."""
    before = set(sys.modules)
    yield
    for name in sys.modules.keys() - before:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
        is_named_by_its_path = name.startswith("_user_")
        if Path(file).is_relative_to(tmp_path_factory.getbasetemp()) and not is_named_by_its_path:
            del sys.modules[name]


@pytest.fixture
def on_cpu(monkeypatch):
    """Only there do numbers repeat to the bit. A GPU also draws other random numbers."""
    import torch

    if torch.cuda.is_available():
        torch.cuda.init()  # the driver reads the variable once, and later tests would find no GPU
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture(scope="session")
def real():
    """The folder of files that other people made."""
    folder = os.environ.get("OPE_BENCH_TEST_DATA")
    if not folder:
        pytest.skip("OPE_BENCH_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def onnxruntime():
    return pytest.importorskip("onnxruntime", reason="it has no wheels for Python 3.15")


def draw_a_frame():
    """Raise InputError unless dm_control and a renderer work here."""
    import numpy as np

    from ope_bench.tasks.pixels.simulator import PixelControl

    PixelControl("cartpole_swingup", 16, pixel_policies=True).reset(1, np.random.default_rng(0))


@pytest.fixture(scope="session")
def pixels():
    """Skip a test of dm_control's tasks where they cannot run."""
    from datamodules.errors import InputError

    try:
        draw_a_frame()
    except InputError as error:
        pytest.skip(str(error))
