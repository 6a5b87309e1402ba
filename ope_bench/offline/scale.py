"""The normalised score: 0 for a uniformly random policy, and 100 for an expert."""

import json
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datamodules.errors import InputError
from datamodules.files.storage import digest, write_text
from datamodules.policies.candidate import Candidate, Policy
from datamodules.policies.variations import uniform_policy
from datamodules.spaces import Box
from ope_bench.tasks.cache import cached_file
from ope_bench.tasks.policies import target_policies
from ope_bench.tasks.rollouts import ROLLOUT_VERSION, discounted_returns
from ope_bench.tasks.simulators.base import Simulator
from ope_bench.tasks.simulators.choice import make_simulator, simulator_recipe
from ope_bench.tasks.task import Task
from ope_bench.tasks.truth import TRUTH_SEED

REFERENCE_EPISODES = 1000


class ScoreScale(NamedTuple):
    random: float
    expert: float

    def score(self, episode_return: float) -> float:
        return 100 * (episode_return - self.random) / (self.expert - self.random)


D4RL_SCALES = {
    "HalfCheetah": ScoreScale(-280.0, 12135.0),
    "Hopper": ScoreScale(-20.0, 3234.0),
    "Walker2d": ScoreScale(2.0, 4592.0),
}


def score_horizon(task: Task) -> int:
    """Return the most steps of an episode that is scored: the first log's time limit."""
    return next(iter(task.datasets.values())).time_limit


def episode_returns(
    task: Task,
    simulator: Simulator,
    policy: Policy,
    episodes: int,
    seed: int,
    gamma: float | np.ndarray = 1.0,
) -> np.ndarray:
    """Return the episodes' returns. The seed fixes the start states."""
    candidate = Candidate("learned", policy, simulator.action_space)
    rng = np.random.default_rng([TRUTH_SEED, seed])
    return discounted_returns(simulator, candidate, episodes, gamma, score_horizon(task), rng)


def score_scale(task: Task) -> ScoreScale:
    """Return the returns that score 0 and 100: D4RL's, or else a random and the task's best policy's."""
    if published := D4RL_SCALES.get(task.simulator.partition("-")[0]):
        return published
    simulator, targets = make_simulator(task), target_policies(task)

    def mean_return(policy: Policy) -> float:
        episodes = min(REFERENCE_EPISODES, task.truth_episodes)
        return float(episode_returns(task, simulator, policy, episodes, 0).mean())

    def write(path: Path) -> None:
        expert = max(map(mean_return, targets.values()))
        bounds = np.nan_to_num(astuple(simulator.action_space), posinf=1, neginf=-1)  # ±1 where there is none
        random = mean_return(uniform_policy(Box(*bounds.tolist())))
        write_text(path, json.dumps({"random": random, "expert": expert}))

    sizes = [task.truth_episodes, [dataset.time_limit for dataset in task.datasets.values()]]
    recipe = [ROLLOUT_VERSION, simulator_recipe(task), sizes, [each.fingerprint for each in targets.values()]]
    scale = ScoreScale(**json.loads(cached_file(f"scales/{digest(recipe)}.json", write).read_bytes()))
    if scale.expert <= scale.random:  # better policies would get lower scores
        raise InputError(f"Task '{task.name}': none of its policies beats a random one. Add one that does.")
    return scale
