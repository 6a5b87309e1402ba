"""Makes a task's target policies: trains one network, and picks policies of given values along the way."""

import re
from pathlib import Path

import numpy as np

from datamodules.batches.seeding import seeded
from datamodules.errors import InputError
from datamodules.files.storage import make_folder
from datamodules.policies.candidate import Candidate
from datamodules.policies.file import save_policy
from datamodules.policies.network import NetworkPolicy
from datamodules.progress import progress
from ope_bench.config.fields import require, require_at_least, require_known
from ope_bench.tasks.pixels.simulator import PixelControl
from ope_bench.tasks.rollouts import discounted_returns
from ope_bench.tasks.simulators.base import Simulator
from ope_bench.tasks.simulators.choice import make_simulator
from ope_bench.tasks.task import Task
from ope_bench.tasks.training.fitted_q import fitted_q_snapshots
from ope_bench.tasks.training.graded import graded_policies
from ope_bench.tasks.training.online import online_snapshots
from ope_bench.tasks.training.path import TrainingPath, without_noise

TRAINERS = {"ppo": online_snapshots, "sac": online_snapshots, "fqi": fitted_q_snapshots}
CHECKPOINT = "training.checkpoint"


def train_policies(task: Task, out: Path) -> dict[str, float]:
    """Write a policy file for each name under the task's `training`, and return their rough values.

    On dm_control they are undiscounted returns, and the training goes on from any checkpoint in `out`.
    """
    plan, simulator = task.training, make_simulator(task)
    try:
        _check(task)
        _prepare(out, {*plan.stochastic, *plan.deterministic, *plan.shares})
        progress.info("%s: training with %s for %d steps", task.name, plan.algorithm, plan.steps)
        with seeded(plan.seed, "training"):
            if isinstance(simulator, PixelControl):
                policies = graded_policies(task, simulator, out / CHECKPOINT)
            else:
                policies = _valued_policies(task, simulator)
    except InputError as error:
        raise InputError(f"Task '{task.name}': {error}") from error
    for name, (policy, _) in policies.items():
        notes = {"task": task.name, "algorithm": plan.algorithm, "seed": plan.seed}
        save_policy(policy, out / f"{name}.safetensors", notes)
    return {name: value for name, (_, value) in policies.items()}


def _valued_policies(task: Task, simulator: Simulator) -> dict[str, tuple[NetworkPolicy, float]]:
    plan = task.training
    if plan.shares or plan.loggers:
        raise InputError(
            "'training.shares' and 'training.loggers' are for dm_control. Use 'training.stochastic'."
        )
    snapshots = TRAINERS[plan.algorithm](task)

    def measure(policy: NetworkPolicy) -> float:
        candidate = Candidate("trained", policy, simulator.action_space)
        rng = np.random.default_rng(plan.seed)
        returns = discounted_returns(simulator, candidate, plan.episodes, task.gamma, task.horizon, rng)
        return float(returns.mean())

    chosen = {}
    noiseless = [without_noise(policy) for policy in snapshots]
    for goals, policies in ((plan.stochastic, snapshots), (plan.deterministic, noiseless)):
        path = TrainingPath(policies, measure)
        for name, goal in goals.items():
            _, value = chosen[name] = path.nearest(goal)
            progress.info("%s: %s has a value of about %.4g, for %.4g wanted", task.name, name, value, goal)
    return chosen


def _check(task: Task) -> None:
    plan = task.training
    if not plan.algorithm:
        raise InputError("It trains no policies. Choose another task, or give it a 'training' section.")
    require_known("training.algorithm", [plan.algorithm], TRAINERS)
    require_at_least(plan, "training.", snapshots=1, steps=plan.snapshots, time_limit=1, episodes=1, seed=0)
    require(min(plan.hidden, default=0) >= 1, "training.hidden", plan.hidden, "widths of 1 or more")
    names = [*plan.stochastic, *plan.deterministic, *plan.shares, *plan.loggers]
    are_file_names = all(re.fullmatch(r"\w[\w.-]*", name) for name in names)
    if not names or len(set(names)) < len(names) or not are_file_names:
        raise InputError(
            f"The policies under 'training' are named {names}. "
            "Give at least one name, each once, in letters, digits, '_', '.' and '-'."
        )


def _prepare(out: Path, names: set[str]) -> None:
    """Make the folder, and refuse one with other policies in it before any training."""
    make_folder(out)
    if others := sorted(path.name for path in out.glob("*.safetensors") if path.stem not in names):
        raise InputError(f"{out} holds {others[0]}, which would count as a target. Choose an empty folder.")
