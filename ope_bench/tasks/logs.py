"""A task's logs: generated and cached, or read from where others published them."""

import math
from pathlib import Path

import numpy as np
import torch

from datamodules.files.storage import digest, file_sha256
from datamodules.log import Log
from datamodules.policies.candidate import Candidate
from datamodules.policies.network import NetworkPolicy
from datamodules.progress import progress
from datamodules.readers import load_log
from datamodules.spaces import ActionSpace, Box
from datamodules.writer import save_log
from ope_bench.config.fields import require
from ope_bench.fitting.first_release import counted_fields
from ope_bench.tasks.cache import cached_file
from ope_bench.tasks.pixels.episodes import EPISODE_VERSION, pixel_log
from ope_bench.tasks.pixels.simulator import PixelControl
from ope_bench.tasks.policies import logging_policies, target_policies
from ope_bench.tasks.rollouts import ROLLOUT_VERSION, Steps, roll_out, with_memory
from ope_bench.tasks.simulators.base import Simulator
from ope_bench.tasks.simulators.choice import make_simulator, simulator_recipe
from ope_bench.tasks.task import Dataset, Task

GENERATOR_VERSION = 1  # raise it when the same recipe gives another log


def task_log(task: Task, dataset: str, seed: int) -> Log:
    """Return one of a task's logs. The seed redraws a generated log, and has no effect on a stored one."""
    if source := task.dataset(dataset).source:
        return load_log(source)
    if isinstance(simulator := make_simulator(task), PixelControl):
        return pixel_log(task, simulator, dataset, seed)
    name = f"logs/{log_recipe(task, dataset, seed)}.hdf5"
    return load_log(cached_file(name, lambda path: save_log(_generate(task, dataset, seed), path)))


def log_recipe(task: Task, dataset: str, seed: int) -> str:
    """Return a hash of all that must agree before results on this log can be compared."""
    require(seed >= 0, "seed", seed, "0 or more")
    wanted = task.dataset(dataset)
    if wanted.source:
        path = Path(wanted.source).expanduser()
        origin: object = file_sha256(path) if path.is_file() else wanted.source
    else:
        loggers = [policy.fingerprint for policy in logging_policies(task, dataset)]
        settings = {key: value for key, value in counted_fields(wanted).items() if key != "targets"}
        origin = [GENERATOR_VERSION, ROLLOUT_VERSION, settings, loggers, int(seed)]
        if isinstance(simulator := make_simulator(task), PixelControl):
            origin = [origin, EPISODE_VERSION, simulator.image_recipe]
    targets = {name: policy.fingerprint for name, policy in target_policies(task, dataset).items()}
    horizon = [task.horizon, "finite"] if task.finite_horizon else task.horizon
    return digest([origin, simulator_recipe(task), targets, task.gamma, horizon])


def _generate(task: Task, dataset: str, seed: int) -> Log:
    progress.info("%s: generating the log '%s' with seed %d", task.name, dataset, seed)
    wanted, simulator, policies = task.dataset(dataset), make_simulator(task), logging_policies(task, dataset)
    space, size = simulator.action_space, wanted.steps or wanted.episodes
    parts, log_probs = [], []
    for index, (name, policy) in enumerate(zip(wanted.loggers, policies, strict=True)):
        candidate = Candidate(name, policy, space)
        share = len(range(index, size, len(policies)))
        part = _collect(simulator, candidate, wanted, share, np.random.default_rng([seed, index]))
        parts.append(part._replace(memories=part.memories[:, :0]))  # their sizes differ between loggers
        if _has_probabilities(policy, space):
            log_probs.append(_log_probs(candidate, part))
    steps = _joined(parts)
    lengths = np.bincount(steps.episodes)
    return Log.from_steps(
        steps.observations,
        steps.actions,
        steps.rewards,
        lengths,
        steps.terminated[lengths.cumsum() - 1],
        next_observations=steps.next_observations,
        action_space=space,
        log_probs=np.concatenate(log_probs) if len(log_probs) == len(parts) else None,
        observation_names=simulator.observation_names,
    )


def _collect(
    simulator: Simulator, policy: Candidate, dataset: Dataset, size: int, rng: np.random.Generator
) -> Steps:
    """Collect `size` steps or episodes, in the order that episodes began, so as not to favour short ones."""
    batches, steps, episodes = [], 0, 0
    while (missing := size - (steps if dataset.steps else episodes)) > 0:
        if dataset.steps:
            missing = math.ceil(missing / (steps / episodes if episodes else dataset.time_limit))
        count = min(missing, simulator.max_episodes)
        times = roll_out(simulator, policy, count, dataset.time_limit, rng)
        batch = Steps(*map(np.concatenate, zip(*times, strict=True)))
        order = batch.episodes.argsort(kind="stable")
        batches.append(Steps(*(column[order] for column in batch)))
        steps, episodes = steps + len(order), episodes + count
    return Steps(*(column[: size if dataset.steps else None] for column in _joined(batches)))


def _joined(parts: list[Steps]) -> Steps:
    """Concatenate the parts, and number their episodes in one sequence."""
    firsts = np.cumsum([0, *(part.episodes[-1] + 1 for part in parts[:-1])])
    parts = [part._replace(episodes=part.episodes + first) for part, first in zip(parts, firsts, strict=True)]
    return Steps(*map(np.concatenate, zip(*parts, strict=True)))


def _has_probabilities(policy: NetworkPolicy, space: ActionSpace) -> bool:
    """Return whether its actions have a density. Fixed actions and clipped Gaussians have none."""
    bounded = isinstance(space, Box) and np.isfinite([space.low, space.high]).any()
    return policy.head != "deterministic" and not (policy.head == "gaussian" and bounded)


def _log_probs(policy: Candidate, steps: Steps) -> np.ndarray:
    def of_rows(rows: slice) -> torch.Tensor:
        observations, actions = (torch.from_numpy(each[rows]) for each in (steps.observations, steps.actions))
        return with_memory(policy, steps.memories[rows]).log_prob(observations, actions)

    chunks = [slice(first, first + 10_000) for first in range(0, len(steps.actions), 10_000)]
    with torch.random.fork_rng(devices=[]):  # scoring draws a sample, to learn the actions' shape
        return torch.cat([of_rows(chunk) for chunk in chunks]).numpy()
