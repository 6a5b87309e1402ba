"""How far to trust each estimate, and the findings that say why."""

import math
from collections.abc import Iterator
from typing import Any

from datamodules.batches.blocks import MIN_BLOCKS, MIN_STEPS_TO_HOLD_OUT
from datamodules.checks.coverage import unfinished_warnings
from datamodules.findings import Finding
from datamodules.problem import Problem
from lightning_modules.auto import tuning
from lightning_modules.auto.blend import Blend
from lightning_modules.estimator import Trust


def trust_of(findings: list[Finding]) -> Trust:
    severities = {finding.severity for finding in findings}
    return "low" if "severe" in severities else "medium" if "warning" in severities else "high"


def findings_about(policy: int, blend: Blend, problem: Problem) -> Iterator[Finding]:
    """Yield what speaks against one policy's blended value: coverage, errors and the size of the log."""
    if blend.uncovered is None:
        yield Finding("coverage_unchecked")
    else:
        share = blend.uncovered[policy].item()
        yield from _graded(share, tuning.UNCOVERED_LIMITS, "uncovered_steps", share=share)
    if blend.outside is not None:
        share = blend.outside[policy].item()
        yield from _graded(share, tuning.OUTSIDE_LIMITS, "rollouts_leave_range", share=share)
    if blend.unfinished:
        yield from map(Finding.of, unfinished_warnings(problem, blend.unfinished[policy]))

    answer, returns = blend.answer, problem.spec.returns_to_go
    scale = max(returns.std.item(), abs(returns.mean.item()) * tuning.MEAN_RETURN_SCALE)
    if blend.rollouts and blend.rollouts.replay:
        share = blend.rollouts.replay.miss
        yield from _graded(share, tuning.REPLAY_LIMITS, "replay_misses", share=share)
    error = 1.645 * answer.error[policy].item()
    yield from _graded(error / scale, tuning.ERROR_LIMITS, "large_fit_error", error=error)
    for name, component in blend.components.items():
        value = component.values[policy].item()
        if name != "wdr" and math.isnan(value):
            yield Finding("component_diverged", method=name)
        explained = tuning.DISAGREEMENT_SIGMAS * math.hypot(component.error[policy], answer.error[policy])
        gap = (abs(value - answer.values[policy].item()) - explained) / scale
        yield from _graded(gap, tuning.DISAGREEMENT_LIMITS, "components_disagree", method=name, value=value)

    episodes = problem.log.episodes
    if episodes < MIN_BLOCKS:
        yield Finding(
            "rough_interval", "severe" if episodes < tuning.MIN_EPISODES else None, episodes=episodes
        )
    elif problem.spec.transitions < MIN_STEPS_TO_HOLD_OUT:
        yield Finding("nothing_held_out", steps=problem.spec.transitions)


def _graded(size: float, limits: tuple[float, float], code: str, **numbers: Any) -> list[Finding]:
    return [Finding(code, "severe" if size > limits[1] else "warning", **numbers)] if size > limits[0] else []
