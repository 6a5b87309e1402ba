"""Puts every question to one estimator: the values, then those for each group and outcome, and the risk."""

import copy
import logging
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace
from typing import get_args

import numpy as np

from datamodules.findings import Finding
from datamodules.known_reward import KnownReward
from datamodules.problem import Problem
from datamodules.progress import progress
from lightning_modules.auto.estimator import Auto
from lightning_modules.auto.trust import trust_of
from lightning_modules.estimator import Estimate, Estimator, Trust
from lightning_modules.questions import risk
from lightning_modules.questions.forecasts import Forecast, forecasts_of
from lightning_modules.questions.groups import estimates_in, groups_of
from lightning_modules.questions.outcomes import (
    MeanRewards,
    Revaluing,
    RevaluingAuto,
    dynamics_of,
    mixes_up_rewards,
    revaluing,
)
from lightning_modules.questions.risk import Spread
from ope_bench.evaluation.preview import preview, show
from ope_bench.fitting.pipeline import Pipeline
from ope_bench.fitting.resampling import Answer, Answers, resampled

WHOLE = ()  # the question about the whole log. A group's is (column, label), and an outcome's its name


@dataclass
class Reply:
    """All that one estimator says."""

    answers: Answers
    explanation: list[str] = field(default_factory=list)
    spreads: dict[Hashable, dict[str, Spread]] = field(default_factory=dict)  # by question, then by policy
    spread_of: Problem | None = None  # has the rewards that the spreads are of
    forecasts: list[Forecast] = field(default_factory=list)

    @classmethod
    def failed(cls, problem: Problem, reason: Finding) -> "Reply":
        estimates = [Estimate(policy, None, "failed", (reason,)) for policy in problem.spec.policies]
        questions = [WHOLE, *(group[:2] for group in groups_of(problem)), *problem.log.outcomes]
        return cls(dict.fromkeys(questions, Answer(problem, estimates)))

    def note(self, question: Hashable, finding: Finding, policy: str | None = None) -> None:
        """Add a finding to one policy's value or to all, and lower the trust if it calls for that."""
        estimates = self.answers[question].estimates
        for index, each in enumerate(estimates):
            if each.value is not None and policy in (None, each.policy):
                trust = each.trust and min(each.trust, trust_of([finding]), key=get_args(Trust)[::-1].index)
                estimates[index] = replace(each, warnings=(*each.warnings, finding), trust=trust)


@dataclass(frozen=True)
class Questions:
    """What is asked besides the groups and the outcomes that the log holds."""

    known: KnownReward | None
    wants_intervals: bool
    wants_spreads: bool
    wants_forecasts: bool  # only the page shows them
    outcomes_of_the_past: Collection[str]  # that depend on more than the state

    def ask(self, pipeline: Pipeline, method: Estimator) -> Reply:
        """Answer with copies of an estimator that is not yet fitted."""
        known = self.known if method.uses_ending_rule else None
        if not known and progress.isEnabledFor(logging.INFO):  # a known reward changes what is fitted
            preview(pipeline, method)
        fitted, answers = _fit_and_answer(pipeline, method, known)
        show("Its values", ((each.policy, each.value) for each in answers[WHOLE].estimates))
        if self.wants_intervals:

            def refit(own: Pipeline) -> Answers:
                return _fit_and_answer(own, method, known and KnownReward(known.rule, own.problem))[1]

            answers = resampled(pipeline, fitted, answers, refit)
        reply = Reply(answers, list(fitted.explanation()))
        for finding in _about(self.known, fitted) if self.known else ():
            for question in answers.keys() - pipeline.problem.log.outcomes.keys():
                reply.note(question, finding)
        for name in self.outcomes_of_the_past if method.learns_from_transitions else ():
            reply.note(name, Finding("outcome_needs_history", column=name))
        if any(each.value is not None for each in answers[WHOLE].estimates):
            if self.wants_forecasts and not known:
                reply.forecasts = forecasts_of(fitted)
            if self.wants_spreads:
                _add_spreads(reply, pipeline, fitted, known)
        return reply


