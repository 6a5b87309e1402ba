"""The Dreamer estimator, which fits the world model and the clones, and averages imagined returns."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from datamodules.batches.seeding import reseed
from datamodules.batches.sequences import windows_from
from datamodules.batches.transitions import Batch, Pool
from lightning_modules.estimator import Estimator
from lightning_modules.ranks import uniform_rows
from lightning_modules.stage import require
from lightning_modules.world_models.dreamer.clones import Clones, can_act
from lightning_modules.world_models.dreamer.images import ImageCodec
from lightning_modules.world_models.dreamer.imagination import Imagination, Starts
from lightning_modules.world_models.dreamer.rssm import gumbel
from lightning_modules.world_models.dreamer.world import LatentModel, World
from lightning_modules.world_models.open_loop import prediction_warnings
from lightning_modules.world_models.returns import rollout_length

ROLLOUT_STEPS = 40_000  # for each policy, by default
LARGE_LOG = 30_000  # transitions
GRADIENT_NORM = 100.0


class Dreamer(Estimator):
    """Fits one DreamerV2 world model (Hafner et al., 2021), and runs every policy in it.

    The loss is the error of the decoded observation, the reward and the ending, plus the balanced KL from the
    posterior to the prior. A value is Σ γᵗ·r̂(state t+1), from the posterior at the start and the prior after.
    Where a size has two defaults, the second is for logs of 30,000 transitions or more.

    Args:
        steps: By default they are chosen from the size of the log.
        batch_size: Sequences in a batch.
        length: Steps in a sequence.
        channels: Of the first convolution; each further one doubles them.
        stride: Of the first convolution. The others have 2.
        width: Of the memory and the hidden layers. By default 64 or 128.
        latents: How many one-hot variables the state has. By default 8 or 16.
        classes: Of each of them.
        head_widths: The hidden layers of the reward and ending heads. By default one, of `width`.
        free_bits: A mean KL below this many nats has no gradient.
        rollouts: For each policy. By default as many as take 40,000 steps, and at least 256.
    """

    uses_ending_rule = takes_images = True
    progress_checks = 3

    def __init__(
        self,
        steps: int | None = None,
        batch_size: int = 16,
        learning_rate: float = 4e-3,
        length: int = 8,
        channels: int = 16,
        stride: Literal[2, 4] = 4,
        width: int | None = None,
        latents: int | None = None,
        classes: int = 16,
        head_widths: Sequence[int] | None = None,
        free_bits: float = 0.0,
        rollouts: int | None = None,
    ) -> None:
        super().__init__(steps, batch_size, learning_rate)
        counts = {"length": length, "channels": channels, "latents": latents, "rollouts": rollouts}
        for name, count in counts.items():
            require(count is None or count >= 1, name, count, "1 or more")
        for name, count in {"width": width, "classes": classes}.items():
            require(count is None or count >= 2, name, count, "2 or more")
        are_widths = head_widths is None or min(head_widths, default=0) >= 2
        require(are_widths, "head_widths", head_widths, "a list of one or more widths, each 2 or more")
        require(0 <= free_bits < math.inf, "free_bits", free_bits, "a number, 0 or more")
        self.save_hyperparameters()
        self.length, self.free_bits, self.rollouts = length, free_bits, rollouts
        self.channels, self.width, self.head_widths = channels, width, head_widths
        self.stride, self.latents, self.classes = stride, latents, classes

    def build(self) -> None:
        scale = 2 if self.spec.transitions >= LARGE_LOG else 1
        width, latents = self.width or 64 * scale, self.latents or 8 * scale
        head_widths = self.head_widths or [width]
        self.world = World(self.spec, self.channels, self.stride, width, latents, self.classes, head_widths)
        self.clones = Clones(self.spec, self.world.rssm.feature_size, width)

    def default_steps(self) -> int:
        return min(max(500, round(30 * math.sqrt(self.spec.transitions))), 30_000)

    def before_step(self) -> None:
        if self.steps_done == 0 and isinstance(self.world.codec, ImageCodec):
            self.world.codec.calibrate(self.problem.data)

    def loss(self, batch: Batch) -> Tensor:
        data = self.problem.data
        windows = windows_from(data, batch.steps, self.length)
        rows = windows.rows.flatten()
        observations = data.observations[rows]
        states, posteriors = self.world.observe(windows, observations, self._noise(batch.steps))
        loss = self.world.loss(windows, observations, states, posteriors, self.free_bits)
        features = states.features.detach().flatten(end_dim=1)  # so the model does not depend on the policies
        errors = self.clones.errors(features, self.problem.choices.index_select(2, rows))
        return loss + (errors * can_act(windows).flatten()).mean(dim=1).sum()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        super().on_before_optimizer_step(optimizer)
        torch.nn.utils.clip_grad_norm_(self.world.parameters(), GRADIENT_NORM, foreach=True)

    @torch.no_grad()
    def values_from(self, starts: Tensor, policy_starts: Tensor | None = None) -> Tensor:
        self.to(self.problem.data.rows.device)  # a Trainer leaves it on the CPU
        given, starts = starts.device, starts.to(self.device)
        if policy_starts is not None:
            self.problem.choices_at(starts, policy_starts)  # refuses what the policies cannot read
            policy_starts = policy_starts.to(starts.device, self.problem.data.policy_observations.dtype)
        elif not self.problem.data.has_policy_stream:
            policy_starts = starts
        rows = torch.arange(len(starts), device=starts.device)
        least = self._rollouts() // 32  # the noise of a single state's value does not average out
        return self._values_at(rows, starts, policy_starts, least)[0].to(given)

    def values(self) -> tuple[Tensor, list[list[str]]]:
        data, most = self.problem.data, 4 * self._rollouts()
        rows = data.start_rows[torch.randperm(len(data.start_rows))[:most]]
        values, warnings = self._values_at(rows, data.observations, data.policy_observations)
        shared = prediction_warnings(LatentModel(self.world, self.problem, for_clone=True), self.problem)
        return values.mean(dim=1), [[*shared, *own] for own in warnings]

    def _noise(self, steps: Tensor) -> Tensor:
        reseed(steps.device, self.problem.seed, self.purpose, "latents", self.steps_done)
        shape = (self.length + 1, *self.world.rssm.latent_shape)
        return gumbel(uniform_rows(len(steps), shape, steps.device).transpose(0, 1))

    def _rollouts(self) -> int:
        return self.rollouts or min(max(256, ROLLOUT_STEPS // rollout_length(self.problem)), 4096)

    def _values_at(
        self, rows: Tensor, pool: Pool, policy_pool: Pool | None, least: int = 1
    ) -> tuple[Tensor, list[list[str]]]:
        """(policies, rows), from `least` rollouts or more for each row, and each policy's warnings."""
        count, repeats = len(self.spec.policies), max(math.ceil(self._rollouts() / len(rows)), least)
        if not all(weight.isfinite().all() for weight in self.parameters()):
            return torch.full((count, len(rows)), math.nan), [[] for _ in range(count)]
        starts = Starts(rows.repeat_interleave(repeats), pool, policy_pool)
        imagination = Imagination(self.world, self.clones, self.problem, self.length)
        returns, warnings = zip(*(imagination.run(policy, starts) for policy in range(count)), strict=True)
        return torch.stack(returns).view(count, len(rows), repeats).mean(dim=2), list(warnings)
