"""Representation balancing with stationary distribution estimation."""

import math
from typing import Any, Literal, cast

import torch
from torch import Tensor

from datamodules.batches.transitions import Batch
from datamodules.files.text import amount, listed, printable
from lightning_modules.estimators.alpha_search import AlphaSearch
from lightning_modules.estimators.model import Model
from lightning_modules.nn.losses import flow_imbalance, kernel_ipm_squared, rbf_kernel
from lightning_modules.nn.networks import copy_members
from lightning_modules.ranks import joined_over_ranks, mean_over_ranks
from lightning_modules.stage import require

FIXED_ALPHA = 0.01
ALPHA_CHECKS, CHECKED_STEPS = 20, 2048  # over a fit, and in each


class RepBSDE(Model):
    """`Model`, settled for each policy on the model's loss + α·IPM. With the dot-product kernel,

        IPM² = ‖ mean φ(s,a) − γ·mean m·φ(s′,a′) − (1−γ)·mean φ(s₀,a₀) ‖²,  a′ ~ π(s′), a₀ ~ π(s₀).

    Lee, Lee and Kim, "Representation Balancing Offline Model-based Reinforcement Learning", 2021.
    With `representation="state"`, as in their evaluation experiments, the IPM does not depend on π.

    Args:
        alpha: The IPM's weight. 0 gives `Model` exactly. With null, as in the estimator `repb_sde`, it is the
            largest that costs the model no fit to the log.
        kernel: `dot` takes linear time in the batch, and `rbf` quadratic.
        squared: Use IPM², as the authors' code does, in place of the paper's IPM.
    """

    depends_on_policies = True

    def __init__(
        self,
        alpha: float | None = FIXED_ALPHA,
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
        self.search = AlphaSearch(self.dynamics, self.copies) if self.alpha is None else None

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.alpha is None and "search.alphas" not in checkpoint["state_dict"]:  # from before the search
            self.alpha = self.hparams["alpha"] = FIXED_ALPHA
        super().on_load_checkpoint(checkpoint)

    def before_step(self) -> None:
        super().before_step()
        if self.search is None:
            return
        if self.steps_done == 0:
            copy_members(self.search.twin, self.dynamics.model, slice(None))
        left = self.steps_planned - self.steps_done - 1  # the last step's rate is all but 0
        if self.steps_done and left % math.ceil(self.steps_planned / ALPHA_CHECKS) == 0:
            data = self.problem.data
            steps = data.usable[torch.randint(len(data.usable), (CHECKED_STEPS,), device=data.usable.device)]
            self.search.check(self.models, data[steps], self.fit_optimiser.state, is_last=left == 0)

    def explanation(self) -> list[str]:
        if self.search is None or self.steps_done < 2:
            return super().explanation()
        alphas = self.search.alphas.view(self.copies, -1).mean(dim=1).expand(len(self.spec.policies))
        pairs = zip(self.spec.policies, alphas.tolist(), strict=True)
        chosen = listed([f"{printable(name)} {amount(alpha, 1)}" for name, alpha in pairs])
        return [*super().explanation(), f"The largest balance weights α that cost no fit: {chosen}."]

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
        if self.search is None:
            return fit + cast(float, self.alpha) * ipm.sum()
        twin = self.search.twin
        errors = self.dynamics.resampled(twin.errors(twin(batch.observations, batch.actions), batch), batch)
        return fit + (self.search.alphas * ipm).sum() + errors.mean(dim=1).sum()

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
