"""A clone of the policy behind each logged episode."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, silu
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from datamodules.batches.seeding import seeded
from datamodules.batches.transitions import Batch
from lightning_modules.auto import tuning
from lightning_modules.auto.clipped_gaussian import ClippedGaussian, flatness
from lightning_modules.auto.exploration import MIN_CHANCE, Exploration
from lightning_modules.nn.encoders import has_images
from lightning_modules.nn.features import Features
from lightning_modules.nn.networks import StackedMlp, draw_category
from lightning_modules.nn.soap import preconditioned
from lightning_modules.stage import Stage
from lightning_modules.world_models.dynamics import predicts_for_policies

MIN_WIDTH, MAX_WIDTH, STEPS_PER_UNIT = 32, 128, 400  # a wide network learns a small log by heart
MAX_CODES, CODE_SIZE, CODE_GAIN = 4096, 4, 2.0
HOLD_OUT_EVERY, CHECKED_ROWS = 7, 2048  # logged steps: whole episodes would have no code
CHECK_EVERY = 10  # training steps
SETTLED_SHARE = 0.3  # of the training: before it, the fit's own errors look like random actions
MAX_NOISE_ROWS = 8192
MAX_FLATNESS = 0.07  # of noise that still counts as Gaussian, either way


class EpisodeClone(Stage):
    """One network for all episodes, which reads the observation and a code that it learns for each.

    A log often mixes several policies. One clone of them all would switch between them at every step, and
    earn far less. Continuous actions are Gaussian and clipped to their logged range, or at times random.
    It reads no history, from which it would learn to repeat the last action and not to steer.
    """

    depends_on_policies = False
    added_later = 2
    is_enabled = True  # not in a checkpoint of the first release

    def __init__(self) -> None:
        super().__init__(batch_size=512, learning_rate=1e-2)

    @property
    def applies(self) -> bool:
        """Whether the states are wide vectors that the policies read."""
        return self.is_enabled and self.spec.predicted.is_wide and predicts_for_policies(self.spec)

    @property
    def reads_learned_state(self) -> bool:
        return has_images(self._given_spec)

    @property
    def shortfall(self) -> float:
        """The share of an episode's return by which its clone may miss in the real system."""
        return tuning.LEARNED_CLONE_SHORTFALL if self.reads_learned_state else tuning.CLONE_SHORTFALL

    def build(self) -> None:
        self.is_needed = self.applies
        if not self.applies:
            return
        self.features = Features(self.spec.predicted)
        outputs = self.spec.action_count or 2 * self.features.action_size
        width = min(max(self.spec.transitions // STEPS_PER_UNIT, MIN_WIDTH), MAX_WIDTH)
        sizes = [self.features.observation_size + CODE_SIZE, width, width, width, outputs]
        self.mlp, self.codes = StackedMlp(1, sizes, silu), nn.Parameter(torch.zeros(MAX_CODES, CODE_SIZE))
        self.exploration = Exploration(CODE_SIZE)
        self.best = nn.Buffer(parameters_to_vector(self.parameters()).detach())
        self.lowest = nn.Buffer(torch.tensor(math.inf))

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

    def codes_of(self, episodes: np.ndarray) -> Tensor:
        """Return the episodes' codes, and last their chances of a random action. Means of rows serve too."""
        codes = self.codes_at(torch.from_numpy(self.problem.log.first_steps[episodes]))
        return torch.cat([codes, self.exploration.chances(codes)], dim=1)

    @torch.no_grad()
    def groups(self) -> np.ndarray:
        """Return a sample of the episodes, with a row for each group that was played alike.

        Grouped by their returns, the best episodes would be the lucky ones, which no clone can match.
        """
        shuffled = np.random.default_rng(self.problem.seed).permutation(self.problem.log.episodes)
        episodes = np.resize(shuffled, tuning.REPLAY_GROUPS * tuning.REPLAYS)
        codes = self.codes_of(episodes)[:, :-1].cpu().numpy()
        styles = codes @ np.linalg.svd(codes - codes.mean(axis=0), full_matrices=False).Vh[0]
        return episodes[styles.argsort(kind="stable")].reshape(tuning.REPLAY_GROUPS, -1)

    def loss(self, batch: Batch) -> Tensor:
        if self.spec.action_count:
            losses = self._discrete_surprises(batch)
        else:  # by EM: the Gaussian learns from the actions that seem to be its own
            surprises, law = self._surprises(batch)
            log_likelihoods, are_random = self._explored(batch, surprises, law)
            weighted = surprises * law.std.detach()  # as `beta_nll`
            losses = weighted * (1 - self.exploration.is_found * are_random) - log_likelihoods
        return (losses * ~self._is_held_out(batch.steps)[:, None]).mean()

    @torch.no_grad()
    def before_step(self) -> None:
        """End with the weights that did best on held-out steps. Later ones learn the actions' noise."""
        data, left = self.problem.data, self.steps_planned - self.steps_done - 1
        if left % CHECK_EVERY or not len(held_out := data.usable[self._is_held_out(data.usable)]):
            return
        loss = self._checked_loss(data[held_out[:: math.ceil(len(held_out) / CHECKED_ROWS)]])
        if loss < self.lowest:
            self.lowest.copy_(loss)
            self.best.copy_(parameters_to_vector(self.parameters()))
        if left == 0:
            vector_to_parameters(self.best.clone(), self.parameters())

    def _checked_loss(self, batch: Batch) -> Tensor:
        """Return the loss on these held-out steps. Once in a fit, they also decide if the logger explored."""
        if self.spec.action_count:
            return self._discrete_surprises(batch).mean()
        surprises, law = self._surprises(batch)
        log_likelihoods, are_random = self._explored(batch, surprises, law)
        is_due = 0 <= self.steps_done - SETTLED_SHARE * self.steps_planned < CHECK_EVERY
        if is_due and are_random.mean() > MIN_CHANCE and self._can_show_exploration(batch):
            self.exploration.is_found = True
            self.lowest.fill_(math.inf)
        return (-log_likelihoods if self.exploration.is_found else surprises).mean()

    def _can_show_exploration(self, batch: Batch) -> bool:
        """Return whether a good fit of the uniform law means that some actions were random.

        In one column they look like any wide noise. That law also beats a Gaussian on noise with two modes.
        """
        return self.features.action_size > 1 and bool(flatness(self._noise(batch)) < MAX_FLATNESS)

    def _is_held_out(self, steps: Tensor) -> Tensor:
        return steps % HOLD_OUT_EVERY == 0

    def _discrete_surprises(self, batch: Batch) -> Tensor:
        outputs = self._outputs(batch.observations, self.codes_at(batch.steps))
        return cross_entropy(outputs, batch.actions, reduction="none")[:, None]

    def _surprises(self, batch: Batch) -> tuple[Tensor, ClippedGaussian]:
        """Return the negative log-likelihood of each action's columns, and the law that gives it."""
        outputs = self._outputs(batch.observations, self.codes_at(batch.steps))
        law = ClippedGaussian(outputs, self.features.action_scale)
        return law.surprises(batch.actions), law

    def _explored(self, batch: Batch, surprises: Tensor, law: ClippedGaussian) -> tuple[Tensor, Tensor]:
        """Return each action's log-likelihood if the logger may explore, and the chance that it did there."""
        return self.exploration(-surprises, -law.uniform_surprises(batch.actions), self.codes_at(batch.steps))

    def odd_noise(self) -> Tensor | None:
        """Return its standardised errors on the log if they are far from Gaussian, as with two modes."""
        if self.spec.action_count:
            return None
        data = self.problem.data
        noise = self._noise(data[data.usable[:: math.ceil(len(data.usable) / MAX_NOISE_ROWS)]])
        return noise if flatness(noise).abs() > MAX_FLATNESS else None

    def _noise(self, batch: Batch) -> Tensor:
        """Return its standardised errors on these actions, less the random ones."""
        surprises, law = self._surprises(batch)
        with seeded(self.problem.seed):
            noise = law.noise_of(batch.actions)
            if self.exploration.is_found:
                noise = noise[~self._explored(batch, surprises, law)[1][:, 0].bernoulli().bool()]
        return noise

    def sample(self, states: Tensor, codes: Tensor, noise: Tensor | None = None) -> Tensor:
        """Draw actions. Continuous ones take their noise from the rows of `noise`, if it is given."""
        outputs, scale = self._outputs(states, codes[:, :-1]), self.features.action_scale
        if self.spec.action_count:
            return draw_category(outputs)
        usual = ClippedGaussian(outputs, scale).sample(noise)
        if not self.exploration.is_found:
            return usual
        uniform = scale.low.lerp(scale.high, torch.rand_like(usual))
        return uniform.where(torch.rand_like(usual[:, :1]) < codes[:, -1:], usual)

    def _outputs(self, states: Tensor, codes: Tensor) -> Tensor:
        outputs = self.mlp(torch.cat([self.features.of_observations(states), codes], dim=1))[0]
        allowed = self.problem.states.allowed(states)
        return outputs if allowed is None else outputs.masked_fill(~allowed, -math.inf)
