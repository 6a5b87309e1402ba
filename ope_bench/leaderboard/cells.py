"""A cell: one estimator's rows for one task, dataset and seed, and their scores."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from ope_bench import scores
from ope_bench.results import Result, in_order

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)

# What a cell scores if any of its estimates diverged or failed.
_WORST = {
    "normalised_error": math.inf,
    "mse": math.inf,
    "individual_mse": math.inf,
    "normalised_rmse": math.inf,
    "spearman": -1.0,
    "regret_at_1": 1.0,
    "sharpe_ratio_at_3": 0.0,
}


@dataclass(frozen=True)
class Cell:
    task: str
    dataset: str
    estimator: str
    seed: int
    rows: list[Result]

    @property
    def log(self) -> tuple[str, str, int]:
        return self.task, self.dataset, self.seed

    @property
    def applies(self) -> bool:
        return all(row.status != "not_applicable" for row in self.rows)

    @property
    def command(self) -> str:
        return self.rows[0].command

    @property
    def has_individual_mse(self) -> bool:
        return any(row.individual_mse is not None for row in self.rows)

    @cached_property
    def failures(self) -> float:
        return sum(map(is_failure, self.rows)) / len(self.rows)

    @cached_property
    def scores(self) -> dict[str, float]:
        costs = {"failures": self.failures, "seconds": max(row.seconds for row in self.rows)}
        if self.failures:
            return _WORST | costs
        estimates = np.array([row.estimate for row in self.rows], np.float64)
        truths = np.array([row.truth for row in self.rows], np.float64)
        return {
            "normalised_error": scores.normalised_error(estimates, truths),
            "mse": scores.mse(estimates, truths),
            "individual_mse": sum(map(_individual_mse, self.rows)) / len(self.rows),
            "normalised_rmse": scores.normalised_rmse(estimates, truths),
            "spearman": scores.spearman(estimates, truths),
            "regret_at_1": scores.regret_at(estimates, truths, 1),
            "sharpe_ratio_at_3": scores.sharpe_ratio_at(estimates, truths, 3, self.rows[0].logger_value),
        } | costs


def _individual_mse(row: Result) -> float:
    """Undefined if it was not measured. A measured NaN means that some state's value diverged."""
    if row.individual_mse is None:
        return math.nan
    return math.inf if math.isnan(row.individual_mse) else row.individual_mse


def cells_of(results: Iterable[Result]) -> list[Cell]:
    groups = group(in_order(results), lambda row: row.cell)
    return [Cell(*key, rows) for key, rows in groups.items()]


def is_failure(row: Result) -> bool:
    if row.status == "ok":
        return row.estimate is None or not math.isfinite(row.estimate)
    return row.status != "not_applicable"


def truths_of(cells: Iterable[Cell]) -> list[float]:
    truths = (row.truth for cell in cells for row in cell.rows)
    return [truth for truth in truths if truth is not None and math.isfinite(truth)]


def name_seeds(seeds: Iterable[int]) -> str:
    distinct = sorted(set(seeds))
    if len(distinct) > 3 and distinct[-1] - distinct[0] == len(distinct) - 1:
        return f"seeds {distinct[0]} to {distinct[-1]}"
    return f"seed{'s' * (len(distinct) > 1)} {', '.join(map(str, distinct))}"


def group(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
