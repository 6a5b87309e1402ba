"""SAC's twin action-value networks, as one stack."""

from collections.abc import Sequence
from dataclasses import astuple

import torch
from torch import Tensor, nn

from datamodules.spec import Columns, Spec
from lightning_modules.nn.features import Scale
from lightning_modules.nn.networks import StackedMlp, normalised_relu


class Critics(nn.Module):
    def __init__(self, spec: Spec, widths: Sequence[int], gamma: float, layer_norm: bool) -> None:
        super().__init__()
        pairs = zip(astuple(spec.observations), astuple(spec.actions), strict=True)
        self.scale = Scale(Columns(*map(torch.cat, pairs)))
        sizes = [len(self.scale.mean), *widths, 1]
        self.network = StackedMlp(2, sizes, normalised_relu if layer_norm else torch.relu_)
        for name, weight in self.network.named_parameters():
            if name.endswith("weight"):  # twins that started alike would stay alike
                nn.init.uniform_(weight, -(weight.shape[1] ** -0.5), weight.shape[1] ** -0.5)
        # Outputs of order 1 reach the values that the log's rewards add up to.
        self.unit = 0.1 * torch.hypot(spec.rewards.mean, spec.rewards.std).item() / (1 - gamma)

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Return both critics' values, as (2, batch)."""
        inputs = self.scale(torch.cat([observations, actions], dim=1))
        return self.unit * self.network(inputs).squeeze(2)

    def lower(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self(observations, actions).min(dim=0).values

    def frozen(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Return the lower value, whose gradient reaches the actions and not the weights."""
        self.network.requires_grad_(False)
        values = self.lower(observations, actions)
        self.network.requires_grad_(True)
        return values
