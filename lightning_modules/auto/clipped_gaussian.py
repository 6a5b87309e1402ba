"""The law of a clone's continuous actions: Gaussian in each column, and clipped to the logged range."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.special import log_ndtr, ndtr, ndtri

from lightning_modules.nn.features import Scale

MIN_STD, MAX_STD = 0.003, 10  # of the logged actions' own. It weighs a step's loss, so it needs a bound
MAX_GAP = 1000  # standard deviations: much further out, the gradient of `log_ndtr` overflows
AT_BOUND = 1e-3  # of the range: an action this near its end may have been clipped


class ClippedGaussian:
    """`outputs` holds the means of the standardised actions, and then what sets their spreads."""

    def __init__(self, outputs: Tensor, scale: Scale) -> None:
        self.scale, (self.mean, spread) = scale, outputs.chunk(2, dim=1)
        log_ratio = softplus(spread / 2 - math.log(MIN_STD)).clamp(max=math.log(MAX_STD / MIN_STD))
        self.std = MIN_STD * log_ratio.exp()

    def surprises(self, actions: Tensor) -> Tensor:
        """Return each column's negative log-likelihood. Within the range, it omits ½ log 2π."""
        gaps, sides = self._gaps(actions), self._sides(actions)
        beyond = -log_ndtr((-sides * gaps).clamp(-MAX_GAP, MAX_GAP))
        return beyond.where(sides != 0, gaps.square() / 2 + self.std.log())

    def uniform_surprises(self, actions: Tensor) -> Tensor:
        """Return the same under a uniform law over the range."""
        scale = self.scale
        density = math.sqrt(2 * math.pi) * scale.std / (scale.high - scale.low).clamp(min=scale.std)
        return -density.where(self._sides(actions) == 0, AT_BOUND).log()

    def noise_of(self, actions: Tensor) -> Tensor:
        """Return their standardised errors. That of a clipped action is drawn from beyond its bound."""
        gaps, sides = self._gaps(actions), self._sides(actions)
        beyond = -sides * ndtri((torch.rand_like(gaps) * ndtr(-sides * gaps)).clamp(min=1e-9))
        return gaps.where(sides == 0, beyond)

    def sample(self, noise: Tensor | None = None) -> Tensor:
        """Draw actions, with the rows of `noise` in the place of Gaussian errors if it is given."""
        if noise is None:
            drawn = torch.randn_like(self.mean)
        else:
            drawn = noise[torch.randint(len(noise), (len(self.mean),), device=noise.device)]
        return self.scale.clip(self.scale.undo(self.mean + self.std * drawn))

    def _gaps(self, actions: Tensor) -> Tensor:
        return (self.scale(actions) - self.mean) / self.std

    def _sides(self, actions: Tensor) -> Tensor:
        """Return 1 at the upper bound, −1 at the lower, and else 0."""
        low, high = self.scale.low, self.scale.high
        margin = AT_BOUND * (high - low)
        return (actions > high - margin).float() - (actions < low + margin).float()


def flatness(noise: Tensor) -> Tensor:
    """Return its mean size over its root mean square, less a Gaussian's. Heavy tails make it negative."""
    return noise.abs().mean() / noise.square().mean().sqrt() - math.sqrt(2 / math.pi)
