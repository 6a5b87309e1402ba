"""A Gaussian squashed into a box."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal, constraints

from datamodules.policies.candidate import move_inside


def squash(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return torch.lerp(low, high, (2 * values).sigmoid())  # (1 + tanh u) / 2 = σ(2u)


class TanhNormal(Distribution):
    """tanh(u), stretched to [low, high], for u ~ N(loc, scale²). The last axis is one action."""

    has_rsample = True

    def __init__(self, loc: Tensor, scale: Tensor, low: Tensor, high: Tensor) -> None:
        self.normal, self.low, self.high = Normal(loc, scale, validate_args=False), low, high
        super().__init__(loc.shape[:-1], loc.shape[-1:], validate_args=False)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {}

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.interval(self.low, self.high), 1)

    def place(self, draws: Tensor) -> Tensor:
        """The actions that these draws of `normal` become."""
        return squash(draws, self.low, self.high)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.place(self.normal.rsample(torch.Size(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        """Finite on the bounds too, where float32 rounds many draws: these count as just inside."""
        inside = move_inside(value, self.low, self.high)
        # Distances to the bounds keep their precision where 1 − a² loses it.
        log_above, log_below = (inside - self.low).log(), (self.high - inside).log()
        log_slope = log_above + log_below - ((self.high - self.low) / 2).log()
        log_prob = self.normal.log_prob((log_above - log_below) / 2) - log_slope
        return log_prob.masked_fill((value < self.low) | (value > self.high), -math.inf).sum(dim=-1)
