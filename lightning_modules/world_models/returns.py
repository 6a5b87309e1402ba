"""Turns a policy's rollouts into its returns and its visits."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.batches.seeding import seeded
from datamodules.policies.candidate import Candidate
from datamodules.problem import Problem
from lightning_modules.nn.features import Scale
from lightning_modules.world_models.remembering import with_memory
from lightning_modules.world_models.rollouts import Step, WorldModel, roll_out

ROLLOUT_STEPS = 300_000
WIDE_ROLLOUT_STEPS = 100_000  # with many columns, a step is dear and the model's error outweighs the noise
TAIL_WEIGHT = 0.02  # of the discount: rollouts stop there, and the rest is extrapolated
MAX_TAIL_ERROR = 0.01  # of the size of the log's returns
MAX_VISIT_TIMES = 1000  # time steps that visits are drawn from
RANGE_TOLERANCE = 0.05  # standard deviations beyond the log's range that still count as inside
GUESSED_BEYOND = 1.0  # as many: a learned ending out there is a guess


class Visits(NamedTuple):
    """Steps drawn from a policy's discounted occupancy in the model."""

    observations: Tensor
    actions: Tensor
    rollouts: Tensor  # each one's place among the starts


class RolloutSummary(NamedTuple):
    values: Tensor  # from each start
    outside: float = 0.0  # the share of the weight of all steps that fell outside the log's range
    length: float = 0.0  # of a rollout, in discounted steps
    visits: Visits | None = None
    unfinished: float = 0.0  # the chance that an episode outlasts its rollout
    others: Sequence[Tensor] = ()  # as `values`, for each other reward


def rollout_length(problem: Problem, tail: float = TAIL_WEIGHT) -> int:
    if problem.gamma in (0, 1):
        return problem.horizon if problem.gamma and problem.horizon else 1
    length = math.ceil(math.log(1e-6 if problem.horizon else tail) / math.log(problem.gamma))
    return min(length, problem.horizon or length)


def _first_late_step(length: int) -> int:
    """Return where the steps begin whose rates are extrapolated."""
    return 3 * length // 4


def can_extrapolate(problem: Problem, tail: float) -> bool:
    """Return whether the log's rewards keep their late rate after rollouts with this tail have stopped."""
    log, length = problem.log, rollout_length(problem, tail)
    late, beyond = (log.times >= _first_late_step(length)) & (log.times < length), log.times >= length
    if problem.horizon or not beyond.any():
        return True
    gaps = (log.rewards[beyond] - log.rewards[late].mean()) * problem.gamma ** log.times[beyond]
    returns = np.add.reduceat(log.rewards * problem.gamma**log.times, log.first_steps)
    return bool(abs(gaps.sum()) / log.episodes <= MAX_TAIL_ERROR * math.sqrt((returns**2).mean()))