def _fit_and_answer(
    pipeline: Pipeline, blank: Estimator, known: KnownReward | None
) -> tuple[Estimator, Answers]:
    problem, source = pipeline.problem, copy.deepcopy(blank)
    source.attach(problem)
    fitted = (revaluing(source, known) or copy.deepcopy(blank)) if known else source
    outcomes = {
        name: (revaluing(source) or copy.deepcopy(blank), problem.with_rewards(values))
        for name, values in problem.log.outcomes.items()
    }
    for estimator, other in outcomes.values():
        if isinstance(estimator, RevaluingAuto) and isinstance(fitted, Auto):
            _on(other, pipeline).fit(estimator.stage("rewards", MeanRewards))
            estimator.share_rollouts_of(fitted)
    for stage in dynamics_of(source) if known else ():
        pipeline.fit(stage)
    estimates = _revalued(pipeline, fitted, known.problem) if known else pipeline.estimates(fitted)[0]

    answers: Answers = {WHOLE: Answer(fitted.problem, estimates)}
    groups = groups_of(fitted.problem)
    for group, own in zip(groups, estimates_in(groups, fitted, estimates), strict=True):
        answers[group.column, group.label] = Answer(group.problem, own)
    for name, (estimator, other) in outcomes.items():
        answers[name] = Answer(other, _revalued(pipeline, estimator, other))
    return fitted, answers


def _revalued(pipeline: Pipeline, estimator: Estimator, problem: Problem) -> list[Estimate]:
    """Return the estimates on a problem that has other rewards than the pipeline's."""
    estimator.attach(problem)
    if mixes_up_rewards(estimator):
        refusal = (Finding("no_other_rewards"),)
        return [Estimate(policy, None, "not_applicable", refusal) for policy in problem.spec.policies]
    return _on(problem, pipeline).estimates(estimator)[0]


def _on(problem: Problem, pipeline: Pipeline) -> Pipeline:
    return Pipeline(problem, pipeline.folder, problem.fingerprint, pipeline.cache)


def _about(known: KnownReward, fitted: Estimator) -> list[Finding]:
    """Return what a user must know of how an estimator took the known reward."""
    if not fitted.uses_ending_rule:
        return [Finding("known_reward_unused")] if known.disagrees else []
    findings = [Finding("known_reward_disagrees", gap=known.gap)] if known.disagrees else []
    is_called = isinstance(fitted, Revaluing) and fitted.rule is not None
    if not (is_called or (risk.uses_counts(fitted) and known.replaces_all)):
        findings.append(Finding("known_reward_learned"))
    return findings


def _add_spreads(reply: Reply, pipeline: Pipeline, fitted: Estimator, known: KnownReward | None) -> None:
    """Draw returns, and weigh them to agree with each value. Noise around a known reward stays."""
    problem = known.problem if known and not known.is_noisy else pipeline.problem
    if fitted.problem is not fitted.given_problem:  # its models read learned states
        problem = fitted.problem.with_rewards(problem.log.rewards.astype(float) + problem.reward_offset)
    episodes, places = risk.starts_for(problem, risk.uses_counts(fitted))
    if risk.uses_counts(fitted):
        returns = risk.returns_in_table(problem, episodes)
    elif not (models := risk.models_of(fitted)):
        return reply.note(WHOLE, Finding("no_spread"))
    elif isinstance(fitted, Revaluing) and fitted.rule and problem is fitted.problem:
        returns = risk.returns_in_models(problem, episodes, models, None)
    else:
        _on(problem, pipeline).fit(draws := risk.LoggedRewardDraws.from_settings({}))
        returns = risk.returns_in_models(problem, episodes, models, draws)

    reply.spread_of = problem
    for question, own in places.items():
        spreads = reply.spreads[question] = {}
        for each, row in zip(reply.answers[question].estimates, returns[:, own], strict=True):
            if each.value is None or not np.isfinite(row).all():
                reply.note(question, Finding("no_spread"), each.policy)
                continue
            spreads[each.policy] = Spread.of(row, each.value)
            if spreads[each.policy].is_rough:
                reply.note(question, Finding("rough_chance"), each.policy)
