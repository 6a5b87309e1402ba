"""`evaluate`: values of a user's own policies from a user's own log, with no simulator."""

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from datamodules.checks import log_warnings
from datamodules.errors import InputError, unknown
from datamodules.log import Log
from datamodules.policies.candidate import EndingRule, Policy
from datamodules.problem import Problem
from datamodules.readers import load_log
from datamodules.storage import make_folder
from lightning_modules.estimator import Estimate, Estimator
from ope_bench.estimators import make
from ope_bench.pipeline import Pipeline
from ope_bench.report import Report, Row

progress = logging.getLogger("ope_bench")


def evaluate(
    log: Log | str | os.PathLike | Mapping[str, Any],
    policies: Mapping[str, Policy],
    estimators: Sequence[str] = ("fqe",),
    gamma: float = 0.99,
    seed: int = 0,
    *,
    horizon: int | None = None,
    termination: EndingRule | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    out: str | os.PathLike | None = None,
) -> Report:
    """Estimate each policy's expected discounted return from the log's start states.

    Args:
        log: From `load_log`, or anything that `load_log` takes.
        policies: Callables by name, from a batch of observations to a distribution or to actions.
        estimators: Names, class paths or YAML files.
        gamma: The discount, in [0, 1). With a horizon it may be 1.
        horizon: Sum the rewards of this many steps only.
        termination: For model-based estimators: from next observations to whether each ends its episode.
        settings: By estimator, such as `{"fqe": {"steps": 20_000}}`.
        out: A folder for report.json and for checkpoints, which the same call goes on from.

    Raises:
        InputError: For wrong input, before any training.
    """
    methods = _methods([estimators] if isinstance(estimators, str) else estimators, settings or {})
    problem = Problem(load_log(log), policies or {}, gamma, termination, seed, horizon)
    doubts = log_warnings(problem.log)
    key = problem.fingerprint  # calls every policy on every observation, so a fault there shows now
    rows = []
    with tempfile.TemporaryDirectory(prefix="ope-bench-") as scratch:
        folder = Path(scratch) if out is None else make_folder(Path(out))
        pipeline = Pipeline(problem, folder / "stages", key)
        for name, method in methods.items():
            rows += [
                Row(
                    policy=e.policy, estimator=name, value=e.value, status=e.status, warnings=list(e.warnings)
                )
                for e in _estimates(pipeline, name, method)
            ]
    report = Report(
        gamma=problem.gamma, horizon=problem.horizon, seed=problem.seed, estimates=rows, warnings=doubts
    )
    if out is not None:
        report.save(folder)
    return report


def _methods(names: Sequence[str], settings: Mapping[str, Mapping[str, Any]]) -> dict[str, Estimator]:
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"estimators is {names!r}. Give a list of names, such as ['fqe', 'model'].")
    for name, own in settings.items():
        if name not in names:
            raise unknown("estimator under 'settings'", name, names)
        if not isinstance(own, Mapping):
            raise InputError(f"settings.{name} is {own!r}. Name a setting, as in settings.{name}.steps=1000.")
    return {name: make(name, settings.get(name, {}), Estimator) for name in names}


def _estimates(pipeline: Pipeline, name: str, method: Estimator) -> list[Estimate]:
    """One estimator's failure does not cost the others' answers."""
    progress.info("Estimating with %s", name)
    try:
        return pipeline.estimates(method)[0]
    except OSError:
        raise
    except Exception as error:
        progress.debug("%s failed", name, exc_info=True)
        reason = f"{type(error).__name__}: {error}"
        return [Estimate(policy, None, "failed", (reason,)) for policy in pipeline.problem.spec.policies]
