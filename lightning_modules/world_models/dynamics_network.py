"""A model of the next observation and the reward."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, silu, softplus

from datamodules.batches.transitions import Batch
from datamodules.spec import Spec
from lightning_modules.nn.features import Features, Scale, joined
from lightning_modules.nn.losses import beta_nll
from lightning_modules.nn.networks import Activation, StackedMlp, tanh
from lightning_modules.world_models.endings import ends_on_arrival

Representation = Literal["state_action", "state"]
Likelihood = Literal["student", "gaussian", "squared"]

LOWEST_LOG_VARIANCE = -12.0
STUDENT_FREEDOM = 4


class Prediction(NamedTuple):
    """Each is (members, batch, width), in standardised units."""

    reward: Tensor  # one column, or those of `Spec.split_rewards`
    change: Tensor  # of the continuous columns
    log_variance: Tensor
    logits: Tensor  # of the categorical columns' joint value


class DynamicsNetwork(nn.Module):
    """(s,a) → swish → swish → tanh φ → swish → heads; or s → swish → tanh φ → swish → heads by action."""

    squash: Activation = staticmethod(tanh)  # makes φ
    beta = 0.5  # of `beta_nll`, for the next observation
    encoder: nn.Module
    decoder: nn.Module

    def __init__(
        self, spec: Spec, members: int, width: int, representation: Representation, likelihood: Likelihood
    ) -> None:
        super().__init__()
        self.spec, self.likelihood, self.sees_action = spec, likelihood, representation == "state_action"
        values = spec.predicted
        self.features = features = Features(spec.markov)
        self.arrival = Features(values)
        self.change_scale = Scale(values.changes, ~values.categorical)
        self.reward_scale = Scale(spec.split_rewards or spec.rewards)
        self.continuous = nn.Buffer((~values.categorical).nonzero()[:, 0], persistent=False)
        self.blank_flags = nn.Buffer(torch.tensor(spec.markov.blank_flags), persistent=False)
        self.sizes = [len(self.reward_scale.mean), *[len(self.continuous)] * 2, len(values.categories)]
        self.heads = 1 if self.sees_action else spec.action_count or 1
        if self.sees_action:
            early, late = [features.observation_size + features.action_size, width], width
        else:
            early = [features.observation_size]
            late = width if spec.action_count else width + features.action_size
        self.encoder = StackedMlp(members, [*early, width, width], silu)
        self.decoder = StackedMlp(members, [late, width, self.heads * sum(self.sizes)], silu)
        self.reward_log_variance = nn.Parameter(torch.zeros(members, 1, self.sizes[0]))

    def represent(self, observations: Tensor, action_features: Tensor) -> Tensor:
        """φ: (members, batch, width)."""
        inputs = self.features.of_observations(observations)
        return self.squash(self.encoder(joined(inputs, action_features) if self.sees_action else inputs))

    def decode(self, representation: Tensor, actions: Tensor) -> Prediction:
        if not (self.sees_action or self.spec.action_count):
            action_features = self.features.of_actions(actions).expand(len(representation), -1, -1)
            representation = torch.cat([representation, action_features], dim=2)
        outputs = self.decoder(representation)
        if self.heads > 1:
            rows = torch.arange(len(actions), device=actions.device)
            outputs = outputs.unflatten(2, (self.heads, -1))[:, rows, actions]
        reward, change, log_variance, logits = outputs.split(self.sizes, dim=2)
        return Prediction(reward, change, _above_floor(log_variance), logits)

    def forward(self, observations: Tensor, actions: Tensor) -> Prediction:
        return self.decode(self.represent(observations, self.features.of_actions(actions)), actions)

    def consensus(self, observations: Tensor, actions: Tensor) -> Prediction:
        """The members' mean, as a stack of one."""
        reward, change, log_variance, logits = own = self(observations, actions)
        if len(reward) == 1 and not logits.numel():
            return own
        mean = Prediction(
            *(x.mean(0, keepdim=True) for x in (reward, change, log_variance, logits.softmax(2)))
        )
        return mean._replace(logits=mean.logits.log())

    def reward_noise(self) -> Tensor:
        """Return each member's log-variance of the standardised rewards: (members, 1, columns)."""
        return _above_floor(8 * self.reward_log_variance)

    def changes(self, batch: Batch) -> Tensor:
        differences = (batch.next_observations - batch.observations).reshape(len(batch.steps), -1)
        return self.change_scale(differences.index_select(1, self.continuous).float())

    def known_cells(self, batch: Batch) -> Tensor | None:
        """Return 1 for each value of the next observations that is not blank, if any can be."""
        if not len(self.blank_flags):
            return None
        columns, flags = self.blank_flags.T
        known = batch.rewards.new_ones(len(batch.steps), self.arrival.columns)
        return known.index_copy(1, columns, 1 - batch.next_observations[:, flags].float())

    def shows_arrival(self, batch: Batch) -> Tensor:
        """Whether the model must learn each step's next observation."""
        return batch.has_next if ends_on_arrival(self.spec) else batch.has_next & ~batch.terminated

    def errors(self, predicted: Prediction, batch: Batch) -> Tensor:
        """(members, batch): the reward's loss plus the mean loss of the next observation's columns."""
        rewards = self.reward_scale(batch.rewards[:, None])
        if self.likelihood == "squared":
            reward = (predicted.reward - rewards).square()
        else:  # one Gaussian variance for all rewards, since weights that vary would bias their mean
            reward = beta_nll(predicted.reward, self.reward_noise(), rewards)
        reward = self._own_column(reward, batch, rarity=self.spec.ending_share)
        return reward * self.reward_weight + self._arrival_errors(predicted, batch, self.beta)

    def misfits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each member's loss on the next observation and on the reward, both as log-variances."""
        predicted = self(batch.observations, batch.actions)
        errors = predicted.reward - self.reward_scale(batch.rewards[:, None])
        errors = errors * (self.reward_scale.std / self.spec.rewards.std.item())
        reward = self._own_column(errors.square(), batch).mean(dim=1)
        arrival = self._arrival_errors(predicted, batch, beta=0).mean(dim=1)
        floor = math.exp(LOWEST_LOG_VARIANCE)
        return (arrival + floor).log() if self.likelihood == "squared" else arrival, (reward + floor).log()

    def _own_column(self, errors: Tensor, batch: Batch, rarity: float = 1.0) -> Tensor:
        """Pick each step's error of reward. Rare endings get more weight, or the rest would drown them."""
        if not self.spec.split_rewards:
            return errors[..., 0]
        return errors[..., 0].where(~batch.terminated, errors[..., 1] / math.sqrt(rarity))

    def _arrival_errors(self, predicted: Prediction, batch: Batch, beta: float) -> Tensor:
        if self.likelihood == "squared":
            errors = (predicted.change - self.changes(batch)).square()
        else:
            freedom = STUDENT_FREEDOM if self.likelihood == "student" else None
            errors = beta_nll(predicted.change, predicted.log_variance, self.changes(batch), beta, freedom)
        if (known := self.known_cells(batch)) is not None:
            errors = errors * known[:, self.continuous]
        errors = errors.sum(dim=2) / max(errors.shape[2], 1)
        if self.sizes[-1] > 1:
            errors = errors + self._category_errors(predicted.logits, batch.next_observations, known)
        return errors * self.shows_arrival(batch)

    def _category_errors(self, logits: Tensor, following: Tensor, known: Tensor | None) -> Tensor:
        """The cross-entropy of the next category. With blanks, any that fits the known cells will do."""
        if known is None:
            categories = self.arrival.category(following).expand(len(logits), -1)
            return cross_entropy(logits.transpose(1, 2), categories, reduction="none")
        columns, categories = self.arrival.categorical, self.arrival.categories
        known, seen = known[:, columns].double(), following[:, columns].double()
        distances = known @ categories.square().T - 2 * (known * seen) @ categories.T
        fits = distances <= distances.amin(dim=1, keepdim=True) + 1e-9
        return -logits.log_softmax(dim=2).masked_fill(~fits, -math.inf).logsumexp(dim=2)

    @property
    def errors_are_noise(self) -> bool:
        """Whether its errors can pass for the system's own noise. In many columns they are often misfit."""
        return not self.spec.predicted.is_wide

    @property
    def reward_weight(self) -> float:
        return 1.0 if self.likelihood == "squared" else 1 / math.sqrt(max(len(self.continuous), 1))


def _above_floor(log_variance: Tensor) -> Tensor:
    return LOWEST_LOG_VARIANCE + softplus(log_variance - LOWEST_LOG_VARIANCE)
