"""The fit of the network that turns the last few frames, actions and rewards into a state."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, silu

from datamodules.batches.blocks import MIN_STEPS_TO_HOLD_OUT, folds_of
from datamodules.batches.sequences import windows_from
from datamodules.batches.transitions import Batch, chunk_size
from datamodules.spec import Spec
from lightning_modules.latent.frames import FrameEncoder
from lightning_modules.latent.pasts import STEPS, Pasts, frames_in_past, step_size
from lightning_modules.nn.encoders import as_planes, has_images
from lightning_modules.nn.networks import StackedMlp
from lightning_modules.nn.soap import preconditioned
from lightning_modules.stage import Stage, require

FRAME_SIZE, WIDTH = 64, 128
WINDOW = 12  # consecutive observations, which share their frames
AHEAD = 3  # steps that are predicted
POLICY_WEIGHT, CORRELATION_WEIGHT = 3.0, 0.1
SCALE_ROWS = 4096  # that the states' means and deviations are taken from


class StateEncoder(Stage):
    """Learns a state that tells what each policy does, and that predicts its own next values and the rewards.

    Nothing reconstructs pixels. The state's last column is the reward that led to it, standardised.

    Args:
        batch_size: Windows of consecutive steps in a batch.
        size: The number of learned columns.
    """

    added_later = 1
    depends_on_policies = False  # unless it trains

    def __init__(
        self, steps: int | None = None, batch_size: int = 16, learning_rate: float = 3e-3, size: int = 24
    ) -> None:
        super().__init__(steps, batch_size, learning_rate)
        require(size >= 1, "size", size, "1 or more")
        self.save_hyperparameters()
        self.size, self.is_enabled = size, True

    def applies_to(self, spec: Spec) -> bool:
        return self.is_enabled and has_images(spec)

    @property
    def is_used(self) -> bool:
        return self.applies_to(self.spec)

    def build(self) -> None:
        self.depends_on_policies = self.is_used
        if self.is_used:
            self._build_networks(self.spec, self.size)

    def _build_networks(self, spec: Spec, size: int) -> None:
        step = step_size(spec)
        self.fact_count = len(spec.policies) * (step - 1) + 1
        self.frame = FrameEncoder(spec, FRAME_SIZE)
        self.mix = StackedMlp(1, [frames_in_past(spec) * FRAME_SIZE + STEPS * step, 2 * WIDTH, size], silu)
        self.mean, self.std = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.ones(size))
        # These serve in training alone.
        self.change = StackedMlp(1, [size + step, WIDTH, WIDTH, size + 1], silu, last_gain=0.1)
        self.facts = StackedMlp(1, [size + 1, WIDTH, WIDTH, self.fact_count], silu)

    def default_steps(self) -> int:
        return min(max(math.ceil(15 * math.sqrt(self.spec.transitions)), 200), 10_000) if self.is_used else 0

    def parameter_groups(self) -> list[dict[str, Any]]:
        return preconditioned(super().parameter_groups(), weight_decay=0.03)

    def is_held_out(self) -> Tensor:
        """Return whether each step of the log is kept from training, to test the policies' clones on."""
        is_tiny = self.spec.transitions < MIN_STEPS_TO_HOLD_OUT
        is_held_out = (folds_of(self.problem.log, 10, self.problem.seed) == 0) & (not is_tiny)
        return is_held_out.to(self.problem.data.rows.device)

    def training_steps(self, count: int) -> Tensor:
        """Draw steps that are not held out."""
        return self._kept[torch.randint(len(self._kept), (count,), device=self._kept.device)]

    @torch.no_grad()
    def before_step(self) -> None:
        if self.steps_done == self.steps_planned - 1:  # the last step's rate is all but 0
            rows = self.problem.data.rows
            learned = self._in_chunks(self.pasts, rows[:: math.ceil(len(rows) / SCALE_ROWS)])
            self.mean.copy_(learned.mean(dim=0))
            self.std.copy_((learned.var(dim=0, correction=0) + 1e-5).sqrt())

    def loss(self, batch: Batch) -> Tensor:
        windows = windows_from(self.problem.data, self.training_steps(len(batch.steps)), WINDOW - 1)
        rows, steps = windows.rows, self.pasts.steps[windows.rows]
        is_kept = self.is_kept[rows]  # a window may run on into an episode that is held out
        is_seen = windows.is_seen & is_kept
        learned = batch_norm(self._learned(self.pasts, rows.flatten()), None, None, training=True)
        states = torch.cat([learned.unflatten(0, rows.shape), steps[..., -1:]], dim=2)
        loss = CORRELATION_WEIGHT * correlations(learned)
        loss = (
            loss + POLICY_WEIGHT / 2 * (self.fact_errors(applied(self.facts, states), rows) * is_kept).mean()
        )

        predicted, is_reached = states, is_seen
        for ahead in range(1, AHEAD + 1):
            inputs = torch.cat([predicted[:-1], steps[ahead:, :, :-1]], dim=2)
            predicted = predicted[:-1] + applied(self.change, inputs)
            is_reached = is_reached[:-1] & windows.follows[ahead:] & is_kept[ahead:]
            errors = (predicted - states[ahead:]).square()
            errors = (errors[..., :-1].mean(dim=2) * is_seen[ahead:] + errors[..., -1]) / AHEAD
            if ahead in (1, AHEAD):
                errors = errors + POLICY_WEIGHT / 4 * self.fact_errors(
                    applied(self.facts, predicted), rows[ahead:]
                )
            loss = loss + (errors * is_reached).mean()
        return loss

    def states(self, pasts: Pasts) -> Tensor:
        """Return the state at each observation."""
        learned = self._in_chunks(pasts, torch.arange(len(pasts.steps), device=pasts.steps.device))
        return torch.cat([(learned - self.mean) / self.std, pasts.steps[:, -1:]], dim=1)

    def _in_chunks(self, pasts: Pasts, rows: Tensor) -> Tensor:
        # Filled in place, or the allocator could not reuse the large chunks' memory.
        learned, size = self.mean.new_empty(len(rows), self.size), chunk_size(pasts.frames)
        for chunk, out in zip(rows.split(size), learned.split(size), strict=True):
            out.copy_(self._learned(pasts, chunk))
        return learned

    def _learned(self, pasts: Pasts, rows: Tensor) -> Tensor:
        numbers, steps = pasts.at(rows)
        if numbers.is_cpu:  # a GPU had better encode a frame again than wait for the host
            distinct, places = numbers.unique(return_inverse=True)
            features = self.frame(as_planes(pasts.frames[distinct]))[places]
        else:
            features = self.frame(as_planes(pasts.frames[numbers.flatten()])).unflatten(0, numbers.shape)
        parts = features[:, -1:], 2 * features.diff(dim=1), steps
        return self.mix(torch.cat([part.flatten(1) for part in parts], dim=1))[0]

    def fact_errors(self, predicted: Tensor, rows: Tensor) -> Tensor:
        """Return the error of these guesses at the policies' choices and the ending, at these rows."""
        errors = (predicted - self._facts[rows]).square()
        return errors[..., :-1].mean(dim=-1) + errors[..., -1]

    @cached_property
    def _facts(self) -> Tensor:
        """At each observation: every policy's mean choice, and whether the episode has ended there."""
        data, choices = self.problem.data, self.problem.choices.mean(dim=0).transpose(0, 1)
        choices = choices - choices.mean(dim=0)
        choices = choices if self.spec.action_count else choices / self.spec.actions.std.to(choices)
        ended = choices.new_zeros(len(choices), 1).index_fill(0, data.rows[data.endings] + 1, 1)
        return torch.cat([choices.flatten(1) / (choices.square().mean() + 1e-2).sqrt(), ended], dim=1)

    @cached_property
    def pasts(self) -> Pasts:
        return Pasts.of_log(self.problem.data, self.spec)

    @cached_property
    def _kept(self) -> Tensor:
        usable = self.problem.data.usable
        return usable[~self.is_held_out()[usable]]

    @cached_property
    def is_kept(self) -> Tensor:
        """Whether each observation lies at either end of a step that it trains on."""
        rows = self.problem.data.rows[self._kept]
        is_kept = torch.zeros(len(self._facts), dtype=torch.bool, device=rows.device)
        return is_kept.index_fill(0, torch.cat([rows, rows + 1]), True)


def applied(network: nn.Module, inputs: Tensor) -> Tensor:
    """Run a stack of one network on the last axis."""
    return network(inputs.flatten(end_dim=-2))[0].unflatten(0, inputs.shape[:-1])


def correlations(columns: Tensor) -> Tensor:
    """Return the sum of a standardised column's squared correlations with the others, as a mean."""
    return 2 * (columns.T @ columns / len(columns)).triu(1).square().sum() / columns.shape[1]
