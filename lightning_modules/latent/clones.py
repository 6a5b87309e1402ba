"""Copies of the policies that read the latent state."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import (
    AffineTransform,
    Categorical,
    Distribution,
    Independent,
    MixtureSameFamily,
    Normal,
    TanhTransform,
    TransformedDistribution,
)
from torch.nn.functional import silu, softplus

from datamodules.spec import Spec
from lightning_modules.nn.features import Scale
from lightning_modules.nn.networks import StackedMlp

WIDTH = 96
NOISE_WEIGHT = 0.3  # of the loss
EDGE = 0.999  # of the half-range: tanh never reaches the bound itself
MIN_SPREAD, MIN_NOISE = 0.02, 0.005  # standard deviations before tanh


class Clones(nn.Module):
    """Gives logits, or two Gaussians that tanh squashes into the range of the logged actions.

    The second Gaussian starts wide, for a policy that now and then explores with its whole action.
    Each has two deviations: its spread in the fit, and the policy's own noise, which the clone acts with.
    The rest of the spread is the policy's answer to what the state misses. Drawn at random, it would do harm.
    """

    def __init__(self, spec: Spec, state_size: int) -> None:
        super().__init__()
        self.is_discrete, self.scale = spec.action_count > 0, Scale(spec.actions)
        self.size = len(spec.actions.mean)
        self.first_spreads = nn.Buffer(torch.tensor([[-1.0], [1.0]]), persistent=False)
        outputs = spec.action_count or 2 * (1 + 3 * self.size)
        self.mlp = StackedMlp(len(spec.policies), [state_size, WIDTH, WIDTH, outputs], silu)

    def errors(self, states: Tensor, choices: Tensor) -> Tensor:
        """Return (policies, batch): the cross-entropy of `choices`, (draws, policies, batch, width)."""
        outputs = self.mlp(states)
        if self.is_discrete:
            return -(outputs.log_softmax(dim=2) * choices[0]).sum(dim=2)
        unsquashed = self._to_range().inv(choices).clamp(-EDGE, EDGE).atanh()[..., None, :]
        logits, means, spreads, noises = self._parts(outputs)
        joint = logits.log_softmax(dim=-1) + _gaussians(means, spreads).log_prob(unsquashed)
        # Two draws of one Gaussian at one observation differ by the policy's noise alone.
        shares = joint.detach().softmax(dim=-1)
        gaps = (unsquashed - unsquashed.roll(1, dims=0)) / math.sqrt(2)
        of_gaps = _gaussians(0 * means, noises).log_prob(gaps)
        of_noise = (shares * shares.roll(1, dims=0) * of_gaps).sum(dim=-1)
        return -(joint.logsumexp(dim=-1) + NOISE_WEIGHT * of_noise).mean(dim=0)

    def forward(self, states: Tensor, policy: int) -> Distribution:
        outputs = self.mlp.of_member(states, policy).nan_to_num()  # a state that diverged shows in the model
        if self.is_discrete:
            return Categorical(logits=outputs, validate_args=False)
        logits, means, _, noises = self._parts(outputs)
        weights = Categorical(logits=logits, validate_args=False)
        mixture = MixtureSameFamily(weights, _gaussians(means, noises), validate_args=False)
        return TransformedDistribution(mixture, [TanhTransform(), self._to_range()], validate_args=False)

    def _parts(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return each Gaussian's logit, means, spreads and noises."""
        logits, means, *raw = outputs.unflatten(-1, (2, -1)).split([1, *[self.size] * 3], dim=-1)
        spreads, noises = (softplus(each + self.first_spreads) for each in raw)
        return logits[..., 0], means, spreads + MIN_SPREAD, noises + MIN_NOISE

    def _to_range(self) -> AffineTransform:
        low, high = self.scale.low, self.scale.high
        return AffineTransform((high + low) / 2, ((high - low) / 2).clamp(min=1e-12))


class Clone(nn.Module):
    """One of the clones, as a policy."""

    def __init__(self, clones: Clones, policy: int) -> None:
        super().__init__()
        self.clones, self.policy = clones, policy

    def forward(self, states: Tensor) -> Distribution:
        return self.clones(states, self.policy)


def _gaussians(means: Tensor, stds: Tensor) -> Distribution:
    return Independent(Normal(means, stds, validate_args=False), 1, validate_args=False)