def default_rollouts(problem: Problem) -> int:
    """Return the number of rollouts for each policy."""
    steps = WIDE_ROLLOUT_STEPS if problem.spec.predicted.is_wide else ROLLOUT_STEPS
    return min(max(256, steps // rollout_length(problem)), 8192)


class DiscountedReturns:
    """Sums each rollout's rewards. With no horizon, it goes on at its late rates of reward and of endings."""

    def __init__(self, problem: Problem, starts: Tensor, tail: float = TAIL_WEIGHT) -> None:
        self.gamma, self.horizon, self.length = problem.gamma, problem.horizon, rollout_length(problem, tail)
        self.values = torch.zeros(len(starts), dtype=torch.float64, device=starts.device)
        self.late = torch.zeros(3, len(starts), device=starts.device)  # weight, reward and endings

    def add(self, step: Step, rewards: Tensor | None = None) -> None:
        gamma, endings = self.gamma, step.transition.endings
        rewards = step.transition.rewards if rewards is None else rewards
        self.values.index_add_(0, step.rollouts, (gamma**step.time * step.weights * rewards).double())
        if self.horizon or step.time < _first_late_step(self.length):
            return
        rates = torch.stack([torch.ones_like(rewards), rewards, endings])
        self.late.index_add_(1, step.rollouts, (step.weights * rates).float())
        if step.time + 1 == self.length:
            rewards, endings = self.late[1:, step.rollouts] / self.late[0, step.rollouts]
            tail = gamma**self.length * step.next_weights * rewards / (1 - gamma * (1 - endings))
            self.values.index_add_(0, step.rollouts, tail.where(step.next_weights != 0, 0).double())


def summarise_rollouts(
    model: WorldModel,
    policy: Candidate,
    starts: Tensor,
    problem: Problem,
    visits: int = 0,
    thins: bool = False,
    other_rewards: Sequence[Callable[[Tensor, Tensor, Tensor], Tensor]] = (),
    tail: float = TAIL_WEIGHT,
) -> RolloutSummary:
    """Run a policy from each start. Every policy gets the same noise, which steadies their differences.

    Args:
        other_rewards: Functions of states, actions and chances of ending, to sum along the same rollouts.
        tail: The share of the discount that is extrapolated from the last steps, and not rolled out.
    """
    policy = policy.on(starts.device)
    others = [DiscountedReturns(problem, starts, tail) for _ in other_rewards]
    model, returns = with_memory(model, policy, problem), DiscountedReturns(problem, starts, tail)
    scale = Scale(problem.spec.predicted.observations).to(starts.device)
    gamma, length = problem.gamma, returns.length
    guesses_endings = problem.spec.ending_share > 0 and not problem.spec.has_ending_rule
    outside = weight = lost = torch.zeros((), device=starts.device)
    trail: list[tuple[Tensor, ...]] = []
    with seeded(problem.seed, "rollouts"):
        state = model.start(starts)
        try:
            for step in roll_out(
                model, policy.sample, state, length, thinning_discount=gamma if thins else 1
            ):
                returns.add(step)
                for other, reward in zip(others, other_rewards, strict=True):
                    other.add(step, reward(step.observations, step.actions, step.transition.endings))
                discount, state, endings = gamma**step.time, step.transition.state, step.transition.endings
                arrived = model.observe(state).reshape(len(endings), -1)[:, : len(scale.mean)].float()
                excess = ((scale.clip(arrived) - arrived).abs() / scale.std).amax(dim=1)
                outside = (
                    outside + discount * (step.weights * (1 - endings) * (excess > RANGE_TOLERANCE)).sum()
                )
                weight = weight + discount * step.weights.sum()
                if guesses_endings:
                    lost = lost + discount * (step.weights * endings * (excess > GUESSED_BEYOND)).sum()
                if visits and step.time % math.ceil(length / MAX_VISIT_TIMES) == 0:
                    trail.append((step.observations, step.actions, step.rollouts, discount * step.weights))
        except FloatingPointError:  # the model diverged
            return RolloutSummary(returns.values + math.nan, others=[returns.values + math.nan] * len(others))
    drawn = _drawn_visits(trail, visits) if visits and weight.isfinite() else None
    duration, unfinished = (float(each) / len(starts) for each in (weight, step.next_weights.sum()))
    sums = [other.values for other in others]
    lost = lost * problem.spec.effective_horizon  # the steps that might have followed, all outside
    share = float((outside + lost) / (weight + lost))
    return RolloutSummary(returns.values, share, duration, drawn, unfinished, sums)


def _drawn_visits(trail: list[tuple[Tensor, ...]], count: int) -> Visits:
    """Draw evenly by weight from the steps of all times."""
    *columns, weights = map(torch.cat, zip(*trail, strict=True))
    ends = weights.double().cumsum(dim=0)
    marks = (torch.arange(count, device=ends.device) + 0.5) / count * ends[-1]
    return Visits(*(column[torch.searchsorted(ends, marks)] for column in columns))
