"""The base of estimators that run the policies in a world model, and the plain one among them."""

import math
from collections.abc import Callable, Iterator
from inspect import signature
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from datamodules.batches.transitions import Batch
from datamodules.checks.coverage import unfinished_warnings
from datamodules.findings import Finding
from datamodules.policies.candidate import Candidate
from datamodules.problem import Problem
from lightning_modules.estimator import Estimator
from lightning_modules.estimators.fqe import values_at_starts
from lightning_modules.latent.state import LatentState
from lightning_modules.nn.networks import copy_members
from lightning_modules.stage import require
from lightning_modules.world_models.dynamics import Dynamics, Optimiser
from lightning_modules.world_models.dynamics_network import Likelihood, Prediction, Representation
from lightning_modules.world_models.open_loop import action_warnings
from lightning_modules.world_models.returns import RolloutSummary, default_rollouts, summarise_rollouts
from lightning_modules.world_models.rollouts import WorldModel
from lightning_modules.world_models.side_models import SideModels
from lightning_modules.world_models.simulation import Simulation
from lightning_modules.world_models.table import TabularQ, fits_a_table

MANY_POLICIES = 16  # with more, the rollouts would cost more than the training
MAX_OUTSIDE_SHARE = 0.05  # of the rollouts' steps: all 43 large misses on the tuning logs had more


class ModelBased(Estimator):
    """Values each policy by its rollouts from the log's start states. A subclass writes `world_model`."""

    rollouts: int | None = None  # for each policy
    summarise: Callable[..., RolloutSummary] = staticmethod(summarise_rollouts)  # or a cache of it

    def world_model(self) -> WorldModel:
        """Return the fitted model."""
        raise NotImplementedError

    def world_models(self) -> Iterator[WorldModel]:
        """Yield the model that each policy runs in."""
        return repeat(self.world_model(), len(self.spec.policies))

    def refusal(self, problem: Problem, candidate: Candidate) -> str | None:
        if problem.data.has_policy_stream and not (self.takes_images and problem.log.has_images):
            return Finding("second_stream_not_modelled")
        return super().refusal(problem, candidate)

    def values_from(self, starts: Tensor, policy_starts: Tensor | None = None) -> Tensor:
        self.to(self.problem.data.rows.device)  # a Trainer leaves it on the CPU
        return self._values_at(starts.to(self.device)).to(starts.device)

    def _values_at(self, starts: Tensor) -> Tensor:
        repeats = math.ceil(self._rollouts() / len(starts))
        summaries = self._summaries(starts.repeat_interleave(repeats, dim=0))
        return torch.stack([each.values.view(-1, repeats).mean(dim=1) for each in summaries])

    def values(self) -> tuple[Tensor, list[list[str]]]:
        starts, rollouts = self.problem.data.starts, self._rollouts()
        if len(starts) > 8 * rollouts:
            starts = starts[torch.randperm(len(starts))[: 8 * rollouts]]
        thins = self.rollouts is None and len(self.spec.policies) > MANY_POLICIES
        summaries = self._summaries(starts.repeat_interleave(math.ceil(rollouts / len(starts)), dim=0), thins)
        warnings = [unfinished_warnings(self.problem, each.unfinished) for each in summaries]
        for own, summary in zip(warnings, summaries, strict=True):
            if summary.outside > MAX_OUTSIDE_SHARE:
                own.append(Finding("rollouts_leave_range", share=summary.outside))
        return torch.stack([each.values.mean() for each in summaries]), warnings

    def _rollouts(self) -> int:
        return self.rollouts or default_rollouts(self.problem)

    def _summaries(self, starts: Tensor, thins: bool = False) -> list[RolloutSummary]:
        pairs = zip(self.world_models(), self.problem.candidates, strict=True)
        return [self.summarise(model, policy, starts, self.problem, thins=thins) for model, policy in pairs]


