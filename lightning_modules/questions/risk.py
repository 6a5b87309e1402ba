"""The spread of each policy's returns, from rollouts in which rewards and endings are drawn too."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp, softmax
from torch import Tensor

from datamodules.batches.seeding import seeded
from datamodules.problem import Problem
from lightning_modules.auto.estimator import Auto
from lightning_modules.estimator import Estimator
from lightning_modules.estimators.model import Model, ModelBased
from lightning_modules.questions.outcomes import Rewarded
from lightning_modules.world_models.remembering import with_memory
from lightning_modules.world_models.returns import DiscountedReturns, default_rollouts
from lightning_modules.world_models.reward_draws import LEVELS, RewardDraws, levels_of
from lightning_modules.world_models.rollouts import State, Transition, WorldModel, roll_out
from lightning_modules.world_models.table import TabularModel

MIN_ROLLOUTS, MAX_ROLLOUTS, TABLE_ROLLOUTS = 1024, 3072, 4096
GROUP_ROLLOUTS = 256  # the fewest for a group
FEW_DRAWS = 100  # effective ones: with fewer, a chance has a standard error above 0.05
K_MEANS_ROUNDS = 10
MAX_TILT = 2  # standard deviations by which the weights may move a normal spread's mean
ROUNDING = 1e-6  # a return that equals the threshold must not fall under it in float32


class Spread(NamedTuple):
    """Draws of an episode's return."""

    returns: np.ndarray
    weights: np.ndarray  # they sum to 1

    @classmethod
    def of(cls, returns: np.ndarray, mean: float | None = None) -> "Spread":
        """Weigh the draws as evenly as gives this mean. A shift would make up returns that cannot occur."""
        if mean is None or not returns.std():
            return cls(returns, np.full(len(returns), 1 / len(returns)))
        gaps = (returns - mean) / returns.std()
        tilt = minimize_scalar(lambda each: logsumexp(each * gaps), bounds=(-MAX_TILT, MAX_TILT)).x
        return cls(returns, softmax(tilt * gaps))

    @property
    def is_rough(self) -> bool:
        return 1 / np.square(self.weights).sum() < FEW_DRAWS

    def chance_below(self, threshold: float) -> float:
        slack = ROUNDING * min(abs(threshold), self.returns.std() or math.inf)
        return min(float(self.weights[self.returns < threshold - slack].sum()), 1.0)


