"""Figures that show why a policy that is trained in a model fails."""

import torch
from torch import Tensor

from lightning_modules.offline.elites import PenalisedModel
from lightning_modules.offline.rollouts import unpacked

SAMPLE, LOGGED = 512, 8192  # states to measure; and logged ones, against half of which they are measured


def rollout_figures(model: PenalisedModel, rows: Tensor) -> dict[str, Tensor]:
    """Return the means of imagined transitions: the reward, its penalty, the endings and the distance.

    The distance is from the nearest logged state, in units of that of other logged states.
    """
    scale = model.network.features.observation_scale
    sample = rows[torch.randint(len(rows), (SAMPLE,), device=rows.device)]
    observations, actions, rewards, following, ended = unpacked(sample, len(scale.mean))
    penalty = model.penalties(*model.predict(observations, actions)).mean()
    pool = model.ensemble.problem.data.observations
    others, reference = scale(pool[torch.randperm(len(pool))[:LOGGED].to(pool.device)].float()).chunk(2)
    imagined, usual = (
        torch.cdist(states, reference).amin(dim=1).mean() for states in (scale(following), others[:SAMPLE])
    )
    return {
        "reward": rewards.mean() + penalty,
        "penalty": penalty,
        "endings": ended.float().mean(),
        "distance": imagined / usual,
    }
