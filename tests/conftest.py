import os
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPE_BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("OPE_BENCH_DATA", raising=False)
        yield


@pytest.fixture(scope="session")
def real():
    """The folder of files that other people made."""
    folder = os.environ.get("OPE_BENCH_TEST_DATA")
    if not folder:
        pytest.skip("OPE_BENCH_TEST_DATA is not set")
    return Path(folder).resolve()
