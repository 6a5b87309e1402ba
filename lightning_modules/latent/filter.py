"""Reduces a learned state to a few numbers with less noise, if the system is small and smooth enough."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, pad, silu

from datamodules.batches.seeding import seeded
from datamodules.batches.sequences import windows_from
from datamodules.batches.transitions import CHUNK, Batch
from lightning_modules.latent.encoder import StateEncoder, applied, correlations
from lightning_modules.latent.pasts import Pasts, step_size
from lightning_modules.nn.networks import StackedMlp
from lightning_modules.nn.soap import preconditioned
from lightning_modules.stage import WARM_UP, Stage

SIZE, WIDTH, MAX_STEPS = 8, 64, 1500  # with 16 numbers or more, most of the gain is lost
HISTORY, WAVES = 13, 6  # it reads that many states through that many slow cosines, which smooth them
INPUT_NOISE = 0.1  # in training
WINDOWS, AHEAD, SCORED_EVERY = 48, 48, 4  # of a batch; and steps that each is predicted for
CHANGE_GAIN = 0.1
TASK_WEIGHT, ENCODED_WEIGHT, CORRELATION_WEIGHT = 3.0, 0.3, 0.1
TESTED_WINDOWS = 1024
MAX_LOST = 0.15  # of the variance of the policies' actions and of the rewards, together


class Forecast(NamedTuple):
    """Open-loop predictions along logged windows. Each field is (scored times, windows, ...)."""

    rows: Tensor
    counts: Tensor  # whether the place is in the window's first episode, and not held out
    seen: Tensor  # the filter's own states
    task_errors: Tensor  # of the policies' actions, the ending and the reward
    state_errors: Tensor  # of its own and the encoder's states


class StateFilter(Stage):
    """Learns a few numbers from which the logged actions predict many steps ahead what the encoder sees.

    Where a step moves little, the encoder's noise hides what an action does, and a one-step model misses it.
    Long predictions average that noise away. They fail with chance, contacts or many joints, and then the
    encoder's states pass through unchanged.

    Args:
        encoder: Settings of the `StateEncoder`.
    """

    added_later = 3
    depends_on_policies = False  # its encoder says whether it does

    def __init__(self, encoder: dict[str, Any] | None = None) -> None:
        super().__init__(batch_size=1, learning_rate=1e-2)  # it draws its own steps, and needs no images
        self.save_hyperparameters()
        self.stages["encoder"] = StateEncoder.from_settings(encoder or {})

    @property
    def encoder(self) -> StateEncoder:
        return self.stage("encoder", StateEncoder)

    def build(self) -> None:
        if not self.encoder.is_used:
            return
        encoded, actions = self.encoder.size, step_size(self.spec) - 1
        self.size = size = min(SIZE, encoded)
        phases = torch.outer(torch.arange(WAVES), torch.arange(HISTORY) + 0.5) * math.pi / HISTORY
        self.waves = nn.Buffer(phases.cos() * 2 / HISTORY, persistent=False)
        self.mix = StackedMlp(1, [WAVES * (encoded + 1 + actions), 2 * WIDTH, size], silu)
        self.mean, self.std = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.ones(size))
        self.suffices = nn.Buffer(torch.tensor(False))
        # These serve in training alone.
        self.change = StackedMlp(1, [size + actions, WIDTH, WIDTH, size], silu, last_gain=0.3)
        self.reward = StackedMlp(1, [size + actions, WIDTH, WIDTH, 1], silu)
        self.decoder = StackedMlp(1, [size, 96, 96, encoded + self.encoder.fact_count], silu)

    def default_steps(self) -> int:
        return min(self.encoder.wanted_steps(), MAX_STEPS)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return preconditioned(super().parameter_groups(), weight_decay=0.03)

    def rate_factor(self, progress: float) -> float:
        return min(progress / WARM_UP, 1 - progress)

    def loss(self, batch: Batch) -> Tensor:
        share = min(1, 2 * (self.steps_done + 1) / self.steps_planned)  # short predictions come first
        ahead = SCORED_EVERY * math.ceil(share * AHEAD / SCORED_EVERY)
        forecast = self._forecast(self.encoder.training_steps(WINDOWS), ahead, INPUT_NOISE)
        errors = (TASK_WEIGHT * forecast.task_errors + forecast.state_errors) * forecast.counts
        overlap = correlations(forecast.seen.flatten(end_dim=1))
        return errors.sum() / forecast.counts.sum() + CORRELATION_WEIGHT * overlap

    @torch.no_grad()
    def before_step(self) -> None:
        if self.steps_done == self.steps_planned - 1:  # the last step's rate is all but 0
            encoder = self.encoder
            filtered = self._in_chunks(self._encoded, encoder.pasts)
            self.mean.copy_(filtered.mean(dim=0))
            self.std.copy_((filtered.var(dim=0, correction=0) + 1e-5).sqrt())
            with seeded(self.problem.seed, "tested windows"):  # every device must decide alike
                rows, counts, _, errors, _ = self._forecast(encoder.training_steps(TESTED_WINDOWS), AHEAD)
            unavoidable = encoder.fact_errors(applied(encoder.facts, self._encoded[rows]), rows)
            self.suffices.copy_((errors - unavoidable)[counts].mean() < MAX_LOST)

    def states(self, pasts: Pasts) -> Tensor:
        """Return the state at each observation. Zeros keep it as wide as the encoder's."""
        encoded = self.encoder.states(pasts)
        if not self.suffices:
            return encoded
        filtered = (self._in_chunks(encoded, pasts) - self.mean) / self.std
        return torch.cat([pad(filtered, (0, self.encoder.size - self.size)), encoded[:, -1:]], dim=1)

    def _forecast(self, steps: Tensor, ahead: int, noise: float = 0.0) -> Forecast:
        encoder, scored = self.encoder, slice(0, ahead + 1, SCORED_EVERY)
        windows = windows_from(self.problem.data, steps, ahead + 1)
        rows, taken = windows.rows[scored], encoder.pasts.steps[windows.rows[1:]]
        actions, rewards = taken[..., :-1], taken[scored, :, -1]
        seen = self._filtered(self._encoded, encoder.pasts, rows.flatten(), noise)
        seen = batch_norm(seen, None, None, training=True).unflatten(0, rows.shape)

        states = [seen[:1]]
        for action in actions[:ahead, None]:
            change = self.change(torch.cat([states[-1], action], dim=2))
            states.append(states[-1].add(change, alpha=CHANGE_GAIN))
        predicted = torch.cat(states[scored])

        encoded, facts = applied(self.decoder, predicted).split([encoder.size, encoder.fact_count], dim=2)
        earned = applied(self.reward, torch.cat([predicted, actions[scored]], dim=2))[..., 0]
        of_rewards = (earned - rewards).square() * windows.follows[1:][scored]
        of_encoded = (encoded - self._encoded[rows, :-1]).square().mean(dim=2)
        of_states = (predicted - seen).square().mean(dim=2) + ENCODED_WEIGHT * of_encoded
        counts = windows.unbroken[scored] & encoder.is_kept[rows]
        of_task = encoder.fact_errors(facts, rows) + of_rewards
        return Forecast(rows, counts, seen, of_task, of_states * windows.is_seen[scored])

    def _in_chunks(self, encoded: Tensor, pasts: Pasts) -> Tensor:
        rows = torch.arange(len(encoded), device=encoded.device)
        return torch.cat([self._filtered(encoded, pasts, chunk) for chunk in rows.split(CHUNK)])

    def _filtered(self, encoded: Tensor, pasts: Pasts, rows: Tensor, noise: float = 0.0) -> Tensor:
        earlier = (rows[:, None] - torch.arange(HISTORY, device=rows.device)).maximum(
            pasts.firsts[rows, None]
        )
        inputs = (self.waves @ torch.cat([encoded[earlier], pasts.steps[earlier, :-1]], dim=2)).flatten(1)
        return self.mix(inputs + noise * torch.randn_like(inputs) if noise else inputs)[0]

    @cached_property
    def _encoded(self) -> Tensor:
        with torch.no_grad():
            return self.encoder.states(self.encoder.pasts)
