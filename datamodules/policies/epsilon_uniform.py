"""ε-exploration for continuous actions."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from datamodules.policies.densities import log_density


class EpsilonUniform(Distribution):
    """With chance `epsilon` the whole action is uniform within the bounds. Otherwise it is `usual`'s."""

    def __init__(self, usual: Distribution | Tensor, epsilon: float, low: Tensor, high: Tensor) -> None:
        self.usual, self.epsilon, self.low, self.high = usual, epsilon, low, high
        shape = usual.shape if isinstance(usual, Tensor) else usual.batch_shape + usual.event_shape
        super().__init__(shape[:1], torch.Size([shape[1:].numel()]), validate_args=False)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {}

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        count, rows = torch.Size(sample_shape), self.batch_shape
        if isinstance(self.usual, Tensor):
            usual = self.usual.reshape(*rows, -1).expand(*count, *rows, -1)
        else:
            usual = self.usual.sample(count).reshape(*count, *rows, -1)
        uniform = torch.lerp(self.low.to(usual), self.high.to(usual), torch.rand_like(usual))
        return uniform.where(torch.rand_like(usual[..., :1]) < self.epsilon, usual)

    def log_prob(self, value: Tensor) -> Tensor:
        assert isinstance(self.usual, Distribution), "a fixed action has no density"
        low, high = self.low.to(value), self.high.to(value)
        inside = ((low <= value) & (value <= high)).all(dim=-1)
        uniform = (self.epsilon * inside).log() - (high - low).expand_as(value).log().sum(dim=-1)
        usual = value.new_tensor(1 - self.epsilon).log() + log_density(self.usual, value)
        return torch.logaddexp(uniform, usual)
