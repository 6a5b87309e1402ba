"""`evaluate`: values of a user's own policies from a user's own log, with no simulator."""

import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from torch import Tensor

from datamodules.bounds import RewardRange
from datamodules.checks.episodes import log_warnings
from datamodules.errors import InputError, unknown
from datamodules.files.storage import make_folder, write_text
from datamodules.findings import Finding
from datamodules.known_reward import KnownReward, RewardRule
from datamodules.log import Log
from datamodules.policies.candidate import EndingRule, Policy
from datamodules.problem import Problem
from datamodules.progress import progress
from datamodules.readers import load_log
from datamodules.readers.options import Names
from lightning_modules.estimator import Estimator
from lightning_modules.estimators.behaviour import cut_short
from lightning_modules.estimators.lower_bound import lower_bound, true_weights
from lightning_modules.questions.outcomes import outcomes_of_the_past
from lightning_modules.state.search import history_for
from ope_bench.evaluation.collation import Collation
from ope_bench.evaluation.questions import WHOLE, Questions, Reply
from ope_bench.evaluation.report import Report
from ope_bench.evaluation.report_page import page_of
from ope_bench.fitting.cache import FitCache
from ope_bench.fitting.methods import make
from ope_bench.fitting.pipeline import Pipeline
from ope_bench.pages.html import to_html


def evaluate(
    log: Log | str | os.PathLike | Mapping[str, Any],
    policies: Mapping[str, Policy],
    estimators: Sequence[str] = ("auto",),
    gamma: float = 0.99,
    seed: int = 0,
    *,
    horizon: int | None = None,
    termination: EndingRule | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    intervals: bool = False,
    out: str | os.PathLike | None = None,
    cache: bool = True,
    state: str = "auto",
    reward_range: RewardRange | None = None,
    reward: RewardRule | None = None,
    by: Names | None = None,
    outcomes: Names | None = None,
    below: float | None = None,
) -> Report:
    """Estimate each policy's expected discounted return from the log's start states.

    Args:
        log: From `load_log`, or anything that `load_log` takes.
        policies: Callables by name, from a batch of observations to a distribution or to actions.
        estimators: Names, class paths or YAML files.
        gamma: The discount. It may be 1 with a horizon, or if every episode terminates.
        horizon: Sum the rewards of this many steps only.
        termination: For model-based estimators: from next observations to whether each ends its episode.
        settings: By estimator, such as `{"fqe": {"steps": 20_000}}`.
        intervals: Give intervals to the estimators that have none, by resampling episodes and fitting again.
        out: A folder for report.json, report.html and checkpoints, which the same call goes on from.
        cache: Keep the fits that do not depend on the policies in `$OPE_BENCH_CACHE/fits`, and reuse them.
        state: With "auto", a test on the log decides how much of the past the estimators see. With
            "observation" they see none, and with "history" the last 3 steps.
        reward_range: The lowest and the highest reward that can occur, or None for an open end.
        reward: For model-based estimators: from observations, actions and next observations to rewards.
        by: Columns whose groups of episodes get values of their own. By default those that the log holds.
        outcomes: Columns to value as if they were the reward. By default those that the log holds.
        below: Add the chance that an episode's discounted return is under this.

    Raises:
        InputError: For wrong input, before any training.
    """
    for name, switch in (("intervals", intervals), ("cache", cache)):
        if not isinstance(switch, bool):
            raise InputError(f"{name} is {switch!r}. Give true or false.")
    if below is not None:
        if isinstance(below, bool) or not isinstance(below, Real) or not math.isfinite(below):
            raise InputError(f"below is {below!r}. Give a finite number: a return in the log's reward units.")
        below = float(below)
    fits = FitCache() if cache else None
    methods = _methods([estimators] if isinstance(estimators, str) else estimators, settings or {})
    log = load_log(log, by=by, outcomes=outcomes)
    pose = partial(Problem, log, policies or {}, gamma, termination, seed, horizon, reward_range=reward_range)
    problem = pose()  # wrong input shows before the test of the state
    if (
        state == "auto"
        and log.log_probs is not None
        and not any(each.learns_from_transitions for each in methods.values())
    ):
        state = "observation"  # importance weights need no state
    if state == "auto":
        progress.info("Testing whether the past matters")
    history = history_for(state, log, problem.seed)
    if history or history.findings:
        problem = pose(history=history)
    key = problem.fingerprint  # calls every policy on every observation, so a fault there shows now
    known = None if reward is None else KnownReward(reward, problem)
    doubted = outcomes_of_the_past(problem) if state == "auto" else []
    questions = Questions(known, intervals, below is not None, out is not None, doubted)
    with tempfile.TemporaryDirectory(prefix="ope-bench-") as scratch:
        folder = Path(scratch) if out is None else make_folder(Path(out))
        pipeline = Pipeline(problem, folder / "stages", key, fits)
        replies = {name: _reply(pipeline, name, method, questions) for name, method in methods.items()}
    bounded = [  # a bound is on the logged reward
        name
        for name, reply in replies.items()
        if (intervals or any(each.draws for each in reply.answers[WHOLE].estimates))
        and not (known and known.disagrees and methods[name].uses_ending_rule)
    ]
    weights = _weights(problem) if bounded or out is not None else {}
    bounds = {policy: lower_bound(problem, own) for policy, own in weights.items() if bounded}
    collation = Collation(replies, problem, below)
    verdict, (spreads, logged) = collation.verdict(WHOLE), collation.spreads()
    notes = [each for each in history.findings if each.severity == "note"]
    notes += [Finding("logged_spread_cut")] if logged and cut_short(problem) else []
    report = Report(
        gamma=problem.gamma,
        horizon=problem.horizon,
        seed=problem.seed,
        estimates=collation.rows(WHOLE, dict.fromkeys(bounded, bounds)),
        recommended=verdict.recommended if verdict else None,
        warnings=[*log_warnings(log), *notes],
        state=problem.states.describe(),
        explanations={name: reply.explanation for name, reply in replies.items() if reply.explanation},
        verdict=verdict,
        groups=collation.groups(),
        outcomes=collation.outcomes(),
        below=below,
        logger_chance_below=None if logged is None or below is None else logged.chance_below(below),
    )
    if out is not None:
        report.save(folder)
        forecasts = next((reply.forecasts for reply in replies.values() if reply.forecasts), [])
        page = page_of(report, problem, weights, spreads, logged, forecasts)
        write_text(folder / "report.html", to_html(page))
        progress.info("The page is %s", folder / "report.html")
    return report


