"""A clone of the policy behind each logged episode."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, silu, softplus
from torch.special import log_ndtr

from datamodules.batches.transitions import Batch
from lightning_modules.auto import tuning
from lightning_modules.nn.features import Features
from lightning_modules.nn.networks import StackedMlp
from lightning_modules.nn.soap import preconditioned
from lightning_modules.stage import Stage

MIN_WIDTH, MAX_WIDTH, STEPS_PER_UNIT = 32, 128, 400  # a wide network learns a small log by heart
MAX_CODES, CODE_SIZE, CODE_GAIN = 4096, 4, 2.0
MIN_STD = 0.003  # of the logged actions' own
AT_BOUND = 1e-3  # of the range: an action this near its end may have been clipped


class EpisodeClone(Stage):
    """One network for all episodes, which reads the state and a short code that it learns for each episode.

    A log often mixes several policies. One clone of them all would switch between them at every step, and
    earn far less. Continuous actions are Gaussian, and clipped to their range in the log.
    """

    depends_on_policies = False
    added_later = True

    def __init__(self) -> None:
        super().__init__(batch_size=512, learning_rate=1e-2)

    def build_networks(self) -> None:
        """Make the networks, once the stage that relies on it knows that it needs them."""
        self.features = Features(self.spec.markov)
        outputs = self.spec.action_count or 2 * self.features.action_size
        width = min(max(self.spec.transitions // STEPS_PER_UNIT, MIN_WIDTH), MAX_WIDTH)
        sizes = [self.features.observation_size + CODE_SIZE, width, width, width, outputs]
        self.mlp, self.codes = StackedMlp(1, sizes, silu), nn.Parameter(torch.zeros(MAX_CODES, CODE_SIZE))

    def default_steps(self) -> int:
        steps = math.ceil(tuning.PASSES_TO_CLONE * self.spec.transitions / self.batch_size)
        return min(max(steps, tuning.MIN_CLONE_STEPS), tuning.MAX_CLONE_STEPS)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return preconditioned(super().parameter_groups(), weight_decay=0.03)

    def codes_at(self, steps: Tensor) -> Tensor:
        """Return the code of each step's episode. If episodes are very many, neighbours share one."""
        data, count = self.problem.data, self.problem.log.episodes
        episodes = torch.searchsorted(data.start_rows, data.rows[steps], right=True) - 1
        return CODE_GAIN * self.codes[episodes * min(count, MAX_CODES) // count]

    def loss(self, batch: Batch) -> Tensor:
        outputs = self._outputs(batch.observations, self.codes_at(batch.steps))
        if self.spec.action_count:
            return cross_entropy(outputs, batch.actions)
        (mean, std), scale = _gaussian(outputs), self.features.action_scale
        gaps, margin = (scale(batch.actions) - mean) / std, AT_BOUND * (scale.high - scale.low)
        surprises = gaps.square() / 2 + std.log()
        surprises = surprises.where(batch.actions <= scale.high - margin, -log_ndtr(-gaps))
        surprises = surprises.where(batch.actions >= scale.low + margin, -log_ndtr(gaps))
        return (surprises * std.detach()).mean()  # as in `beta_nll`

    def sample(self, states: Tensor, codes: Tensor) -> Tensor:
        outputs = self._outputs(states, codes)
        if self.spec.action_count:
            return (outputs - torch.empty_like(outputs).exponential_().log()).argmax(dim=1)
        (mean, std), scale = _gaussian(outputs), self.features.action_scale
        return scale.clip(scale.undo(mean + std * torch.randn_like(mean)))

    def _outputs(self, states: Tensor, codes: Tensor) -> Tensor:
        outputs = self.mlp(torch.cat([self.features.of_observations(states), codes], dim=1))[0]
        allowed = self.problem.states.allowed(states)
        return outputs if allowed is None else outputs.masked_fill(~allowed, -math.inf)


def _gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    mean, spread = outputs.chunk(2, dim=1)
    return mean, MIN_STD * softplus(spread / 2 - math.log(MIN_STD)).exp()
