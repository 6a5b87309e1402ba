"""The policy network that every offline method trains."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from datamodules.policies.network import NetworkPolicy
from datamodules.policies.tanh_normal import TanhNormal
from datamodules.spec import Spec
from lightning_modules.nn.features import Scale

LOG_STD_RANGE = (-20.0, 2.0)


class Actor(nn.Module):
    """A ReLU network that gives a Gaussian, squashed into the range of the log's actions."""

    def __init__(self, spec: Spec, widths: Sequence[int]) -> None:
        super().__init__()
        self.scale = Scale(spec.observations)
        sizes = [len(spec.observations.mean), *widths, 2 * len(spec.actions.mean)]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        low, high = spec.actions.low, spec.actions.high
        margin = 1e-3 * (1 + high.abs()) * (low == high)  # so that a constant action has a density
        self.low = nn.Buffer(low - margin, persistent=False)
        self.high = nn.Buffer(high + margin, persistent=False)

    def forward(self, observations: Tensor) -> TanhNormal:
        mean, log_std = self._gaussian(observations)
        return TanhNormal(mean, log_std.exp(), self.low, self.high)

    def draw(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Return reparameterised actions, and their log-densities as if each action's range were [−1, 1]."""
        mean, log_std = self._gaussian(observations)
        noise = torch.randn_like(mean)
        doubled = 2 * torch.addcmul(mean, log_std.exp(), noise)
        log_slope = doubled.sub(functional.softplus(doubled), alpha=2)  # of tanh, less log 4
        surprise = (log_std + log_slope).addcmul(noise, noise, value=0.5).sum(dim=1)
        constant = noise.shape[1] * math.log(4 * math.sqrt(2 * math.pi))
        return torch.lerp(self.low, self.high, doubled.sigmoid()), -constant - surprise

    def policy(self) -> NetworkPolicy:
        if not all(weight.isfinite().all() for weight in self.parameters()):
            raise FloatingPointError("The policy diverged. Lower learning_rate or model_learning_rate.")
        return NetworkPolicy(
            [(layer.get_parameter("weight"), layer.get_parameter("bias")) for layer in self.layers],
            "tanh_gaussian",
            log_std_range=LOG_STD_RANGE,
            observation_mean=self.scale.mean,
            observation_std=self.scale.std,
            low=self.low,
            high=self.high,
        )

    def _gaussian(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        x = self.scale(observations)
        for index, layer in enumerate(self.layers):
            x = layer(x.relu_() if index else x)
        mean, log_std = x.chunk(2, dim=1)
        return mean, log_std.clamp(*LOG_STD_RANGE)
