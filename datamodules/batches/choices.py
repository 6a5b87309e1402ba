"""What each policy would do at each logged observation, worked out once, ahead of training."""

import torch
from torch import Tensor

from datamodules.batches.seeding import seeded
from datamodules.batches.transitions import Pool, chunk_size
from datamodules.policies.candidate import Candidate
from datamodules.spaces import Discrete

MAX_DRAWS = 16
MAX_NUMBERS = 2**27  # stored for continuous actions: half a gigabyte
MAX_ON_IMAGES = 2_000_000  # draws of a policy over the whole log: more than a fit on images uses


def choices_at(candidates: list[Candidate], observations: Pool, draws: int, seed: int) -> Tensor:
    """(draws, policies, observations, width): sampled continuous actions, or one draw of exact probabilities.

    Policies share their noise, so that a policy's draws do not depend on its company.
    """
    space, size = candidates[0].space, chunk_size(observations)
    draws, width = (1, space.count) if isinstance(space, Discrete) else (draws, space.size)
    # Filled in place: small results kept between large chunks would stop the allocator from reusing memory.
    shape = (draws, len(candidates), len(observations), width)
    choices = torch.empty(shape, dtype=torch.float32, device=observations.device)
    for candidate, own in zip(candidates, choices.unbind(1), strict=True):
        with seeded(seed, "choices"), torch.no_grad():
            for chunk, out in zip(observations.split(size), own.split(size, dim=1), strict=True):
                is_discrete = isinstance(space, Discrete)
                out.copy_(candidate.probabilities(chunk) if is_discrete else candidate.samples(chunk, draws))
    return choices


def affordable_draws(candidates: list[Candidate], observations: Pool, has_images: bool) -> int:
    """How many continuous actions to keep for each observation and policy."""
    space = candidates[0].space
    if isinstance(space, Discrete) or all(each.is_deterministic(observations[:2]) for each in candidates):
        return 1
    most = MAX_NUMBERS // (len(candidates) * space.size)
    if has_images:  # a policy's clone learns its noise from two draws
        return max(2, min(MAX_DRAWS, min(most, MAX_ON_IMAGES) // len(observations)))
    return max(1, min(MAX_DRAWS, most // len(observations)))
