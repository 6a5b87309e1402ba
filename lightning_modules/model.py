"""The plain model-based estimator, and the base of those that adapt its model to each policy."""

import math
from statistics import fmean

import torch
from torch import Tensor

from datamodules.policies.candidate import Candidate
from datamodules.problem import Problem
from datamodules.seeding import seeded
from datamodules.transitions import Batch
from lightning_modules.dynamics import Dynamics, Likelihood, Prediction, Representation
from lightning_modules.endings import Endings
from lightning_modules.estimator import Estimator
from lightning_modules.fqe import values_at_starts
from lightning_modules.networks import copy_members
from lightning_modules.simulation import Outcome, Simulation, rollout_length
from lightning_modules.stage import require
from lightning_modules.table import TableValues, fits_a_table

ROLLOUT_STEPS = 300_000  # for each policy, by default
OUTSIDE_SHARE = 0.1


class Model(Estimator):
    """Fits the next observation, the reward and the endings by maximum likelihood, and runs the policies.

    Training ends with a short settling phase at a lower rate. `repb_sde` and `repbm` add their terms to
    that phase, so all three get the same training.

    Args:
        steps: Of the likelihood fit. By default they are chosen from the size of the log.
        width: Of the hidden layers: by default 64, or 200 for more than eight continuous columns.
        representation: Whether φ sees the action, or each action has a head of its own.
        likelihood: `gaussian` learns the noise too; `squared` error gives a deterministic model.
        ensemble: How many models to fit, on bootstrap resamples if more than one. Values are their mean.
        settling_steps: By default a sixteenth of the likelihood fit's, and at least 500.
        rollouts: For each policy. By default as many as take 300,000 steps, and at least 256.
        exact_tables: Model a log of few states and actions by its counts, with no network.
    """

    uses_ending_rule = True
    progress_checks = 3

    def __init__(
        self,
        steps: int | None = None,
        batch_size: int = 256,
        learning_rate: float = 3e-3,
        width: int | None = None,
        representation: Representation = "state_action",
        likelihood: Likelihood = "gaussian",
        ensemble: int = 1,
        settling_steps: int | None = None,
        rollouts: int | None = None,
        exact_tables: bool = True,
    ) -> None:
        super().__init__(settling_steps, batch_size, learning_rate / 10)
        require(rollouts is None or rollouts >= 1, "rollouts", rollouts, "1 or more")
        self.save_hyperparameters()
        self.rollouts, self.exact_tables = rollouts, exact_tables
        shared = ("steps", "batch_size", "learning_rate", "width", "representation", "likelihood", "ensemble")
        self.stages["endings"] = Endings.from_settings({})
        self.stages["dynamics"] = Dynamics.from_settings({name: self.hparams[name] for name in shared})

    @property
    def dynamics(self) -> Dynamics:
        return self.stage("dynamics", Dynamics)

    @property
    def copies(self) -> int:
        """Of the ensemble: one, or one for each policy."""
        return 1

    @property
    def purpose(self) -> str:
        return "settling"

    def refusal(self, problem: Problem, candidate: Candidate) -> str | None:
        if problem.data.has_policy_stream:
            return (
                "The policies read a second stream of observations, which a model does not predict. Use fqe."
            )
        return super().refusal(problem, candidate)

    @property
    def is_exact(self) -> bool:
        return self.exact_tables and fits_a_table(self.spec)

    def build(self) -> None:
        for stage in self.all_stages():
            stage.is_needed = not self.is_exact
        self.models = self.dynamics.network(self.copies * self.dynamics.ensemble)

    def default_steps(self) -> int:
        return max(500, self.dynamics.wanted_steps() // 16)

    def before_step(self) -> None:
        if self.steps_done == 0:
            copy_members(self.models, self.dynamics.model, slice(None))

    def loss(self, batch: Batch) -> Tensor:
        return self.fit_loss(self.models(batch.observations, batch.actions), batch)

    def fit_loss(self, predicted: Prediction, batch: Batch, weights: Tensor | float = 1.0) -> Tensor:
        return (
            (self.dynamics.resampled(self.models.errors(predicted, batch), batch) * weights).mean(dim=1).sum()
        )

    def values_from(self, starts: Tensor) -> Tensor:
        if self.is_exact:
            return values_at_starts(TableValues(self.problem), self.problem, starts)
        repeats = math.ceil(self._rollouts() / len(starts))
        outcomes = self._outcomes(starts.repeat_interleave(repeats, dim=0))
        return torch.stack([outcome.values.view(-1, repeats).mean(dim=1) for outcome in outcomes])

    def values(self) -> tuple[Tensor, list[list[str]]]:
        starts, rollouts = self.problem.data.starts, self._rollouts()
        shared = self.stage("endings", Endings).warnings()
        if self.is_exact:
            return self.values_from(starts).mean(dim=1), [shared for _ in self.spec.policies]
        if len(starts) > 8 * rollouts and not self._is_solvable:
            starts = starts[torch.randperm(len(starts))[: 8 * rollouts]]
        outcomes = self._outcomes(starts.repeat_interleave(math.ceil(rollouts / len(starts)), dim=0))
        leaves = "In the model, {:.0%} of this policy's steps leave the range of the log's observations."
        warnings = [
            [*shared, *[leaves.format(each.outside)] * (each.outside > OUTSIDE_SHARE)] for each in outcomes
        ]
        return torch.stack([outcome.values.mean() for outcome in outcomes]), warnings

    @property
    def _is_solvable(self) -> bool:
        return self.spec.is_finite and self.spec.action_count > 0

    def _rollouts(self) -> int:
        """For each member."""
        rollouts = self.rollouts or min(max(256, ROLLOUT_STEPS // rollout_length(self.problem)), 8192)
        return math.ceil(rollouts / self.dynamics.ensemble)

    def _outcomes(self, starts: Tensor) -> list[Outcome]:
        outcomes = []
        for index, policy in enumerate(self.problem.candidates):
            if index < self.copies:
                simulations = [self._simulation(index, member) for member in range(self.dynamics.ensemble)]
            # The same noise for all the policies, which steadies their differences.
            with seeded(self.problem.seed, "rollouts"):
                by_member = [
                    each.solve(index, starts) if self._is_solvable else each.roll_out(policy, starts)
                    for each in simulations
                ]
            values, outside = zip(*by_member, strict=True)
            outcomes.append(Outcome(torch.stack(values).mean(dim=0), fmean(outside)))
        return outcomes

    def _simulation(self, copy: int, member: int) -> Simulation:
        source = self.models if self.steps_done else self.dynamics.model
        place = member + (copy * self.dynamics.ensemble if self.steps_done else 0)
        model = self.dynamics.network(members=1).to(self.problem.data.rows.device)
        copy_members(model, source, slice(place, place + 1))
        return Simulation(model, self.stage("endings", Endings), self.problem)
