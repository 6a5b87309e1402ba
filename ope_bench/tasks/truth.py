"""True values: exact where the simulator is solved, and otherwise from cached rollouts.

Given a `dataset`, each function also values the targets that it adds to the task's.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from datamodules.errors import InputError
from datamodules.files.storage import digest, write_text
from datamodules.policies.candidate import Candidate
from datamodules.policies.network import NetworkPolicy
from datamodules.progress import progress
from datamodules.state.image_history import LastSteps
from ope_bench.tasks.cache import cached_file
from ope_bench.tasks.pixels.episodes import write_npz
from ope_bench.tasks.pixels.simulator import PixelControl
from ope_bench.tasks.policies import target_policies
from ope_bench.tasks.rollouts import (
    ROLLOUT_VERSION,
    discounted_returns,
    first_memories,
    roll_out,
    with_memory,
)
from ope_bench.tasks.simulators.base import Simulator, SolvedSimulator
from ope_bench.tasks.simulators.choice import make_simulator, simulator_recipe
from ope_bench.tasks.task import Task
from ope_bench.tasks.written_policies import WrittenPolicy

TRUTH_SEED = 2**40  # far from any seed of a log
START_SEEDS = TRUTH_SEED + 1 + np.arange(100)
LATER_TIMES = (100, 200, 300, 400, 500)
LATER_EPISODES = 8  # and half as many where each step must be drawn


@dataclass(frozen=True)
class TrueValue:
    value: float
    standard_error: float  # 0 if the value is exact


@dataclass(frozen=True)
class StartValues:
    """Start states that come from no log, and each target's true value from each of them."""

    observations: np.ndarray
    values: dict[str, np.ndarray]
    standard_errors: dict[str, np.ndarray]  # 0 where a value is exact
    policy_observations: np.ndarray | None = None  # if the policies read a second stream


@dataclass(frozen=True)
class LaterValues:
    """States from later in one target's own episodes, and its true value from each of them."""

    observations: np.ndarray
    policy_observations: np.ndarray | None  # if the policies read a second stream
    times: np.ndarray  # the steps before each
    values: np.ndarray
    standard_errors: np.ndarray
    last_steps: LastSteps | None = None  # that led to each, if they were asked for


def true_values(task: Task, dataset: str | None = None) -> dict[str, TrueValue]:
    """Return each target's true value: its expected discounted return over the task's horizon."""
    simulator, targets = _simulator_and_targets(task, dataset)
    return {policy.name: _true_value(task, simulator, policy) for policy in targets}


def start_values(task: Task, dataset: str | None = None) -> StartValues:
    """Return each target's true value from each of 100 fixed start states."""
    simulator, targets = _simulator_and_targets(task, dataset)
    observations = simulator.reset_to(START_SEEDS, np.random.default_rng(TRUTH_SEED))
    shown, states = observations, None
    if isinstance(simulator, PixelControl):
        shown, states = _streams(simulator, simulator.histories)
    values, errors = {}, {}
    for policy in targets:
        values[policy.name], errors[policy.name] = _start_values(task, simulator, policy, observations)
    return StartValues(shown, values, errors, states)


def later_values(task: Task, dataset: str | None = None, depth: int = 0) -> dict[str, LaterValues]:
    """Return each target's true values from states that it reaches itself, on a task from pixels.

    Each state comes with the last `depth` steps that led to it.
    """
    simulator, targets = _simulator_and_targets(task, dataset)
    if not isinstance(simulator, PixelControl):
        raise InputError(
            f"Task '{task.name}' has no values beyond its start states. Choose one of dm_control's."
        )
    return {policy.name: _later_values(task, simulator, policy, depth) for policy in targets}


def _simulator_and_targets(task: Task, dataset: str | None) -> tuple[Simulator, list[Candidate]]:
    """Return what true values are computed from, and warn if the horizon cuts them short."""
    if task.gamma < 1 and not task.finite_horizon and (tail := task.gamma**task.horizon) > 0.01:
        message = "%s: a horizon of %d leaves out %.0f%% of the discount; raise it, or set finite_horizon"
        progress.warning(message, task.name, task.horizon, 100 * tail)
    simulator, targets = make_simulator(task), target_policies(task, dataset)
    return simulator, [Candidate(name, policy, simulator.action_space) for name, policy in targets.items()]


