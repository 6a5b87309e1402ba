"""Prints what the test of the state adds on each log, and what it costs.

python -m benchmarks.state exact classic dope hidden
python -m benchmarks.state --scaling hopper late_actuator
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context

import numpy as np
import torch

from benchmarks.speed.clocks import peak_bytes
from datamodules.problem import Problem
from ope_bench import find_history
from ope_bench.runner.suite import load_suite
from ope_bench.tasks.logs import task_log
from ope_bench.tasks.task import load_task


def print_additions(suite_name: str) -> None:
    suite = load_suite(suite_name)
    for task in map(load_task, suite.tasks):
        for dataset, seed in product(suite.datasets or list(task.datasets)[:1], suite.seeds):
            log, began = task_log(task, dataset, seed), time.process_time()
            findings = find_history(log, seed).findings
            seconds = time.process_time() - began
            print(f"{task.name}/{dataset}, seed {seed}: {seconds:.1f} s.", *findings, flush=True)


def cost_at(name: str, steps: int) -> str:
    """Find and build the state on a task's log, with its episodes repeated up to about this many steps."""
    torch.set_num_threads(1)
    task = load_task(name)
    log = task_log(task, next(iter(task.datasets)), 0)
    log, _ = log.select_episodes(np.arange(log.episodes * steps // log.steps) % log.episodes)
    began, before = time.process_time(), peak_bytes()
    Problem(log, history=find_history(log))
    seconds, added = time.process_time() - began, (peak_bytes() - before) / 2**20
    return f"{name}, {log.steps:,} steps: {seconds:.1f} s, and {added:.0f} MB more at the peak"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*")
    parser.add_argument("--scaling", nargs="*", default=[], metavar="TASK")
    args = parser.parse_args()
    torch.set_num_threads(1)
    for suite in args.suites:
        print_additions(suite)
    for name, steps in product(args.scaling, (100_000, 1_000_000)):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            print(fresh.submit(cost_at, name, steps).result(), flush=True)


if __name__ == "__main__":
    main()
