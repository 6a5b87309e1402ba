"""How far the policies stray when they act on decoded observations, or are cloned."""

import math
from contextlib import suppress

import torch
from torch import Tensor

from datamodules.batches.choices import choices_at
from datamodules.batches.sequences import Windows, sampled_windows
from datamodules.batches.transitions import chunk_size
from datamodules.errors import InputError
from datamodules.policies.candidate import Candidate
from datamodules.problem import Problem
from lightning_modules.world_models.dreamer.clones import Clones, can_act
from lightning_modules.world_models.dreamer.rssm import gumbel
from lightning_modules.world_models.dreamer.world import World

ACTING_STEPS, ACTING_LENGTH, ACTING_DRAWS = 1024, 7, 128


def acting_gaps(world: World, clones: Clones, problem: Problem) -> Tensor:
    """Return (policies, 2): how far a policy's actions change on decoded observations, and in its clone.

    A gap is a total variation, or for continuous actions a root mean square in the log's standard deviations.
    It is infinite if the policy cannot act on decoded observations.
    """
    count = max(1, min(chunk_size(problem.data.observations), ACTING_STEPS) // (ACTING_LENGTH + 1))
    batches = range(math.ceil(ACTING_STEPS / (ACTING_LENGTH + 1) / count))
    windows = (sampled_windows(problem.data, count, ACTING_LENGTH) for _ in batches)
    errors = torch.cat([_acting_errors(world, clones, problem, each) for each in windows], dim=2)
    if problem.spec.action_count:
        return errors.abs().sum(dim=3).mean(dim=2) / 2
    return (errors / world.features.action_scale.std).square().mean(dim=(2, 3)).sqrt()


def _acting_errors(world: World, clones: Clones, problem: Problem, windows: Windows) -> Tensor:
    """Return (policies, 2, steps, width): mean choices in the model, less those at logged observations."""
    data, rows, acts = problem.data, windows.rows, can_act(windows)
    noise = gumbel(torch.rand(*rows.shape, *world.rssm.latent_shape, device=rows.device))
    observations = data.observations[rows.flatten()]
    features = world.observe(windows, observations, noise)[0].features

    def mean_choices(candidates: list[Candidate], seen: Tensor) -> Tensor:
        choices = choices_at(candidates, seen, ACTING_DRAWS, problem.seed)
        return (choices if problem.spec.action_count else world.features.action_scale.clip(choices)).mean(0)

    logged = mean_choices(problem.candidates, data.policy_observations[rows[acts]])
    on_decoded = torch.full_like(logged, math.inf)
    if not data.has_policy_stream:
        decoded = observations.unflatten(0, rows.shape).clone()
        for time, follows in enumerate(windows.follows[1:], start=1):
            decoded[time, follows] = world.codec.decode(features[time], decoded[time - 1])[follows]
        for index, candidate in enumerate(problem.candidates):
            with suppress(InputError):
                on_decoded[index] = mean_choices([candidate], decoded[acts])[0]
    return torch.stack([on_decoded, clones.mean_choices(features[acts])], dim=1) - logged[:, None]
