"""Whole estimates by the wall clock, on the GPU if there is one. scripts/gpu runs this with and without."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import problems
from benchmarks.dot import dot
from datamodules.problem import Problem
from lightning_modules import Estimator
from ope_bench import scores
from ope_bench.fitting.methods import make
from ope_bench.fitting.pipeline import Pipeline
from ope_bench.runner.work import hardware

DRQV2 = {"encoder": "drqv2", "size": 50, "batch_size": 256}


def measure(seed: int) -> Iterator[str]:
    yield hardware()
    lqg, images = problems.task("lqg", seed), dot(seed)
    for name, known, estimator, settings in (
        ("lqg, to warm up", lqg, "fqe", {"steps": 10}),
        ("lqg", lqg, "auto", {}),
        ("lqg", lqg, "fqe", {}),
        ("lqg", lqg, "bestdice", {}),
        ("dot", images, "bcrl", {}),
        ("dot", images, "fqe", {"steps": 200, "images": DRQV2}),
    ):
        seconds, error = seconds_and_error(known, estimator, settings, seed)
        yield f"{estimator} {settings} on {name}: {seconds:.1f} s, with an RMSE of {error:.1%} of the spread"


def seconds_and_error(
    known: problems.Known, estimator: str, settings: dict[str, Any], seed: int
) -> tuple[float, float]:
    problem, began = Problem(known.log, known.policies, known.gamma, seed=seed), time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        estimates, _ = Pipeline(problem, Path(scratch), "speed").estimates(
            make(estimator, settings, Estimator)
        )
    values = [float("nan") if each.value is None else each.value for each in estimates]
    return time.perf_counter() - began, scores.normalised_rmse(values, known.truths)
