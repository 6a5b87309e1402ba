"""Rollouts of a policy in a fitted ensemble."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from lightning_modules.offline.actor import Actor
from lightning_modules.offline.ensemble import Ensemble


def packed(
    observations: Tensor, actions: Tensor, rewards: Tensor, following: Tensor, ended: Tensor
) -> Tensor:
    """A row for each transition, so that one index draws a batch."""
    return torch.cat([observations, actions, rewards[:, None], following, ended[:, None]], dim=1).float()


def unpacked(rows: Tensor, observation_size: int) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    sizes = [observation_size, rows.shape[1] - 2 * observation_size - 2, 1, observation_size, 1]
    observations, actions, rewards, following, ended = rows.split(sizes, dim=1)
    return observations, actions, rewards[:, 0], following, ended[:, 0].bool()


@torch.no_grad()
def imagine(model: Ensemble, actor: Actor, count: int, length: int, penalty: float) -> Tensor:
    """Packed transitions of `count` rollouts from the log's states. Rewards lose `penalty` × uncertainty."""
    problem, seen = model.problem, actor.scale
    # A model that never ends can run off to infinity. States stay within one range of the log's range.
    low, high = 2 * seen.low - seen.high, 2 * seen.high - seen.low
    starts = torch.randint(len(problem.data.rows), (count,), device=low.device)
    observations, steps = problem.data[starts].observations.float(), []
    for _ in range(length):
        actions = actor(observations).sample()
        rewards, following, uncertainty = model.step(observations, actions)
        ended = (
            problem.ends(following) if problem.termination else torch.zeros_like(rewards, dtype=torch.bool)
        )
        following = following.clamp(low, high)
        steps.append(packed(observations, actions, rewards - penalty * uncertainty, following, ended))
        observations = following[~ended]
        if not len(observations):
            break
    return torch.cat(steps)


def draw_rows(parts: Sequence[Tensor], count: int) -> list[Tensor]:
    """`count` random rows, to which each part gives in proportion to its length."""
    ends = list(accumulate(map(len, parts), initial=0))
    shares = [count * last // ends[-1] - count * first // ends[-1] for first, last in pairwise(ends)]
    return [
        part.index_select(0, torch.randint(len(part), (share,), device=part.device))
        for part, share in zip(parts, shares, strict=True)
    ]
