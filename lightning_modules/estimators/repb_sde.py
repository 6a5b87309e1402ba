"""Representation balancing with stationary distribution estimation."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from datamodules.batches.transitions import Batch
from datamodules.files.text import listed, printable
from lightning_modules.estimators.model import Model
from lightning_modules.nn.losses import flow_imbalance, kernel_ipm_squared, rbf_kernel
from lightning_modules.nn.networks import copy_members
from lightning_modules.ranks import joined_over_ranks, mean_over_ranks
from lightning_modules.stage import require
from lightning_modules.world_models.dynamics import HELD_OUT_ROWS, TOLERANCE

FIRST_ALPHA, ALPHA_FACTOR = 10.0, 10**-0.5  # the top of the paper's grid, and half of its step
ALPHA_CHECKS = 20  # over a fit


class RepBSDE(Model):
    """`Model`, settled for each policy on the model's loss + α·IPM. With the dot-product kernel,

        IPM² = ‖ mean φ(s,a) − γ·mean m·φ(s′,a′) − (1−γ)·mean φ(s₀,a₀) ‖²,  a′ ~ π(s′), a₀ ~ π(s₀).

    Lee, Lee and Kim, "Representation Balancing Offline Model-based Reinforcement Learning", 2021.
    With `representation="state"`, as in their evaluation experiments, the IPM does not depend on π.

    Args:
        alpha: The IPM's weight. 0 gives `Model` exactly. By default it is the largest that costs no fit: a
            plain twin trains alongside, and a model that falls behind it goes on from the twin's weights
            with a lower α.
        kernel: `dot` takes linear time in the batch, and `rbf` quadratic.
        squared: Use IPM², as the authors' code does, in place of the paper's IPM.
    """

    depends_on_policies = True

    def __init__(
        self,
        alpha: float | None = None,
        kernel: Literal["dot", "rbf"] = "dot",
        squared: bool = False,
        **model: Any,
    ) -> None:
        super().__init__(**model)
        require(alpha is None or alpha >= 0, "alpha", alpha, "null, or 0 or more")
        self.save_hyperparameters()
        self.alpha, self.kernel, self.squared = alpha, kernel, squared

    @property
    def copies(self) -> int:
        depends_on_policy = self.alpha != 0 and self.dynamics.representation == "state_action"
        return len(self.spec.policies) if depends_on_policy else 1

    def build(self) -> None:
        super().build()
        if self.alpha is None:
            self.twin = self.dynamics.network(self.dynamics.ensemble)
            self.alphas = nn.Buffer(torch.full((self.copies * self.dynamics.ensemble,), FIRST_ALPHA))

    def before_step(self) -> None:
        super().before_step()
        if self.alpha is not None:
            return
        left = self.steps_planned - self.steps_done - 1  # the last step's rate is all but 0
        if self.steps_done == 0:
            copy_members(self.twin, self.dynamics.model, slice(None))
        elif left % math.ceil(self.steps_planned / ALPHA_CHECKS) == 0:
            self._lower_costly_alphas()

    @torch.no_grad()
    def _lower_costly_alphas(self) -> None:
        data = self.problem.data
        batch = data[data.usable[:: math.ceil(len(data.usable) / HELD_OUT_ROWS)]]
        balanced, plain = (torch.stack(each.misfits(batch)) for each in (self.models, self.twin))
        keeps_up = (balanced <= plain.repeat(1, self.copies) + TOLERANCE).all(dim=0)
        self.alphas.copy_(self.alphas.where(keeps_up, self.alphas * ALPHA_FACTOR))
        for weight, twin in zip(self.models.parameters(), self.twin.parameters(), strict=True):
            weight.copy_(weight.where(keeps_up[:, None, None], twin.repeat(self.copies, 1, 1)))

    def explanation(self) -> list[str]:
        if self.alpha is not None or not self.steps_done:
            return super().explanation()
        alphas = self.alphas.view(self.copies, -1).mean(dim=1).expand(len(self.spec.policies))
        chosen = [
            f"{printable(name)} {alpha:.1g}" for name, alpha in zip(self.spec.policies, alphas, strict=True)
        ]
        return [*super().explanation(), f"The largest balance weights α that cost no fit: {listed(chosen)}."]

    def loss(self, batch: Batch) -> Tensor:
        if self.alpha == 0:
            return super().loss(batch)
        models, problem = self.models, self.problem
        logged = models.represent(batch.observations, models.features.of_actions(batch.actions))
        following = self._represent(
            batch.next_observations, problem.next_choices(batch.steps, self.steps_done)
        )
        starting = self._represent(*problem.random_starts(max(len(batch.steps) // 4, 1)))
        ipm = self.ipm_squared(logged, following, starting, batch.terminated)
        ipm = ipm if self.squared else (ipm + 1e-12).sqrt()
        fit = self.fit_loss(models.decode(logged, batch.actions), batch)
        if self.alpha is not None:
            return fit + self.alpha * ipm.sum()
        errors = self.twin.errors(self.twin(batch.observations, batch.actions), batch)
        return fit + (self.alphas * ipm).sum() + self.dynamics.resampled(errors, batch).mean(dim=1).sum()

    def ipm_squared(self, logged: Tensor, following: Tensor, starting: Tensor, terminated: Tensor) -> Tensor:
        gamma = 1 - 1 / self.spec.effective_horizon  # under a horizon, the discount that looks as far ahead
        if self.kernel == "rbf":
            logged, following, starting = (joined_over_ranks(x, -2) for x in (logged, following, starting))
            terminated = joined_over_ranks(terminated, 0)
            return kernel_ipm_squared(logged, following, starting, terminated, gamma, rbf_kernel)
        imbalance = mean_over_ranks(flow_imbalance(logged, following, starting, terminated, gamma))
        return imbalance.square().sum(dim=-1)

    def _represent(self, observations: Tensor, choices: Tensor) -> Tensor:
        """φ at an action that each model's policy draws."""
        if not self.models.sees_action:
            return self.models.represent(observations, choices)
        if self.spec.action_count:  # one draw for all the policies, so that none depends on the others
            draws = torch.rand(len(observations), 1, device=choices.device)
            choices = (choices.cumsum(dim=2)[..., :-1] <= draws).sum(dim=2)
        actions = self.models.features.of_actions(choices)
        return self.models.represent(observations, actions.repeat_interleave(self.dynamics.ensemble, dim=0))
