"""Rewards beyond the log's range, which a policy that is better than the logger may earn."""

import math

import torch
from torch import Tensor

from datamodules.batches.blocks import folds_of
from datamodules.problem import Problem
from lightning_modules.world_models.dynamics_network import DynamicsNetwork

MAX_ROWS = 16_384
MIN_STEPS = 1000  # with fewer, the dynamics are too rough to be followed beyond the log
ROWS_PER_TERM = 20
MAX_UNEXPLAINED = 0.01  # of the held-out rewards' variance
RIDGE = 1e-6


class LinearRewards:
    """Regresses the reward on both ends of a step, the action and its square.

    A network says nothing sound beyond the rewards that it saw. A line does, if the state holds the reward,
    as a runner's holds its speed.

    Attributes:
        holds: Whether it explains nearly all of the rewards on held-out steps.
    """

    def __init__(self, model: DynamicsNetwork, problem: Problem) -> None:
        self.model, self.holds, usable = model, False, problem.data.usable
        if len(usable) < MIN_STEPS or problem.spec.predicted.is_finite or problem.spec.split_rewards:
            return
        batch = problem.data[usable[:: math.ceil(len(usable) / MAX_ROWS)]]
        terms = self._terms(batch.observations, batch.actions, batch.next_observations).double()
        rewards, shown = model.reward_scale(batch.rewards).double(), model.shows_arrival(batch)
        is_held_out = folds_of(problem.log, 4, problem.seed).to(usable.device)[batch.steps] == 0
        fitted, tested = shown & ~is_held_out, shown & is_held_out
        if tested.sum() < ROWS_PER_TERM or fitted.sum() < ROWS_PER_TERM * terms.shape[1]:
            return
        gram = terms[fitted].T @ terms[fitted] + RIDGE * fitted.sum() * torch.eye(terms.shape[1]).to(terms)
        weights = torch.linalg.solve(gram, terms[fitted].T @ rewards[fitted])
        self.holds = bool((terms @ weights - rewards)[tested].square().mean() < MAX_UNEXPLAINED)
        self.weights = weights.float()

    def __call__(self, observations: Tensor, actions: Tensor, following: Tensor) -> Tensor:
        return self.model.reward_scale.undo(self._terms(observations, actions, following) @ self.weights)

    def _terms(self, observations: Tensor, actions: Tensor, following: Tensor) -> Tensor:
        ends = map(self.model.arrival.of_observations, (observations, following))
        acting = self.model.features.of_actions(actions)
        return torch.cat([*ends, acting, acting.square(), torch.ones_like(acting[:, :1])], dim=1)
