"""Our FQE beside d3rlpy's: the time to an error of 5% for four policies on lqg, and the time of a step."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks import problems
from benchmarks.speed.clocks import ONE_THREAD, command
from benchmarks.speed.loops import lightning_seconds
from datamodules.policies.file import save_policy
from datamodules.problem import Problem
from datamodules.writer import save_log
from lightning_modules import ClassicFQE
from ope_bench.scores import normalised_rmse

POLICIES = ("poor", "fair", "good", "best_steady")
GOAL = 0.05
MOST_STEPS = 40_000
ENVIRONMENT = Path(__file__).parents[2] / ".venv-d3rlpy"

SHORTENED = "settings.fqe.steps=600"
DEFAULTS = {"check_every": 200}
TUNED = {  # the best of seven tries on seed 100
    "check_every": 50,
    "encoder": {"hidden_units": [64, 64], "activation": "gelu"},
    "learning_rate": 2e-3,
    "target_update_interval": 3,
    "reward_multiplier": 0.1,
}
EQUAL_SIZE = {"check_every": 100, "batch_size": 256}


class Check(NamedTuple):
    steps: int
    seconds: float
    error: float


def measure(seed: int) -> Iterator[str]:
    known = four_policies(seed)
    seconds, error = our_command(known, seed, SHORTENED)
    yield f"ope-bench evaluate --estimator fqe {SHORTENED}: {seconds:.1f} s, to an error of {error:.1%}"
    seconds, error = our_command(known, seed)
    yield f"ope-bench evaluate --estimator fqe: {seconds:.1f} s, to an error of {error:.1%}"
    for name, settings in (("with its defaults", DEFAULTS), ("tuned", TUNED)):
        last = first_within_goal(known, seed, settings)
        yield (
            f"d3rlpy {name}: {last.seconds:.1f} s and {last.steps:,} steps, to an error of {last.error:.1%}; "
            f"{last.seconds / seconds:.1f} times our time"
        )
    first, *_, last = islice(d3rlpy_checks(known, seed, EQUAL_SIZE), 4)
    theirs = (last.seconds - first.seconds) / (last.steps - first.steps) / len(POLICIES)
    problem = Problem(known.log, known.policies, known.gamma)
    ours = lightning_seconds(ClassicFQE(), problem, 300) / len(POLICIES)
    yield (
        f"A step at 256-256 and a batch of 256, for each of the four: ours {ours * 1000:.2f} ms, "
        f"d3rlpy {theirs * 1000:.2f} ms; {theirs / ours:.1f} times ours"
    )


def four_policies(seed: int) -> problems.Known:
    known = problems.task("lqg", seed)
    truths = dict(zip(known.policies, known.truths, strict=True))
    return known._replace(
        policies={name: known.policies[name] for name in POLICIES}, truths=[truths[name] for name in POLICIES]
    )


def our_command(known: problems.Known, seed: int, *overrides: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        log, policies = Path(scratch, "log.hdf5"), Path(scratch, "policies")
        save_log(known.log, log)
        arguments = ["--estimator", "fqe", "--gamma", known.gamma, "--seed", seed, "--json"]
        for name, policy in known.policies.items():
            save_policy(policy, path := policies / f"{name}.safetensors")
            arguments += ["--policy", f"{name}={path}"]
        seconds, printed = command("evaluate", log, *arguments, *overrides)
    return seconds, normalised_rmse([row["value"] for row in json.loads(printed)["estimates"]], known.truths)


def first_within_goal(known: problems.Known, seed: int, settings: dict[str, Any]) -> Check:
    """d3rlpy is stopped by the true values, which no user could do."""
    checks = d3rlpy_checks(known, seed, settings)
    return next(check for check in checks if check.error <= GOAL or check.steps >= MOST_STEPS)


def d3rlpy_checks(known: problems.Known, seed: int, settings: dict[str, Any]) -> Iterator[Check]:
    script = Path(__file__).with_name("d3rlpy_fqe.py")
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(problem := Path(scratch, "problem.npz"), seed=seed, **_arrays(known))
        line = [d3rlpy_python(), "-P", script, problem, json.dumps(settings)]
        with (
            (errors := Path(scratch, "errors.txt")).open("w") as stderr,
            subprocess.Popen(line, env=ONE_THREAD, stdout=subprocess.PIPE, stderr=stderr) as process,
        ):
            try:
                for check in map(json.loads, process.stdout or ()):
                    yield Check(
                        check["steps"], check["seconds"], normalised_rmse(check["values"], known.truths)
                    )
            finally:
                process.kill()
        raise RuntimeError(errors.read_text()[-2000:])


def _arrays(known: problems.Known) -> dict[str, Any]:
    """The log by episode, and each policy as a ~ N(gain·s, std²)."""
    log, size = known.log, known.log.observations.shape[1]
    outputs = [policy(torch.eye(size)) for policy in known.policies.values()]
    pairs = [(out, 0 * out) if isinstance(out, torch.Tensor) else (out.mean, out.stddev) for out in outputs]
    return {
        "gamma": known.gamma,
        "observations": log.observations.reshape(log.episodes, -1, size),
        "actions": log.actions.reshape(log.episodes, -1, log.actions.shape[1]),
        "rewards": log.rewards.reshape(log.episodes, -1, 1).astype(np.float32),
        "gains": torch.stack([means.T for means, _ in pairs]).numpy(),
        "stds": torch.stack([stds[0] for _, stds in pairs]).numpy(),
    }


def d3rlpy_python() -> Path:
    """d3rlpy pins another Gymnasium. Its environment gets the torch that ours has."""
    python, ready = ENVIRONMENT / "bin" / "python", ENVIRONMENT / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        for package in (f"torch=={version('torch').partition('+')[0]}", "d3rlpy==2.8.1"):
            subprocess.run([python, "-m", "pip", "install", "--quiet", package], check=True)
        ready.touch()
    return python
