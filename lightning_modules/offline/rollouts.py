"""Imagined transitions, as rows that batches are drawn from."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from lightning_modules.offline.actor import Actor
from lightning_modules.offline.elites import PenalisedModel, disagreement
from lightning_modules.world_models.rollouts import Transition, WorldModel, roll_out


def packed(
    observations: Tensor, actions: Tensor, rewards: Tensor, following: Tensor, ended: Tensor
) -> Tensor:
    """Return a row for each transition, so that one index draws a batch."""
    return torch.cat([observations, actions, rewards[:, None], following, ended[:, None]], dim=1).float()


def unpacked(rows: Tensor, observation_size: int) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    sizes = [observation_size, rows.shape[1] - 2 * observation_size - 2, 1, observation_size, 1]
    observations, actions, rewards, following, ended = rows.split(sizes, dim=1)
    return observations, actions, rewards[:, 0], following, ended[:, 0].bool()


class Progress(NamedTuple):
    observations: Tensor
    disagreement: Tensor  # summed over the steps so far
    ended: Tensor  # the episode, and not only the rollout


class WhileAgreed(WorldModel):
    """Stops a rollout once the members' disagreement along it adds up to `limit`."""

    def __init__(self, model: PenalisedModel, limit: float) -> None:
        self.model, self.limit = model, limit

    def start(self, observations: Tensor) -> Progress:
        return Progress(observations, *observations.new_zeros(2, len(observations)))

    def observe(self, state: Progress) -> Tensor:
        return state.observations

    def step(self, state: Progress, actions: Tensor) -> Transition:
        means, deviations = self.model.predict(state.observations, actions)
        following, rewards, endings, _ = self.model.draw(state.observations, means, deviations)
        total = state.disagreement + disagreement(means)
        return Transition(Progress(following, total, endings), rewards, endings.maximum(total > self.limit))


@torch.no_grad()
def imagine(
    model: PenalisedModel, actor: Actor, starts: Tensor, length: int, max_disagreement: float | None = None
) -> Tensor:
    """Return the packed transitions of a rollout from each start. One that is cut short has no ending."""
    rows, weights = [], []
    agreed = WhileAgreed(model, math.inf if max_disagreement is None else max_disagreement)
    for step in roll_out(agreed, lambda states: actor(states).sample(), agreed.start(starts), length):
        following, _, ended = step.transition.state
        rows.append(packed(step.observations, step.actions, step.transition.rewards, following, ended))
        weights.append(step.weights)
    return torch.cat(rows)[torch.cat(weights) > 0]


def draw_rows(parts: Sequence[Tensor], batches: int, count: int) -> list[Tensor]:
    """Draw `count` random rows for each batch, from each part in proportion to its length."""
    ends = list(accumulate(map(len, parts), initial=0))
    shares = [count * last // ends[-1] - count * first // ends[-1] for first, last in pairwise(ends)]
    return [
        embedding(torch.randint(len(part), (batches, share), device=part.device), part)  # indexing is slower
        for part, share in zip(parts, shares, strict=True)
    ]
