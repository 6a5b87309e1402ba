"""Mixture density networks (Bishop, 1994): a mixture of Gaussians for each target, given the inputs."""

from typing import Self

from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn.functional import silu, softplus

from lightning_modules.nn.networks import StackedLinear, StackedMlp

FIRST_QUANTILES = (0.002, 0.05, 0.5, 0.95, 0.998)  # of a target, where its components start
WIDTH = 32
LOWEST_LOG_STD = -5.0
LEAST_TAIL = 1e-4  # of a component, that a draw leaves out


class Mixtures(nn.Module):
    """A stack with a member for each column of the standardised `targets`. Results are (batch, columns)."""

    def __init__(self, inputs: int, targets: Tensor) -> None:
        super().__init__()
        columns, outputs = targets.shape[1], 3 * len(FIRST_QUANTILES)
        self.mlp = StackedMlp(columns, [inputs, WIDTH, WIDTH, outputs], silu, last_gain=0.1)
        self.shortcut = StackedLinear(columns, inputs, outputs, gain=0.01)
        self.first_means = nn.Buffer(targets.quantile(targets.new_tensor(FIRST_QUANTILES), dim=0).T)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Normal]:
        """Return the log-weights and the components, as (batch, columns, components)."""
        outputs = (self.mlp(inputs) + self.shortcut(inputs)).transpose(0, 1)
        logits, means, log_stds = outputs.chunk(3, dim=2)
        stds = (LOWEST_LOG_STD + softplus(log_stds - 1 - LOWEST_LOG_STD)).exp()
        return logits.log_softmax(dim=2), Normal(means + self.first_means, stds, validate_args=False)

    def keep(self, columns: Tensor) -> Self:
        """Drop the other columns' members."""
        for weight in (*self.parameters(), self.first_means):
            weight.data = weight.data[columns]
        return self

    def log_density(self, inputs: Tensor, targets: Tensor) -> Tensor:
        log_weights, components = self(inputs)
        return (log_weights + components.log_prob(targets[..., None])).logsumexp(dim=2)

    def cdf(self, inputs: Tensor, targets: Tensor) -> Tensor:
        log_weights, components = self(inputs)
        return (log_weights.exp() * components.cdf(targets[..., None])).sum(dim=2)

    def draw(self, inputs: Tensor, uniform: Tensor) -> Tensor:
        """Turn uniform numbers into draws that rise with them. One picks a component and a place in it."""
        log_weights, components = self(inputs)
        order = components.mean.argsort(dim=2)
        weights = log_weights.exp().gather(2, order)
        beyond = uniform[..., None] - (weights.cumsum(dim=2) - weights)
        chosen = (beyond[..., 1:] >= 0).sum(dim=2, keepdim=True)
        within = (beyond / weights).gather(2, chosen).nan_to_num().clamp(LEAST_TAIL, 1 - LEAST_TAIL)
        return components.icdf(within).gather(2, order.gather(2, chosen))[..., 0]
