"""Intervals for any estimator: resample whole episodes, and fit again.

Hao et al., "Bootstrapping Fitted Q-Evaluation for Off-Policy Inference", 2021.
"""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from datamodules.batches.seeding import mix
from datamodules.files.storage import digest
from datamodules.findings import Finding
from datamodules.problem import Problem
from datamodules.progress import progress
from lightning_modules.estimator import Estimate, Estimator
from lightning_modules.estimators.behaviour import Behaviour, logger_returns
from ope_bench.fitting.countdown import Countdown
from ope_bench.fitting.pipeline import Pipeline

DRAWS = 2000
REFITS = 10  # where something is trained
LEAST_RESAMPLES, MOST_RESAMPLES = 20, 200  # where nothing is
AFFORDABLE = 3e7  # resamples × steps × policies
ENOUGH_FOR_QUANTILES = 100
FEW_EPISODES = 20


class Answer(NamedTuple):
    """Estimates, with what they are of: the whole problem, a group of its episodes, or other rewards."""

    problem: Problem
    estimates: list[Estimate]


Answers = dict[Hashable, Answer]  # by question


def with_intervals(
    pipeline: Pipeline, estimator: Estimator, logger: Logger | None = None, callbacks: Sequence[Callback] = ()
) -> tuple[list[Estimate], float]:
    """As `Pipeline.estimates`, with draws and trust added unless the estimator gives its own."""
    blank = copy.deepcopy(estimator)
    estimates, seconds = pipeline.estimates(estimator, logger, callbacks)

    def refit(own: Pipeline) -> Answers:
        nonlocal seconds
        refitted, cost = own.estimates(copy.deepcopy(blank))
        seconds += cost
        return {None: Answer(own.problem, refitted)}

    answers = resampled(pipeline, estimator, {None: Answer(pipeline.problem, estimates)}, refit)
    return answers[None].estimates, seconds


def resampled(
    pipeline: Pipeline, estimator: Estimator, answers: Answers, refit: Callable[[Pipeline], Answers]
) -> Answers:
    """Add draws and trust to a fitted estimator's answers, from what `refit` answers on resamples."""
    estimates = [each for answer in answers.values() for each in answer.estimates]
    if any(each.draws for each in estimates) or all(each.value is None for each in estimates):
        return answers
    count = _count(estimator) if pipeline.problem.log.episodes > 1 else 0
    bootstraps = estimator.learns_from_transitions
    progress.info("Resampling the episodes %d times", count)
    outcomes = {key: np.full((count, len(answer.estimates) + 1), np.nan) for key, answer in answers.items()}
    countdown = Countdown("All resamples", count)
    for index in range(count):
        countdown.tick(index)
        resample = resampled_problem(pipeline.problem, index)
        own = Pipeline(resample, pipeline.folder, digest([pipeline.key, "resample", index]))
        for key, (problem, refitted) in refit(own).items():
            # Each resample goes on past a time limit by another guess, so that the interval holds that doubt.
            logged = _logger_value(problem, (index + 0.5) / count if bootstraps else None)
            outcomes[key][index] = [*(each.value for each in refitted), logged]
    return {key: _with_draws(answer, outcomes[key], estimator) for key, answer in answers.items()}


def _with_draws(answer: Answer, outcomes: np.ndarray, estimator: Estimator) -> Answer:
    """`outcomes` has a row for each resample, and a column for each policy and for the logger."""
    problem, estimates = answer
    if problem.log.episodes < 2:
        return Answer(problem, [_with_trust(each, [Finding("no_interval")]) for each in estimates])
    lost = np.isnan(outcomes)
    logged = _logger_value(problem, 0.5 if estimator.learns_from_transitions else None)
    centres = np.array([*(each.value or 0 for each in estimates), logged])
    farthest = _farthest(centres, *np.add(problem.spec.return_range, problem.value_offset))
    joint = centres + errors(np.where(lost, farthest, outcomes), problem.log.episodes, problem.seed)
    *draws, logger_draws = map(tuple, joint.T.tolist())
    drawn = []
    for estimate, own, own_lost in zip(estimates, draws, lost.T[:-1], strict=True):
        if estimate.value is not None:
            estimate = _with_trust(estimate, _findings(estimator, own_lost))
            estimate = replace(estimate, draws=own, logger_draws=logger_draws).within(*problem.value_bounds)
        drawn.append(estimate)
    return Answer(problem, drawn)


def _logger_value(problem: Problem, lateness: float | None) -> float:
    return logger_returns(problem, lateness).mean() + problem.value_offset


def resampled_problem(problem: Problem, index: int) -> Problem:
    """Return a resample with a seed of its own. It is the same for all estimators, so they share its fits."""
    count = problem.log.episodes
    episodes = np.random.default_rng([problem.seed, index]).integers(count, size=count)
    return problem.of_episodes(episodes, mix(problem.seed, "resample", index))


def errors(outcomes: np.ndarray, episodes: int, seed: int) -> np.ndarray:
    """Joint draws of the error in each column of `outcomes`, which has a row for each resample.

    Many resamples keep their shape, and few give only a covariance. Both get Student's tails, for a spread
    that is itself estimated from few resamples or few episodes.
    """
    count, generator = len(outcomes), np.random.default_rng(seed)
    if count >= ENOUGH_FOR_QUANTILES:
        shapes = (outcomes - np.median(outcomes, axis=0))[np.arange(DRAWS) % count]
    else:
        centred = outcomes - outcomes.mean(axis=0)
        shapes = generator.normal(size=(DRAWS, count)) @ centred / np.sqrt(count - 1)
    freedom = min(count, episodes) - 1
    return shapes * np.sqrt(episodes / (episodes - 1) * freedom / generator.chisquare(freedom, (DRAWS, 1)))


def _count(estimator: Estimator) -> int:
    if any(stage.wanted_steps() for stage in estimator.all_stages()):
        return REFITS
    problem = estimator.problem
    affordable = 0 if problem.log.has_images else AFFORDABLE / problem.log.steps / len(problem.candidates)
    return int(np.clip(affordable, LEAST_RESAMPLES, MOST_RESAMPLES))


def _farthest(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """A refit that gives no value counts as the worst, never as missing."""
    return np.where(values > (low + high) / 2, low, high)


def _findings(estimator: Estimator, lost: np.ndarray) -> list[Finding]:
    episodes, findings = estimator.problem.log.episodes, []
    if lost.any():
        findings.append(Finding("failed_resamples", failed=lost.sum(), resamples=len(lost)))
    if episodes < FEW_EPISODES:
        findings.append(Finding("few_episodes_to_resample", episodes=episodes))
    if isinstance(estimator, Behaviour):
        findings.append(Finding("ignores_policy"))
    return [*findings, Finding("resampled_interval")]


def _with_trust(estimate: Estimate, more: list[Finding]) -> Estimate:
    """Trust is never high, as nothing here checks the bias. Any finding beyond a note makes it low."""
    if estimate.value is None:
        return estimate
    findings = (*estimate.findings, *more)
    is_clean = all(finding.severity == "note" for finding in findings)
    return replace(estimate, warnings=findings, trust="medium" if is_clean else "low")
