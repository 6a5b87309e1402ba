"""An update of offline RL's SAC beside one of d3rlpy's, at the same sizes on hopper's log."""

import subprocess
import tempfile
from collections.abc import Iterator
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
PLAIN = {"optimiser": "adam", "layer_norm": False, "cloning": 0.0, "rollout_every": 10**6}  # as d3rlpy's is


def measure(seed: int) -> Iterator[str]:
    problem = problems.without_truths("hopper", seed)

    def ours(**settings: object) -> float:
        method = make("rp", {"model_steps": 20, **settings}, PenalisedSAC, "offline")
        return 1000 * lightning_seconds(method, problem, UPDATES)

    recipe = make("rp", {}, PenalisedSAC, "offline")
    for width in (recipe.widths[0], 256):
        theirs = 1000 * d3rlpy_seconds(problem.log, width, recipe.batch_size)
        plain, whole = ours(widths=[width, width], **PLAIN), ours(widths=[width, width])
        yield (
            f"An update at {width}-{width} and a batch of {recipe.batch_size}: d3rlpy {theirs:.1f} ms; "
            f"ours {plain:.1f} ms as plain SAC, and {whole:.1f} ms as `rp` with its rollouts"
        )


def d3rlpy_seconds(log: Log, width: int, batch_size: int) -> float:
    ends = np.isin(np.arange(log.steps), log.last_steps)
    steps = {"observations": log.observations[log.rows], "actions": log.actions, "rewards": log.rewards}
    script = Path(__file__).with_name("d3rlpy_sac.py")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "log.npz")
        np.savez(path, terminals=log.step_terminated, timeouts=ends & ~log.step_terminated, **steps)
        line = [d3rlpy_python(), "-P", script, path, *map(str, (width, batch_size, UPDATES))]
        return float(subprocess.run(line, env=ONE_THREAD, capture_output=True, check=True).stdout)
