"""Runs a policy in a fitted model."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.policies.candidate import Candidate
from datamodules.problem import Problem
from lightning_modules.dynamics import DynamicsNetwork
from lightning_modules.endings import Endings, follows_rule
from lightning_modules.table import solve_chain, state_probabilities

NEGLIGIBLE = 0.02  # of the discount's weight: rollouts stop there, and the rest is extrapolated
GONE = 1e-3  # a rollout that is this unlikely to be still running is dropped
MOST_NOISE_ROWS = 32_768


class Outcome(NamedTuple):
    values: Tensor  # from each start
    outside: float  # the share of the weight of all steps that fell outside the log's range


def rollout_length(problem: Problem) -> int:
    if problem.gamma in (0, 1):
        return problem.horizon if problem.gamma and problem.horizon else 1
    length = math.ceil(math.log(1e-6 if problem.horizon else NEGLIGIBLE) / math.log(problem.gamma))
    return min(length, problem.horizon or length)


class Simulation:
    """A model of one member, with its endings. Noise is drawn from its own standardised errors on the log.

    That keeps the noise's shape, and the correlations between columns, which the Gaussian head leaves out.
    """

    def __init__(self, model: DynamicsNetwork, endings: Endings, problem: Problem) -> None:
        self.model, self.endings, self.problem, self.features = model, endings, problem, model.features
        usable = problem.data.usable
        batch = problem.data[usable[:: math.ceil(len(usable) / MOST_NOISE_ROWS)]]
        self.is_whole = (batch.observations.reshape(len(batch.steps), -1) % 1 == 0).all(dim=0)
        predicted = model(batch.observations, batch.actions)
        errors = (model.changes(batch) - predicted.change[0]) * (-predicted.log_variance[0] / 2).exp()
        errors = errors[model.shows_arrival(batch)].clamp(-6, 6)
        is_noisy = model.likelihood == "gaussian" and len(errors) > 0
        self.noise = errors - errors.mean(dim=0) if is_noisy else errors.new_zeros(1, errors.shape[1])

    def roll_out(self, policy: Candidate, starts: Tensor) -> Outcome:
        """An ending weighs a rollout down by its chance. Observations are kept within the log's range."""
        gamma, length, scale = (
            self.problem.gamma,
            rollout_length(self.problem),
            self.features.observation_scale,
        )
        observations, running = starts, torch.arange(len(starts), device=starts.device)
        alive = torch.ones(len(starts), device=starts.device)
        values = torch.zeros(len(starts), dtype=torch.float64, device=starts.device)
        late = torch.zeros(
            3, len(starts), device=starts.device
        )  # weight, reward and endings of the last quarter
        outside = weight = torch.zeros((), device=starts.device)
        for time in range(length):
            actions = policy.sample(observations)
            rewards, flat = self._step(observations, actions)
            if not flat.isfinite().all():
                return Outcome(values + math.nan, 0.0)
            arrived = flat.reshape(observations.shape).to(observations.dtype)
            ending = self.endings.chances(observations, actions, arrived)
            values.index_add_(0, running, (gamma**time * alive * rewards).double())
            if 4 * (time + 1) > 3 * length:
                late.index_add_(1, running, alive * torch.stack([torch.ones_like(alive), rewards, ending]))
            alive, clipped = alive * (1 - ending), scale.clip(flat)
            outside = (
                outside + gamma**time * (alive * ((clipped - flat).abs() > 0.05 * scale.std).any(dim=1)).sum()
            )
            weight = weight + gamma**time * alive.sum()
            goes_on = ~(alive < GONE)  # a NaN goes on, and shows in the value
            observations = clipped.reshape(observations.shape).to(observations.dtype)[goes_on]
            running, alive = running[goes_on], alive[goes_on]
            if not len(running):
                break
        if not self.problem.horizon:  # the rest goes on at the late rates of reward and of endings
            rewards, ending = late[1:, running] / late[0, running]
            values.index_add_(
                0, running, (gamma**length * alive * rewards / (1 - gamma * (1 - ending))).double()
            )
        return Outcome(values, float(outside / weight.clamp(min=1e-9)))

    def solve(self, policy: int, starts: Tensor) -> Outcome:
        """The exact values in a model of few states and discrete actions."""
        states, probabilities = state_probabilities(self.problem, self.features)
        rewards = states.new_zeros(len(states), dtype=torch.float64)
        moves = rewards.new_zeros(len(states), len(states))
        for action, chances in enumerate(probabilities[policy].T):
            actions = torch.full((len(states),), action, device=states.device)
            predicted = self.model(states, actions)
            goes_on = 1 - self.endings.chances(states, actions, states)
            goes_on = goes_on[None, :] if follows_rule(self.problem.spec) else goes_on[:, None]
            rewards += chances * self._rewards(predicted.reward)
            moves += chances[:, None] * predicted.logits[0].double().softmax(dim=1) * goes_on
        values = solve_chain(rewards, moves, self.problem.gamma, self.problem.horizon)[-1]
        return Outcome(values[self.features.category(starts)], 0.0)

    def _step(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The expected rewards, and a draw of the next observations as flat vectors."""
        model, count = self.model, len(observations)
        predicted = model(observations, actions)
        noise = self.noise[torch.randint(len(self.noise), (count,), device=self.noise.device)]
        change = model.change_scale.undo(predicted.change[0] + noise * (predicted.log_variance[0] / 2).exp())
        flat = observations.reshape(count, -1).float().index_add(1, model.continuous, change)
        if len(self.features.categories):
            drawn = (predicted.logits[0] - torch.empty_like(predicted.logits[0]).exponential_().log()).argmax(
                dim=1
            )
            flat[:, self.features.categorical] = self.features.categories[drawn].float()
        return self._rewards(predicted.reward), flat.round().where(self.is_whole, flat)

    def _rewards(self, standardised: Tensor) -> Tensor:
        scale = self.model.reward_scale
        return scale.clip(scale.undo(standardised))[0, :, 0]
