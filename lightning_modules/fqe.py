"""Fitted Q evaluation."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from datamodules.transitions import Batch
from lightning_modules.action_values import ActionValues
from lightning_modules.estimator import Estimator
from lightning_modules.losses import bellman_target
from lightning_modules.networks import move_towards, normalised_silu
from lightning_modules.stage import require


class FQE(Estimator):
    """Minimises mean (Q(s,a) − r − γ·m·Q̄(s′,π))², and gives mean Q̄(s₀,π). Q̄ trails Q.

    Le, Voloshin and Yue, "Batch Policy Learning under Constraints", 2019.

    Args:
        widths: Of each policy's hidden layers.
        target_rate: The share of the way that Q̄ moves towards Q at each step.
    """

    def __init__(
        self,
        steps: int | None = None,
        batch_size: int = 256,
        learning_rate: float = 3e-3,
        widths: Sequence[int] = (64, 64),
        target_rate: float = 0.1,
    ) -> None:
        super().__init__(steps, batch_size, learning_rate)
        require(0 < target_rate <= 1, "target_rate", target_rate, "a number in (0, 1]")
        self.save_hyperparameters()
        self.widths, self.target_rate = widths, target_rate

    def build(self) -> None:
        self.q = ActionValues(self.spec, self.widths, normalised_silu, last_gain=0.1)
        self.target = copy.deepcopy(self.q).requires_grad_(False)
        self.centre, self.scale = self.spec.returns_to_go.mean.item(), self.spec.returns_to_go.std.item()

    def default_steps(self) -> int:
        return max(4000, math.ceil(8 / (self.target_rate * (1 - self.spec.gamma))))

    def before_step(self) -> None:
        move_towards(self.target, self.q, self.target_rate)

    def loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            choices = self.problem.next_choices(batch.steps, self.steps_done)
            next_values = self.state_values(batch.next_observations, choices)
            target = bellman_target(batch.rewards, next_values, batch.terminated, self.spec.gamma)
            target = (target.clamp(*self.spec.return_range) - self.centre) / self.scale
        return (self.q(batch.observations, batch.actions) - target).square().mean(dim=1).sum()

    def action_values(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.centre + self.scale * self.target(observations, actions)

    def state_values(self, observations: Tensor, choices: Tensor) -> Tensor:
        return self.centre + self.scale * self.target.expected(observations, choices)

    def values(self) -> tuple[Tensor, list[list[str]]]:
        starts, choices = self.problem.data.starts, self.problem.start_choices
        values = torch.stack([self.state_values(starts, draw) for draw in choices]).double().mean(dim=(0, 2))
        return values, [[] for _ in values]