class Model(ModelBased):
    """Fits the next observation, the reward and the endings by maximum likelihood, and runs the policies.

    Training ends with a short settling phase at a lower rate. `repb_sde` and `repbm` add their terms to
    that phase, so all three get the same training.

    Args:
        steps: Of the likelihood fit. By default they are chosen from the size of the log.
        width: Of the hidden layers: by default from 64 to 200, by the size of the observation and of the log.
        representation: Whether φ sees the action, or each action has a head of its own.
        likelihood: `student` and `gaussian` learn the noise too; `squared` error gives a deterministic model.
        ensemble: How many models to fit, on bootstrap resamples if more than one. Rollouts follow their mean.
        optimiser: Of the likelihood fit. `adam` needs about four times the steps, at a third of the rate.
        early_stopping: Hold episodes out, and keep the weights that did best on them.
        settling_steps: By default a sixteenth of the likelihood fit's, and at least 200.
        rollouts: For each policy. By default as many as take 300,000 steps, or 100,000 on wide
            observations, and at least 256. With more than 16 policies, those thin out as their weight falls.
        exact_tables: Model a log of few states and actions by its counts, with no network.
        latent: For a log of images, settings of the `StateEncoder`, whose states the model then predicts.
        settling_rate: By default a fiftieth of `learning_rate`, or a tenth with `adam`.
        linear_rewards: Let rewards pass the log's range where they are linear in the state. That trusts the
            dynamics beyond the log, so turn it off for a rough model.
    """

    uses_ending_rule = True
    takes_images = True
    depends_on_policies = False
    progress_checks = 3

    def __init__(
        self,
        steps: int | None = None,
        batch_size: int = 512,
        learning_rate: float = 1e-2,
        width: int | None = None,
        representation: Representation = "state_action",
        likelihood: Likelihood = "student",
        ensemble: int = 1,
        settling_steps: int | None = None,
        rollouts: int | None = None,
        exact_tables: bool = True,
        optimiser: Optimiser = "soap",
        early_stopping: bool = True,
        latent: dict[str, Any] | None = None,
        settling_rate: float | None = None,
        linear_rewards: bool = True,
    ) -> None:
        require(
            settling_rate is None or settling_rate > 0, "settling_rate", settling_rate, "a number above 0"
        )
        rate = settling_rate or learning_rate / (10 if optimiser == "adam" else 50)
        super().__init__(settling_steps, batch_size, rate)
        require(rollouts is None or rollouts >= 1, "rollouts", rollouts, "1 or more")
        self.save_hyperparameters()
        self.rollouts, self.exact_tables, self.linear_rewards = rollouts, exact_tables, linear_rewards
        shared = signature(Dynamics).parameters
        SideModels.add_to(self)
        self.stages["dynamics"] = Dynamics.from_settings({name: self.hparams[name] for name in shared})
        LatentState.add_to(self, latent).encoder.is_enabled = self.takes_images

    @property
    def dynamics(self) -> Dynamics:
        return self.stage("dynamics", Dynamics)

    @property
    def copies(self) -> int:
        """The number of copies of the ensemble: one, or one for each policy."""
        return 1

    @property
    def purpose(self) -> str:
        return "settling"

    @property
    def is_exact(self) -> bool:
        return self.exact_tables and fits_a_table(self.spec)

    def build(self) -> None:
        for stage in self.all_stages():
            stage.is_needed = not self.is_exact
        self.models = self.dynamics.network(self.copies * self.dynamics.ensemble)

    def default_steps(self) -> int:
        return max(200, self.dynamics.wanted_steps() // 16)

    def before_step(self) -> None:
        if self.steps_done == 0:
            copy_members(self.models, self.dynamics.model, slice(None))

    def loss(self, batch: Batch) -> Tensor:
        return self.fit_loss(self.models(batch.observations, batch.actions), batch)

    def fit_loss(self, predicted: Prediction, batch: Batch, weights: Tensor | float = 1.0) -> Tensor:
        return (
            (self.dynamics.resampled(self.models.errors(predicted, batch), batch) * weights).mean(dim=1).sum()
        )

    def _values_at(self, starts: Tensor) -> Tensor:
        starts = LatentState.of(self).first_states(starts)
        if self.is_exact:
            return values_at_starts(TabularQ(self.problem), self.problem, starts)
        if self._is_solvable:
            return torch.stack(
                [model.solve(index, starts) for index, model in enumerate(self.world_models())]
            )
        return super()._values_at(starts)

    def values(self) -> tuple[Tensor, list[list[str]]]:
        shared = SideModels.of(self).endings.warnings()
        if self.is_exact or self._is_solvable:
            return self.values_from(self.problem.data.starts).mean(dim=1), [
                shared for _ in self.spec.policies
            ]
        values, warnings = super().values()
        model = next(self.world_models())
        if LatentState.of(self).is_used:  # noise in a learned state can drown what the actions do
            shared = shared + action_warnings(model, self.problem)
        elif model.noise.ignored_jumps:
            shared = [*shared, Finding("jumps_ignored", columns=model.noise.ignored_jumps)]
        return values, [
            shared + own + more for own, more in zip(warnings, LatentState.of(self).warnings(), strict=True)
        ]

    def explanation(self) -> list[str]:
        return LatentState.of(self).explanation()

    def world_models(self) -> Iterator[Simulation]:
        size, model, sides = self.dynamics.ensemble, self.dynamics.model, SideModels.of(self)
        for copy in range(self.copies):
            if self.steps_done:
                model = self.dynamics.network(size).to(self.problem.data.rows.device)
                copy_members(model, self.models, slice(copy * size, (copy + 1) * size))
            simulation = Simulation(
                model, self.dynamics.reward_model(), sides, self.problem, self.linear_rewards
            )
            yield from repeat(simulation, len(self.spec.policies) // self.copies)

    @property
    def _is_solvable(self) -> bool:
        return self.spec.is_finite and self.spec.action_count > 0 and self.problem.states.is_trivial
