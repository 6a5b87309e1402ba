"""The base of every estimator, and what it gives back."""

import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from datamodules.batches.choices import choices_at
from datamodules.batches.seeding import seeded
from datamodules.checks.coverage import (
    coverage_warnings,
    frame_warnings,
    memory_warnings,
    state_warnings,
    unfinished_warnings,
    unused_steps_warnings,
)
from datamodules.checks.unusual_actions import unusual_action_warnings
from datamodules.errors import InputError
from datamodules.findings import Finding
from datamodules.policies.candidate import Candidate
from datamodules.problem import Problem
from lightning_modules.stage import Stage
from lightning_modules.world_models.table import TabularMdp

Status = Literal["ok", "diverged", "not_applicable", "failed"]
Trust = Literal["high", "medium", "low"]

DIVERGED_BEYOND = 10  # times the largest return that the log's rewards allow
FEW_EPISODES = 10


@dataclass
class Part:
    """One method's value for one policy, and its share in a blend."""

    estimator: str
    value: float | None
    weight: float


@dataclass
class Estimate:
    """One policy's value. Unless `status` is "ok", there is none, and `warnings` says why.

    Args:
        trust: `warnings` holds the reasons if it is not "high".
        draws: Equally likely values, given the log. They are joint: the i-th of every policy belong together.
        logger_draws: The same for the logging policy.
        parts: What a blend was made of.
    """

    policy: str
    value: float | None
    status: Status = "ok"
    warnings: tuple[str, ...] = ()
    trust: Trust | None = None
    draws: tuple[float, ...] = ()
    logger_draws: tuple[float, ...] = ()
    parts: tuple[Part, ...] = ()

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The warnings as records."""
        return tuple(map(Finding.of, self.warnings))

    def within(self, low: float, high: float) -> "Estimate":
        """Return it with its value and its draws kept to the values that a policy can have."""
        value, *draws = np.clip([self.value or 0.0, *self.draws], low, high).tolist()
        logger_draws = tuple(np.clip(self.logger_draws, low, high).tolist())
        return replace(
            self, value=None if self.value is None else value, draws=tuple(draws), logger_draws=logger_draws
        )


class Estimator(Stage):
    """A stage that gives every policy a value. A subclass writes `values`, and perhaps `refusal`.

    `Trainer.predict` returns one batch: a list with an `Estimate` for each policy.
    """

    uses_ending_rule = False
    takes_images = False
    learns_from_transitions = True  # False if it only reweights logged rewards
    progress_checks = 10  # how often it is worth scoring during training
    fitted_on: dict[str, Any] | None = None
    _judges_the_log_itself = False  # True if it has its own checks of coverage and of the log's size

    def values(self) -> tuple[Tensor, list[list[str]]]:
        """Each policy's value, in the log's reward units, and each policy's warnings."""
        raise NotImplementedError

    def values_from(self, starts: Tensor, policy_starts: Tensor | None = None) -> Tensor | None:
        """(policies, starts): the value from each observation, if the method has one.

        `policy_starts` is what the policies see there, if they read a second stream. Where the state
        is more than the observation, `starts` are states: see `problem.states.first`.
        """
        return None

    def values_in(self, groups: Sequence[np.ndarray]) -> list[tuple[Tensor, list[list[str]]]] | None:
        """As `values`, for each group of episodes, with the warnings that are the group's own."""
        by_start = self.values_from(self.problem.data.starts)
        if by_start is None:
            return None
        return [(by_start[:, episodes].mean(dim=1), [[] for _ in by_start]) for episodes in groups]

    def explanation(self) -> list[str]:
        """After `estimate`: what it chose and why, if it had a choice."""
        return []

    def refusal(self, problem: Problem, candidate: Candidate) -> str | None:
        """Why the method does not apply to this policy on this log, if it does not."""
        if problem.log.has_images and not self.takes_images:
            return Finding("needs_vectors")
        if problem.spec.transitions == 0:
            return Finding("no_transitions")
        return None

    def refusals(self, problem: Problem) -> list[str | None]:
        with seeded(problem.seed):
            return [self.refusal(problem, candidate) for candidate in problem.candidates]

    @torch.no_grad()
    def estimate(self) -> list[Estimate]:
        """The estimates on the problem that it was last given."""
        names, refusals = self.spec.policies, self.refusals(self.problem)
        if all(refusals):
            return [
                Estimate(name, None, "not_applicable", (refusal,))
                for name, refusal in zip(names, filter(None, refusals), strict=True)
            ]
        self.to(self.problem.data.rows.device)  # a Trainer leaves it on the CPU
        with seeded(self.problem.seed, "estimate"):
            values, warnings = self._checked_values()
        shared, coverage = self._shared_warnings(), self._coverage_warnings()
        return [
            Estimate(name, None, "not_applicable", (refusal,))
            if refusal
            else self.range_checked(name, value, [*shared, *own, *covered])
            for name, refusal, value, own, covered in zip(
                names,
                refusals,
                (values.double() + self.problem.value_offset).tolist(),
                warnings,
                coverage,
                strict=True,
            )
        ]

    def predict_step(self, starts: Tensor) -> list[Estimate]:
        return [] if self.trainer.sanity_checking else self.estimate()

    def test_step(self, starts: Tensor) -> list[Estimate]:  # type: ignore[override]
        """Log each policy's value, so that `Trainer.test` and `Trainer.validate` return them."""
        estimates = self.predict_step(starts)
        values = {
            f"value/{each.policy}": math.nan if each.value is None else each.value for each in estimates
        }
        self.log_dict(values, batch_size=1)
        return estimates

    validation_step = test_step  # type: ignore[assignment]

    def attach(self, problem: Problem) -> None:
        if not problem.candidates:
            raise InputError("There is no policy to evaluate. Give the Problem a dict of policies.")
        super().attach(problem)
        self._check_same_policies()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["ope_bench"]["fitted_on"] = self.fitted_on

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.fitted_on = checkpoint["ope_bench"].get("fitted_on")
        if hasattr(self, "given_problem"):
            self._check_same_policies()

    def _check_same_policies(self) -> None:
        """Once it has trained, it refuses policies that act otherwise under the same names."""
        problem = self.given_problem
        if self.fitted_on is None or not any(stage.steps_done for stage in self.all_stages()):
            probes = problem.data.policy_observations[problem.data.start_rows[:8]].cpu()
            choices = choices_at(problem.candidates, probes, draws=1, seed=0)
            self.fitted_on = {"log": problem.log.fingerprint, "probes": probes, "choices": choices}
            return
        choices = choices_at(problem.candidates, self.fitted_on["probes"].cpu(), draws=1, seed=0)
        if not torch.allclose(choices, self.fitted_on["choices"].cpu(), rtol=1e-2, atol=1e-2):
            raise InputError("The estimator was fitted for policies that act otherwise. Fit a new one.")

    def _checked_values(self) -> tuple[Tensor, list[list[str]]]:
        count, given = len(self.spec.policies), self.values()
        match given:
            case (Tensor() as values, [*warnings]) if values.shape == (count,) == (len(warnings),):
                if all(isinstance(own, list | tuple) for own in warnings):
                    return values, warnings
        raise TypeError(
            f"{type(self).__name__}.values must return a tensor of shape ({count},) and {count} lists of "
            f"warnings, one for each policy. It gave {reprlib.repr(given)}."
        )

    def _shared_warnings(self) -> list[str]:
        """Return the warnings that hold for every policy."""
        warnings, log = self.training_warnings(), self.problem.log
        if self.learns_from_transitions or not self.spec.has_probabilities:
            warnings += state_warnings(self.problem)
        if self.learns_from_transitions:
            warnings += unused_steps_warnings(log)
        if self.learns_from_transitions and not self.uses_ending_rule:  # a model keeps its own history
            warnings += frame_warnings(self.problem)
        if log.episodes < FEW_EPISODES and not self._judges_the_log_itself:
            warnings.append(Finding("few_episodes", episodes=log.episodes))
        return warnings

    def _coverage_warnings(self) -> list[list[str]]:
        """Return each policy's warnings about what the log does not show of it."""
        problem, warnings = self.problem, coverage_warnings(self.problem)
        if not self.learns_from_transitions:  # importance weights check themselves
            return warnings
        if self.spec.is_tabular:
            table = TabularMdp(problem)
            warnings = [own or in_table for own, in_table in zip(warnings, table.warnings(), strict=True)]
            if problem.is_open_ended:
                for own, share in zip(warnings, table.unfinished_shares(), strict=True):
                    own += unfinished_warnings(problem, share)
        elif not self._judges_the_log_itself:
            unusual = unusual_action_warnings(problem)
            warnings = [own + more for own, more in zip(warnings, unusual, strict=True)]
        if not self.uses_ending_rule:  # a model's rollouts carry any memory on
            for name, own in zip(self.spec.policies, warnings, strict=True):
                own += memory_warnings(problem, name)
        return warnings

    def training_warnings(self) -> list[str]:
        warnings: list[str] = [
            Finding("undertrained", stage=type(stage).__name__, steps=stage.steps_done, default=default)
            for stage in self.all_stages()
            if stage.is_needed and stage.steps_done < (default := stage.default_steps())
        ]
        if self.fitted_on is not None and self.fitted_on["log"] != self.given_problem.log.fingerprint:
            warnings.insert(0, Finding("another_log"))
        return warnings

    def range_checked(self, name: str, value: float, warnings: list[str]) -> Estimate:
        low, high = (end + self.problem.value_offset for end in self.spec.return_range)
        scale = max(abs(low), abs(high))
        excess = max(low - value, value - high)
        if not math.isfinite(value):
            return Estimate(name, None, "diverged", (Finding("not_finite", value=value), *warnings))
        if excess > DIVERGED_BEYOND * scale > 0:
            far_off = Finding("diverged", value=value, returns=[low, high])
            return Estimate(name, None, "diverged", (far_off, *warnings))
        if excess > 0.01 * scale > 0:
            warnings = [Finding("outside_return_range", returns=[low, high]), *warnings]
        return Estimate(name, value, "ok", tuple(warnings))
