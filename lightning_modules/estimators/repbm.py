"""Step-wise representation balancing."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.batches.transitions import Batch
from datamodules.findings import Finding
from datamodules.log import Log
from datamodules.policies.candidate import Candidate
from datamodules.problem import Problem
from datamodules.spaces import Discrete
from lightning_modules.estimators.model import Model
from lightning_modules.estimators.weights import log_weights
from lightning_modules.nn.losses import group_imbalance
from lightning_modules.ranks import joined_over_ranks
from lightning_modules.stage import require
from lightning_modules.world_models.dynamics_network import Representation


class RepBM(Model):
    """`Model`, settled for each policy on mean[(1 + Fₜ/ûₜ)·loss] + α·‖mean_F φ(s) − mean_C φ(s)‖².

    An episode is factual (F) while all its actions are the policy's, and counterfactual (C) at the step
    where it first departs. ûₜ is the share of all episodes that are factual at t. Each batch comes from one
    time step. Liu et al., "Representation Balancing MDPs for Off-Policy Policy Evaluation", 2018.

    Args:
        alpha: The weight of the balance term.
        step_batch_size: Episodes in a batch. A time step that fewer episodes reach is left out.
    """

    takes_images = False  # it needs a deterministic policy, which a clone is not
    depends_on_policies = True

    def __init__(
        self,
        alpha: float = 0.01,
        step_batch_size: int = 40,
        representation: Representation = "state",
        **model: Any,
    ) -> None:
        super().__init__(representation=representation, **model)
        require(alpha >= 0, "alpha", alpha, "0 or more")
        require(step_batch_size >= 1, "step_batch_size", step_batch_size, "1 or more")
        self.save_hyperparameters()
        self.alpha, self.step_batch_size = alpha, step_batch_size

    @property
    def copies(self) -> int:
        return len(self.spec.policies)

    def refusal(self, problem: Problem, candidate: Candidate) -> str | None:
        if not isinstance(candidate.space, Discrete):
            return Finding("repbm_continuous_actions")
        if (problem.choices[0, problem.candidates.index(candidate)].amax(dim=1) < 1 - 1e-6).any():
            return Finding("repbm_random_policy")
        return super().refusal(problem, candidate)

    def loss(self, batch: Batch) -> Tensor:
        time = np.random.default_rng([self.problem.seed, self.steps_done]).integers(len(self._steps_by_time))
        steps = self._steps_by_time[time]  # the same time step on every rank
        picks = torch.randperm(len(steps), device=steps.device)[: self.step_batch_size]
        batch = self.problem.data[steps[picks]]
        weights, factual, counterfactual = (
            each[:, batch.steps].repeat_interleave(self.dynamics.ensemble, dim=0) for each in self._groups
        )
        represented = self.models.represent(
            batch.observations, self.models.features.of_actions(batch.actions)
        )
        fit = self.fit_loss(self.models.decode(represented, batch.actions), batch, weights)
        groups = (joined_over_ranks(each, 1) for each in (represented, factual, counterfactual))
        return fit + self.alpha * group_imbalance(*groups).sum()

    @cached_property
    def _groups(self) -> list[Tensor]:
        data = self.problem.data
        agrees = self.problem.choices[0][:, data.rows, data.actions] > 0.5
        return [each.to(data.rows.device) for each in factual_groups(agrees.cpu(), self.problem.log)]

    @cached_property
    def _steps_by_time(self) -> list[Tensor]:
        usable = self.problem.data.usable
        times = self.problem.log.times[usable.cpu()]
        counts = np.bincount(times)
        groups = usable[np.argsort(times, kind="stable")].split(counts.tolist())
        return [steps for steps in groups if len(steps) >= min(self.step_batch_size, counts.max())]


def factual_groups(agrees: Tensor, log: Log) -> tuple[Tensor, Tensor, Tensor]:
    """Each (policies, steps): the weight 1 + F/û, F and C, from whether each action is the policy's."""
    departures = log_weights(agrees.double() - 1, log).neg()
    factual, counterfactual = departures == 0, (departures == 1) & ~agrees
    times = torch.from_numpy(log.times)
    counts = torch.zeros(len(agrees), int(log.lengths.max())).index_add(1, times, factual.float())
    return 1 + factual * log.episodes / counts[:, times].clamp(min=1), factual, counterfactual
