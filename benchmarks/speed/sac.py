"""An update of offline RL's SAC beside one of d3rlpy's, at the same sizes on hopper's log."""

import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from benchmarks import problems
from benchmarks.speed.against_d3rlpy import d3rlpy_python
from benchmarks.speed.clocks import ONE_THREAD
from benchmarks.speed.loops import lightning_seconds
from datamodules.log import Log
from lightning_modules.offline.sac import PenalisedSAC
from ope_bench.fitting.methods import make

UPDATES = 500
ROUNDS = 7  # the libraries take turns, so that both meet the same machine
ONE_ROUND = {"rollout_every": 10**6}  # of rollouts, before the clock starts
PLAIN = ONE_ROUND | {"optimiser": "adam", "layer_norm": False, "shared_pass": False, "cloning": 0.0}


def measure(seed: int) -> Iterator[str]:
    problem, recipe = problems.without_truths("hopper", seed), make("rp", {}, PenalisedSAC, "offline")

    def race(width: int, settings: Mapping[str, object]) -> tuple[float, float]:
        method = make(
            "rp", {"model_steps": 20, "widths": [width, width], **settings}, PenalisedSAC, "offline"
        )
        theirs = d3rlpy_seconds(problem.log, width, method.batch_size, method.layer_norm)
        return lightning_seconds(method, problem, UPDATES), theirs

    for name, width, settings in (
        ("`rp`", recipe.widths[0], ONE_ROUND),
        ("plain SAC", recipe.widths[0], PLAIN),
        ("plain SAC", 256, PLAIN),
    ):
        ours, theirs = 1000 * np.median([race(width, settings) for _ in range(ROUNDS)], axis=0)
        yield (
            f"An update of {name} at {width}-{width} and a batch of {recipe.batch_size}: {ours:.1f} ms, "
            f"against {theirs:.1f} ms for d3rlpy's SAC with the same networks"
        )


def d3rlpy_seconds(log: Log, width: int, batch_size: int, layer_norm: bool) -> float:
    ends = np.isin(np.arange(log.steps), log.last_steps)
    steps = {"observations": log.observations[log.rows], "actions": log.actions, "rewards": log.rewards}
    script = Path(__file__).with_name("d3rlpy_sac.py")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "log.npz")
        np.savez(path, terminals=log.step_terminated, timeouts=ends & ~log.step_terminated, **steps)
        line = [d3rlpy_python(), "-P", script, path, *map(str, (width, batch_size, UPDATES, int(layer_norm)))]
        return float(subprocess.run(line, env=ONE_THREAD, capture_output=True, check=True).stdout)
