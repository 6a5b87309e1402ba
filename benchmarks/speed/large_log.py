"""The time and the peak memory of `auto` on hopper's `mixed` log, and on one of a million steps."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks import problems
from benchmarks.speed.clocks import peak_bytes, seconds_of
from lightning_modules import Auto
from ope_bench.fitting.pipeline import Pipeline

TASKS = ("hopper", "hopper@mixed=333334steps")  # for each of its three loggers


def measure(seed: int) -> Iterator[str]:
    for name in TASKS:
        steps = problems.without_truths(name, seed).log.steps  # made here, so that its cost does not count
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            seconds, peak = fresh.submit(cost, name, seed).result()
        yield f"auto on {steps:,} steps: {seconds:.0f} s and {peak / 1e9:.2f} GB"


def cost(name: str, seed: int) -> tuple[float, int]:
    """Return the CPU seconds, and the most bytes that were resident in this process."""
    torch.set_num_threads(1)
    problem = problems.without_truths(name, seed)
    with tempfile.TemporaryDirectory() as scratch:
        seconds = seconds_of(lambda: Pipeline(problem, Path(scratch), "speed").estimates(Auto()))
    return seconds, peak_bytes()
