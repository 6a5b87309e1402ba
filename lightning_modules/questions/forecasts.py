"""What a model of a learned state foresees along logged episodes, for a reader to judge it by."""

import math
from typing import NamedTuple

import numpy as np
import torch

from datamodules.batches.seeding import seeded
from lightning_modules.estimator import Estimator
from lightning_modules.latent.state import LatentState
from lightning_modules.questions.risk import models_of
from lightning_modules.world_models.open_loop import follow_actions

EPISODES, ROLLOUTS, MAX_STEPS = 3, 32, 200


class Forecast(NamedTuple):
    steps: np.ndarray  # consecutive ones of the log
    predicted: np.ndarray  # the mean reward of each, from the first observation and the logged actions alone


@torch.no_grad()
def forecasts_of(fitted: Estimator) -> list[Forecast]:
    """Forecast a few stretches that the encoder never saw, if the estimator has learned a state."""
    latent = fitted.state_source
    if not (isinstance(latent, LatentState) and latent.is_used):
        return []
    problem, model = fitted.problem, models_of(fitted)[0]
    data, held_out = problem.data, latent.encoder.is_held_out().cpu().numpy().nonzero()[0]
    breaks = (np.diff(held_out) > 1) | (problem.log.times[held_out[1:]] == 0)
    length, forecasts = min(math.ceil(problem.spec.effective_horizon), MAX_STEPS), []
    for stretch in filter(len, np.split(held_out, breaks.nonzero()[0] + 1)[:EPISODES]):
        steps = stretch[:length]
        repeated = steps[:, None].repeat(ROLLOUTS, axis=1)
        try:
            with seeded(problem.seed, "replay"):
                starts = data.observations[data.rows[repeated[0]]]
                rewards, _ = follow_actions(model, starts, data.actions[repeated])
        except FloatingPointError:  # the model diverged
            continue
        forecasts.append(Forecast(steps, rewards.mean(dim=1).double().cpu().numpy() + problem.reward_offset))
    return forecasts