def _later_values(task: Task, simulator: PixelControl, policy: Candidate, depth: int) -> LaterValues:
    episodes, repeats = LATER_EPISODES // (2 if simulator.pixel_policies else 1), task.start_episodes

    def write(path: Path) -> None:
        progress.info("%s: rolling out %s from later in its episodes", task.name, policy.name)
        rng = np.random.default_rng([TRUTH_SEED, 1])
        rollout = roll_out(simulator, policy, episodes, LATER_TIMES[-1], rng)
        columns = zip(*((simulator.histories, each.actions, each.rewards) for each in rollout), strict=True)
        times = np.add.outer(LATER_TIMES, np.arange(-depth - 1, 0))
        reached, actions, rewards = (np.concatenate(np.stack(each)[times].swapaxes(1, 2)) for each in columns)
        seeds, onward = np.arange(len(reached)).repeat(repeats), simulator.starting_from(reached[:, -1])
        returns = discounted_returns(onward, policy, len(seeds), task.gamma, task.horizon, rng, seeds)
        last_steps = {"earlier": reached[:, :-1], "actions": actions[:, 1:], "rewards": rewards[:, 1:]}
        write_npz(path, {"histories": reached[:, -1], "returns": returns.reshape(-1, repeats), **last_steps})

    recipe = [_recipe(task, policy, repeats), episodes, LATER_TIMES, *([depth] if depth else [])]
    with np.load(cached_file(f"later/{digest(recipe)}.npz", write)) as stored:
        streams, returns = _streams(simulator, stored["histories"]), stored["returns"]
        last_steps = None
        if depth:
            images = np.stack([simulator.images(each) for each in stored["earlier"]])
            last_steps = LastSteps(images, stored["actions"], stored["rewards"])
    errors = returns.std(axis=1) / math.sqrt(repeats - 1)
    return LaterValues(*streams, np.repeat(LATER_TIMES, episodes), returns.mean(axis=1), errors, last_steps)


def _streams(simulator: PixelControl, histories: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the images that estimators see, and the states that policies read if they read no images."""
    states = None if simulator.pixel_policies else simulator.physics.observe(histories[:, -1])
    return simulator.images(histories), states


def _true_value(task: Task, simulator: Simulator, policy: Candidate) -> TrueValue:
    if isinstance(simulator, SolvedSimulator) and not policy.has_memory:
        exact = simulator.value(cast(NetworkPolicy, policy.policy), task.gamma, task.horizon)
        if exact is not None:
            return TrueValue(exact, 0.0)
    return TrueValue(*_rolled_out(task, simulator, policy, task.truth_episodes))


def _start_values(
    task: Task, simulator: Simulator, policy: Candidate, observations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(simulator, SolvedSimulator) and not policy.has_memory:
        network = cast(NetworkPolicy, policy.policy)
        exact = simulator.values_at(observations, network, task.gamma, task.horizon)
        if exact is not None:
            return exact, np.zeros(len(exact))
    at_start = with_memory(policy, first_memories(policy, observations))
    is_certain = simulator.is_deterministic and at_start.is_deterministic(torch.from_numpy(observations))
    episodes = 1 if is_certain else task.start_episodes
    values, errors = _rolled_out(task, simulator, policy, episodes, from_each_start=True)
    return np.array(values), np.array(errors)


def _rolled_out(
    task: Task, simulator: Simulator, policy: Candidate, episodes: int, from_each_start: bool = False
) -> tuple[Any, Any]:
    """Return the mean return and its standard error: numbers, or lists with an entry for each start state."""

    def write(path: Path) -> None:
        seeds = START_SEEDS.repeat(episodes) if from_each_start else None
        count, rng = episodes if seeds is None else len(seeds), np.random.default_rng(TRUTH_SEED)
        progress.info("%s: rolling out %d episodes for the true value of %s", task.name, count, policy.name)
        returns = discounted_returns(simulator, policy, count, task.gamma, task.horizon, rng, seeds)
        returns = returns.reshape(-1, episodes) if from_each_start else returns
        error = returns.std(axis=-1) / math.sqrt(max(episodes - 1, 1))
        content = {"value": returns.mean(axis=-1).tolist(), "standard_error": error.tolist()}
        write_text(path, json.dumps(content))

    name = f"{'starts' if from_each_start else 'truth'}/{digest(_recipe(task, policy, episodes))}.json"
    stored = json.loads(cached_file(name, write).read_bytes())
    return stored["value"], stored["standard_error"]


def _recipe(task: Task, policy: Candidate, episodes: int) -> list:
    fingerprint = cast(NetworkPolicy, policy.policy).fingerprint
    if isinstance(policy.policy, WrittenPolicy):  # two in one file may act alike in a few short episodes
        fingerprint += policy.name
    settings = [episodes, task.gamma, task.horizon]
    return [ROLLOUT_VERSION, TRUTH_SEED, simulator_recipe(task), fingerprint, settings]