def _methods(names: Sequence[str], settings: Mapping[str, Mapping[str, Any]]) -> dict[str, Estimator]:
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"estimators is {names!r}. Give a list of names, such as ['fqe', 'model'].")
    check_settings(settings, names)
    return {name: make(name, settings.get(name, {}), Estimator) for name in names}


def check_settings(settings: Mapping[str, Mapping[str, Any]], names: Sequence[str]) -> None:
    """Refuse settings that are not grouped under one of these names."""
    for name, own in settings.items():
        if name not in names:
            raise unknown("estimator under 'settings'", name, names)
        if not isinstance(own, Mapping):
            raise InputError(f"settings.{name} is {own!r}. Name a setting, as in settings.{name}.steps=1000.")


def _reply(pipeline: Pipeline, name: str, method: Estimator, questions: Questions) -> Reply:
    """Return all that an estimator says. Its failure does not cost the others' answers."""
    progress.info("Estimating with %s", name)
    try:
        return questions.ask(pipeline, method)
    except OSError:
        raise
    except Exception as error:
        progress.debug("%s failed", name, exc_info=True)
        return Reply.failed(pipeline.problem, Finding("failed", reason=f"{type(error).__name__}: {error}"))


def _weights(problem: Problem) -> dict[str, Tensor]:
    """Return the importance weights, or none if a policy cannot score the logged actions."""
    try:
        return true_weights(problem)
    except Exception as error:
        progress.warning("Warning: there are no importance weights, and so no lower bounds. %s", error)
        return {}