class LoggedRewardDraws(RewardDraws):
    """Draws rewards for the spread of returns: a level, and then one of the logged rewards nearest to it.

    So a rare large reward keeps its size, and a common one its exact value.
    """

    added_later = False

    def default_steps(self) -> int:
        return min(max(math.ceil(15 * self.spec.transitions / self.batch_size), 200), 500)

    def choose_levels(self, rewards: Tensor) -> Tensor:
        """Return levels by k-means, from half at the quantiles and half at even steps."""
        if len(rewards.unique()) <= LEVELS:
            return levels_of(rewards)
        even = torch.linspace(rewards.min(), rewards.max(), LEVELS // 2, device=rewards.device)
        levels = torch.cat([levels_of(rewards)[::2], even]).sort().values
        for _ in range(K_MEANS_ROUNDS):
            nearest = torch.bucketize(rewards, (levels[1:] + levels[:-1]) / 2)
            levels = levels.scatter_reduce(0, nearest, rewards, "mean", include_self=False)
        return levels

    def draw(self, states: Tensor, actions: Tensor, following: Tensor, ended: Tensor) -> Tensor:
        levels, (rewards, nearest) = super().draw(states, actions, following, ended), self._sorted
        first, end = (torch.searchsorted(nearest, levels, right=right) for right in (False, True))
        return rewards[(first + (torch.rand_like(levels) * (end - first)).long()).clamp(max=len(rewards) - 1)]

    @cached_property
    def _sorted(self) -> tuple[Tensor, Tensor]:
        """The logged rewards in order, and the level of each."""
        rewards, levels = self.problem.data.rewards.sort().values, self.levels
        return rewards, levels[torch.bucketize(rewards, (levels[1:] + levels[:-1]) / 2)]


class Drawn(Rewarded):
    """A world model that draws whether each step ends its episode, and its reward if it has `rewards`."""

    def __init__(self, model: WorldModel, rewards: LoggedRewardDraws | None) -> None:
        self.model, self.rewards, self.is_in_state = model, rewards, False
        if rewards and (problem := rewards.problem).spec.markov.reads_rewards:
            self.is_in_state = np.allclose(
                problem.log.rewards + problem.reward_offset, problem.states.logged.rewards
            )

    def step(self, state: State, actions: Tensor) -> Transition:
        step = self.model.step(state, actions)
        ended, rewards = torch.rand_like(step.endings) < step.endings, step.rewards
        if self.rewards:
            rewards = self.rewards.draw(self.observe(state), actions, self.observe(step.state), ended)
            if self.is_in_state and step.earned is not None:  # the model has drawn it already
                rewards = rewards.where(ended, step.earned - self.rewards.problem.reward_offset)
        return step._replace(rewards=rewards, endings=ended.float())


def uses_counts(estimator: Estimator) -> bool:
    exact = estimator.q if isinstance(estimator, Auto) else estimator
    return isinstance(estimator, Auto | Model) and bool(exact.is_exact)


@torch.no_grad()
def models_of(fitted: Estimator) -> list[WorldModel]:
    """Return the model that each policy runs in, if the estimator has any."""
    with seeded(fitted.problem.seed, "risk"):
        if isinstance(fitted, Auto) and fitted.blend.rollouts:
            return fitted.blend.rollouts.simulations
        return list(fitted.world_models()) if isinstance(fitted, ModelBased) else []


def starts_for(problem: Problem, is_cheap: bool) -> tuple[np.ndarray, dict[tuple, np.ndarray]]:
    """Return the episodes whose starts the rollouts take, and each question's places among them.

    The questions are () for the whole log, and (column, label) for a group. A small one gets more rollouts.
    """
    log, shuffled = problem.log, np.random.default_rng(problem.seed).permutation(problem.log.episodes)
    count = TABLE_ROLLOUTS if is_cheap else min(max(default_rollouts(problem), MIN_ROLLOUTS), MAX_ROLLOUTS)
    episodes = np.resize(shuffled, count)
    places: dict[tuple, np.ndarray] = {(): np.arange(count)}
    for column, labels in log.groups.items():
        for label in np.unique(labels).tolist():
            shared = np.flatnonzero(labels[episodes[:count]] == label)
            more = np.resize(shuffled[labels[shuffled] == label][::-1], max(GROUP_ROLLOUTS - len(shared), 0))
            places[column, label] = np.append(shared, len(episodes) + np.arange(len(more)))
            episodes = np.append(episodes, more)
    return episodes, places


def returns_in_table(problem: Problem, episodes: np.ndarray) -> np.ndarray:
    """Return (policies, rollouts) returns, from the start of each of these episodes."""
    model = TabularModel(problem)

    def acting(probabilities: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda states: probabilities[model.start(states)].multinomial(1)[:, 0]

    return np.stack([_returns(model, acting(each), episodes, problem) for each in model.table.probabilities])


def returns_in_models(
    problem: Problem, episodes: np.ndarray, models: list[WorldModel], rewards: LoggedRewardDraws | None
) -> np.ndarray:
    """Return (policies, rollouts) returns in each policy's model. Without `rewards`, it uses the model's."""
    return np.stack(
        [
            _returns(with_memory(Drawn(model, rewards), policy, problem), policy.sample, episodes, problem)
            for policy, model in zip(problem.candidates, models, strict=True)
        ]
    )


@torch.no_grad()
def _returns(
    model: WorldModel, policy: Callable[[Tensor], Tensor], episodes: np.ndarray, problem: Problem
) -> np.ndarray:
    starts = problem.data.starts[episodes]
    returns = DiscountedReturns(problem, starts)
    try:
        with seeded(problem.seed, "risk"):
            for step in roll_out(model, policy, model.start(starts), returns.length):
                returns.add(step)
    except FloatingPointError:  # the model diverged
        return np.full(len(episodes), math.nan)
    return returns.values.cpu().numpy() + problem.value_offset
