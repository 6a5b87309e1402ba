"""A model of the next observation and the reward, and its fit by maximum likelihood."""

import math
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, silu, softplus

from datamodules.seeding import seeded
from datamodules.spec import Spec
from datamodules.transitions import Batch
from lightning_modules.endings import ends_on_arrival
from lightning_modules.features import Features, Scale, joined
from lightning_modules.losses import beta_nll
from lightning_modules.networks import StackedMlp, tanh
from lightning_modules.stage import Stage, require

Representation = Literal["state_action", "state"]
Likelihood = Literal["gaussian", "squared"]

LOWEST_LOG_VARIANCE = -12.0


class Prediction(NamedTuple):
    """Each is (members, batch, width), in standardised units."""

    reward: Tensor
    change: Tensor  # of the continuous columns
    log_variance: Tensor
    logits: Tensor  # of the categorical columns' joint value


class DynamicsNetwork(nn.Module):
    """(s,a) → swish → swish → tanh φ → swish → heads; or s → swish → tanh φ → swish → heads by action."""

    continuous: Tensor

    def __init__(
        self, spec: Spec, members: int, width: int, representation: Representation, likelihood: Likelihood
    ) -> None:
        super().__init__()
        self.spec, self.likelihood, self.sees_action = spec, likelihood, representation == "state_action"
        self.features = features = Features(spec)
        self.change_scale, self.reward_scale = Scale(spec.changes, ~spec.categorical), Scale(spec.rewards)
        self.register_buffer("continuous", (~spec.categorical).nonzero()[:, 0], persistent=False)
        self.sizes = [1, len(self.continuous), len(self.continuous), len(spec.categories)]
        self.heads = 1 if self.sees_action else spec.action_count or 1
        if self.sees_action:
            early, late = [features.observation_size + features.action_size, width], width
        else:
            early, late = (
                [features.observation_size],
                width + (0 if spec.action_count else features.action_size),
            )
        self.encoder = StackedMlp(members, [*early, width, width], silu)
        self.decoder = StackedMlp(members, [late, width, self.heads * sum(self.sizes)], silu)
        self.reward_log_variance = nn.Parameter(torch.zeros(members, 1, 1))

    def represent(self, observations: Tensor, action_features: Tensor) -> Tensor:
        """φ: (members, batch, width)."""
        inputs = self.features.of_observations(observations)
        return tanh(self.encoder(joined(inputs, action_features) if self.sees_action else inputs))

    def decode(self, representation: Tensor, actions: Tensor) -> Prediction:
        if not (self.sees_action or self.spec.action_count):
            action_features = self.features.of_actions(actions).expand(len(representation), -1, -1)
            representation = torch.cat([representation, action_features], dim=2)
        outputs = self.decoder(representation)
        if self.heads > 1:
            outputs = outputs.unflatten(2, (self.heads, -1))[:, torch.arange(len(actions)), actions]
        reward, change, log_variance, logits = outputs.split(self.sizes, dim=2)
        return Prediction(reward, change, _above_floor(log_variance), logits)

    def forward(self, observations: Tensor, actions: Tensor) -> Prediction:
        return self.decode(self.represent(observations, self.features.of_actions(actions)), actions)

    def changes(self, batch: Batch) -> Tensor:
        differences = (batch.next_observations - batch.observations).reshape(len(batch.steps), -1)
        return self.change_scale(differences.index_select(1, self.continuous))

    def shows_arrival(self, batch: Batch) -> Tensor:
        """Whether the model must learn each step's next observation."""
        return batch.has_next if ends_on_arrival(self.spec) else batch.has_next & ~batch.terminated

    def errors(self, predicted: Prediction, batch: Batch) -> Tensor:
        """(members, batch): the reward's loss plus the mean loss of the next observation's columns."""
        rewards = self.reward_scale(batch.rewards[:, None])
        if self.likelihood == "squared":
            reward, arrival = (
                (predicted.reward - rewards).square(),
                (predicted.change - self.changes(batch)).square(),
            )
        else:  # one variance for all rewards, since weights that vary would bias their mean
            variance = _above_floor(8 * self.reward_log_variance)
            reward = beta_nll(predicted.reward, variance, rewards)
            arrival = beta_nll(predicted.change, predicted.log_variance, self.changes(batch))
        arrival = arrival.sum(dim=2) / max(arrival.shape[2], 1)
        if len(self.spec.categories) > 1:
            categories = self.features.category(batch.next_observations).expand(len(arrival), -1)
            arrival = arrival + cross_entropy(predicted.logits.transpose(1, 2), categories, reduction="none")
        return reward[..., 0] * self.reward_weight + arrival * self.shows_arrival(batch)

    @property
    def reward_weight(self) -> float:
        return 1.0 if self.likelihood == "squared" else 1 / math.sqrt(max(len(self.continuous), 1))


def _above_floor(log_variance: Tensor) -> Tensor:
    return LOWEST_LOG_VARIANCE + softplus(log_variance - LOWEST_LOG_VARIANCE)


class Dynamics(Stage):
    """The fit that does not depend on the policies, which all model-based estimators start from."""

    def __init__(
        self,
        steps: int | None = None,
        batch_size: int = 256,
        learning_rate: float = 3e-3,
        width: int | None = None,
        representation: Representation = "state_action",
        likelihood: Likelihood = "gaussian",
        ensemble: int = 1,
    ) -> None:
        super().__init__(steps, batch_size, learning_rate)
        require(width is None or width >= 1, "width", width, "1 or more")
        require(ensemble >= 1, "ensemble", ensemble, "1 or more")
        self.save_hyperparameters()
        self.ensemble = ensemble
        self.width, self.representation, self.likelihood = width, representation, likelihood

    @property
    def is_large(self) -> bool:
        """Whether the observation has more than a few continuous columns."""
        return int((~self.spec.categorical).sum()) > 8

    def network(self, members: int) -> DynamicsNetwork:
        width = self.width or (200 if self.is_large else 64)
        return DynamicsNetwork(self.spec, members, width, self.representation, self.likelihood)

    def build(self) -> None:
        self.model = self.network(self.ensemble)
        for member in range(1, self.ensemble):  # a stack's members start alike, and an ensemble's must not
            for stacked, own in zip(self.model.parameters(), self.network(1).parameters(), strict=True):
                stacked.data[member] = own.data[0]

    def default_steps(self) -> int:
        epochs, most = (50, 24_000) if self.is_large else (12, 6000)
        return min(max(math.ceil(epochs * self.spec.transitions / self.batch_size), 3000), most)

    def loss(self, batch: Batch) -> Tensor:
        errors = self.model.errors(self.model(batch.observations, batch.actions), batch)
        return self.resampled(errors, batch).mean(dim=1).sum()

    def resampled(self, errors: Tensor, batch: Batch) -> Tensor:
        """The errors of one or more ensembles, weighted by each member's bootstrap resample of the log."""
        if self.ensemble == 1:
            return errors
        return errors * self._resample_counts[:, batch.steps].repeat(len(errors) // self.ensemble, 1)

    @cached_property
    def _resample_counts(self) -> Tensor:
        with seeded(self.problem.seed, "bootstrap"):
            return torch.poisson(torch.ones(self.ensemble, self.problem.log.steps)).to(
                self.problem.data.rewards
            )
