"""The experiment that estimates values. Every experiment is a module with these five names."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from lightning_modules.estimator import Estimator
from ope_bench import leaderboard
from ope_bench.copies import copies
from ope_bench.estimators import make
from ope_bench.pipeline import Pipeline
from ope_bench.resampling import with_intervals
from ope_bench.results import Result
from ope_bench.runner.cell import Cell, Row
from ope_bench.runner.suite import Suite
from ope_bench.runner.work import logger_for, pipeline_for, provenance
from ope_bench.scoring import Scoring, logger_value
from ope_bench.tasks.truth import true_values
from ope_bench.verdict import decide, interval

CONF_FOLDER = "estimator"
METHOD = Estimator


def run_cell(cell: Cell) -> list[Row]:
    pipeline, estimator = pipeline_for(cell), make(cell.source, cell.settings, METHOD, CONF_FOLDER)
    problem, scoring, logger = pipeline.problem, Scoring(cell.task, scores_last_step=False), logger_for(cell)
    run = with_intervals if cell.intervals else Pipeline.estimates
    estimates, seconds = run(pipeline, estimator, logger, [scoring])
    verdict = decide(cell.estimator, estimates, copies(problem))
    ends = {estimate.policy: interval(estimate.draws) for estimate in estimates}
    step = sum(stage.steps_done for stage in estimator.all_stages())
    scoring.record(estimator, estimates, logger, "test/", step)
    logger.finalize("success")
    individual = scoring.individual_mse(estimator, estimates) if cell.individual_mse else {}
    shared: Row = provenance(cell) | {
        "seconds": round(seconds, 2),
        "logger_value": logger_value(problem),
        "gamma": problem.gamma,
        "ending_rule": estimator.uses_ending_rule and problem.termination is not None,
        "data_hash": problem.log.fingerprint[:16],
    }
    return [
        asdict(
            Result(
                policy=estimate.policy,
                estimate=estimate.value,
                truth=scoring.truths[estimate.policy].value,
                truth_se=scoring.truths[estimate.policy].standard_error,
                status=estimate.status,
                warnings=" ".join(estimate.warnings),
                individual_mse=individual.get(estimate.policy),
                low=ends[estimate.policy][0],
                high=ends[estimate.policy][1],
                trust=estimate.trust or "",
                recommended=verdict is not None and verdict.recommended == estimate.policy,
                **shared,
            )
        )
        for estimate in estimates
    ]


def failed_rows(cell: Cell, reason: str) -> list[Row]:
    truths: dict[str, tuple[float | None, float | None]]
    try:
        known = {name: (truth.value, truth.standard_error) for name, truth in true_values(cell.task).items()}
        truths = {name: known[name] for name in cell.policies or known}
    except Exception:  # the simulator itself may be what failed
        truths = {"": (None, None)}
    shared: Row = provenance(cell) | {
        "status": "failed",
        "seconds": 0.0,
        "warnings": reason,
        "gamma": cell.task.gamma,
    }
    return [
        asdict(Result(policy=name, estimate=None, truth=truth, truth_se=error, **shared))
        for name, (truth, error) in truths.items()
    ]


def publish(rows: Sequence[Row], suite: Suite, out: Path) -> None:
    leaderboard.publish([Result(**row) for row in rows], out)
