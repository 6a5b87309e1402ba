import pytest

from ope_bench.cli.main import main
from ope_bench.fitting import checkpoints
from ope_bench.runner import run, work
from ope_bench.runner.workers import attempt
from tests.test_ope_bench.scale.tiny import Bench


@pytest.fixture
def always_saving(monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints, "STEPS_BETWEEN_LOOKS", 1)


@pytest.fixture
def bench(tmp_path, monkeypatch, on_cpu):
    monkeypatch.setenv("TRACE", str(tmp_path))
    return Bench(tmp_path)


@pytest.fixture
def run_here(bench):
    """`ope-bench run` with this process as its worker, which saves seconds of start-up."""

    def run_here(out, *keys):
        work._latest.clear()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(run, "run_locally", lambda cells, *_: ((cell, attempt(cell)) for cell in cells))
            return main(bench.command(out, *keys))

    return run_here


@pytest.fixture
def unbroken(bench, run_here):
    assert run_here("unbroken") == 0
    bench.take_steps()
    return bench.estimates("unbroken")
