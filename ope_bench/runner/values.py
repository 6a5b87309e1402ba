"""The experiment that estimates policies' values, and scores the estimates against the true ones."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from datamodules.findings import Finding
from datamodules.problem import Problem
from lightning_modules.estimator import Estimate, Estimator
from lightning_modules.representation.base import LSPE
from ope_bench import leaderboard
from ope_bench.evaluation.verdict import decide, find_copies, interval
from ope_bench.fitting.pipeline import Pipeline
from ope_bench.fitting.resampling import with_intervals
from ope_bench.results.record import Result, warning_columns
from ope_bench.results.traces import Trace, trace_of
from ope_bench.runner.cell import Cell, Row
from ope_bench.runner.suite import Suite
from ope_bench.runner.work import log_figures, logger_for, method_for, pipeline_for, provenance
from ope_bench.tasks.scoring import Scoring, logger_value
from ope_bench.tasks.truth import TrueValue

CONF_FOLDER = "estimator"
METHOD = Estimator


def run_cell(cell: Cell) -> list[Row]:
    estimator, pipeline = method_for(cell), pipeline_for(cell)
    problem, logger = pipeline.problem, logger_for(cell)
    scoring = Scoring(cell.task, scores_last_step=False, dataset=cell.dataset)
    initial = _initial_rows(cell, problem, scoring.truths)
    if cell.saved_rows() is None:  # or another run has just written them
        cell.write_rows([asdict(row) for row in initial.values()], is_done=False)
    run = with_intervals if cell.suite.intervals else Pipeline.estimates
    estimates, seconds = run(pipeline, estimator, logger, [scoring])
    seconds += getattr(problem, "state_seconds", 0.0)
    added = [each for each in problem.history.findings if each.severity == "note"]
    verdict = decide(cell.estimator, estimates, find_copies(problem))
    scoring.record(estimator, estimates, logger, "test/")
    traces = _traces(estimator, estimates)
    logger.finalize("success")
    individual = scoring.individual_mse(estimator, estimates) if cell.suite.individual_mse else {}
    later = scoring.later_mse(estimator, estimates) if cell.suite.later_mse else {}
    rows = []
    for estimate in estimates:
        low, high = interval(estimate.draws)
        row = replace(
            initial[estimate.policy],
            estimate=estimate.value,
            status=estimate.status,
            seconds=round(seconds, 2),
            ending_rule=estimator.uses_ending_rule and problem.termination is not None,
            individual_mse=individual.get(estimate.policy),
            later_mse=later.get(estimate.policy),
            trace=traces.get(estimate.policy),
            low=low,
            high=high,
            trust=estimate.trust or "",
            recommended=verdict is not None and verdict.recommended == estimate.policy,
            **warning_columns([*estimate.warnings, *added]),
        )
        rows.append(asdict(row))
    return rows


def failed_rows(cell: Cell, reason: str) -> list[Row]:
    """Return the rows that a failed cell left. The run starts no simulator, which may be what crashed."""
    failure = warning_columns([Finding("failed", reason=reason)])
    return [row | failure for row in cell.saved_rows(is_done=False) or [asdict(_blank_row(cell))]]


def publish(rows: Sequence[Row], suite: Suite, out: Path) -> None:
    log_figures(leaderboard.publish([Result(**row) for row in rows], out), out)


def _blank_row(cell: Cell) -> Result:
    columns: Row = provenance(cell) | dict.fromkeys(("estimate", "truth", "truth_se"))
    return Result(policy="", status="failed", seconds=0.0, gamma=cell.task.gamma, **columns)


def _initial_rows(cell: Cell, problem: Problem, truths: dict[str, TrueValue]) -> dict[str, Result]:
    """Return each policy's row with the status "failed", and all that is known before the estimator runs."""
    values = [truth.value for truth in truths.values()]
    shared = replace(
        _blank_row(cell),
        logger_value=logger_value(problem),
        data_hash=getattr(problem, "whole_log", problem.states.logged).fingerprint[:16],
        task_spread=(max(values) - min(values) or None) if cell.is_mixed else None,
    )
    return {
        name: replace(shared, policy=name, truth=truths[name].value, truth_se=truths[name].standard_error)
        for name in problem.spec.policies
    }


def _traces(estimator: Estimator, estimates: list[Estimate]) -> dict[str, Trace]:
    if not isinstance(estimator, LSPE) or all(each.status == "not_applicable" for each in estimates):
        return {}
    solution = estimator.solution()
    parts = (solution.values.tolist(), solution.spectrum.tolist(), solution.spectral_radius.tolist())
    return {
        estimate.policy: trace_of(*own)
        for estimate, *own in zip(estimates, *parts, strict=True)
        if estimate.status != "not_applicable"
    }
