"""What each policy would do at each logged observation, worked out once, ahead of training."""

import torch
from torch import Tensor

from datamodules.policies.candidate import Candidate
from datamodules.seeding import seeded
from datamodules.spaces import Discrete

CHUNK = 8192
MOST_DRAWS = 16
MOST_NUMBERS = 2**27  # stored for continuous actions: half a gigabyte


def choices_at(candidates: list[Candidate], observations: Tensor, draws: int, seed: int) -> Tensor:
    """(draws, policies, observations, width): sampled continuous actions, or one draw of exact probabilities.

    Policies share their noise, so that a policy's draws do not depend on its company.
    """
    stacked = []
    for candidate in candidates:
        with seeded(seed, "choices"):
            chunks = [
                candidate.probabilities(chunk)[None]
                if isinstance(candidate.space, Discrete)
                else candidate.samples(chunk, draws)
                for chunk in observations.split(CHUNK)
            ]
        stacked.append(torch.cat(chunks, dim=1))
    return torch.stack(stacked, dim=1)


def affordable_draws(candidates: list[Candidate], observations: Tensor) -> int:
    """How many continuous actions to keep for each observation and policy."""
    space = candidates[0].space
    if isinstance(space, Discrete) or all(each.is_deterministic(observations[:2]) for each in candidates):
        return 1
    return max(1, min(MOST_DRAWS, MOST_NUMBERS // (len(candidates) * len(observations) * space.size)))
