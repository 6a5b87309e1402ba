from dataclasses import replace

import pytest

from ope_bench.tasks.task import Dataset, load_task


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPE_BENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def small_cartpole():
    datasets = {"small": Dataset(["paper"], epsilon=0.2, episodes=5, time_limit=20)}
    return replace(load_task("cartpole"), gamma=0.5, horizon=10, truth_episodes=4, datasets=datasets)
