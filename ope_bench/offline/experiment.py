"""The runner's experiment that learns policies and rolls them out."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from datamodules.findings import Finding
from datamodules.policies.file import save_policy
from datamodules.policies.network import NetworkPolicy
from lightning_modules.offline.learner import Learner
from ope_bench.offline.page import page_of
from ope_bench.offline.rollouts import POLICY_FILE, Returns
from ope_bench.pages.files import write_page
from ope_bench.pages.terminal import show
from ope_bench.results.record import OfflineResult, warning_columns
from ope_bench.results.table import write_results
from ope_bench.runner.cell import Cell, Row
from ope_bench.runner.suite import Suite
from ope_bench.runner.work import logger_for, method_for, pipeline_for, provenance

CONF_FOLDER = "offline"
METHOD = Learner


def run_cell(cell: Cell) -> list[Row]:
    learner, pipeline = method_for(cell), pipeline_for(cell)
    # No callback: another cell may have fitted this very stage already, so curves come from snapshots.
    logger = logger_for(cell)
    seconds = pipeline.fit(learner, logger)
    policy, returns, log = learner.policy(), Returns(cell.task), pipeline.problem.log
    save_policy(policy, cell.folder / POLICY_FILE, {"command": cell.command})

    episodes = returns.final(policy, cell.seed)
    mean, steady = float(episodes.mean()), float(returns.final(without_noise(policy), cell.seed).mean())
    curve = {step: returns.on_curve(each, learner) for step, each in learner.earlier_policies().items()}
    curve[learner.steps_done] = returns.metrics("train", mean)
    for step, metrics in curve.items():
        logger.log_metrics(metrics, step)
    logger.log_metrics(returns.metrics("test", mean), learner.steps_done)
    logger.finalize("success")

    score = returns.scale.score
    result = OfflineResult(
        mean_return=mean,
        return_se=float(episodes.std(ddof=1)) / math.sqrt(len(episodes)),
        normalised_score=score(mean),
        steady_return=steady,
        steady_score=score(steady),
        log_score=score(float(log.rewards.sum(dtype="float64")) / log.episodes),
        episodes=len(episodes),
        seconds=round(seconds, 2),
        data_hash=log.fingerprint[:16],
        curve=[(step, metrics["train/normalised_score"]) for step, metrics in curve.items()],
        **_description(cell),
    )
    return [asdict(result)]


def failed_rows(cell: Cell, reason: str) -> list[Row]:
    failure = warning_columns([Finding("failed", reason=reason)])
    return [asdict(OfflineResult(status="failed", **failure, **_description(cell)))]


def publish(rows: Sequence[Row], suite: Suite, out: Path) -> None:
    """Write results.csv, the figures and leaderboard.{md,json,html}, and print the main table."""
    results = [_with_variant(OfflineResult(**row), suite) for row in rows]
    write_results(results, out / "results.csv")
    write_page(page := page_of(results), out)
    show(page)


def without_noise(policy: NetworkPolicy) -> NetworkPolicy:
    """Return the policy that takes the squashed mean of its Gaussian."""
    return policy.but(log_std_range=[-100.0, -100.0])


def _with_variant(result: OfflineResult, suite: Suite) -> OfflineResult:
    """Mark a variant's row with its method, and with whether it replaces that method on this log."""
    if not (method := suite.variants.get(result.estimator)):
        return result
    family = [name for name in suite.estimators if suite.variants.get(name, name) == method]
    running = [name for name in family if suite.runs(name, result.task, result.dataset)]
    stands_in = result.estimator in suite.only and len(running) == 1
    return replace(result, variant_of=method, stands_in=stands_in)


def _description(cell: Cell) -> Row:
    settings = cell.model["init_args"]
    return provenance(cell) | {name: settings.get(name) for name in ("alpha_model", "alpha_policy")}
