"""The rules of the ranking: which cells count, who is ranked, in what order, and who ties."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ope_bench.leaderboard import bootstrap
from ope_bench.leaderboard.calibration import SCORES, TrustLevel, by_trust, calibration, has_intervals
from ope_bench.leaderboard.cells import Cell, cells_of, group, name_seeds, truths_of
from ope_bench.leaderboard.comparisons import Comparison, compare
from ope_bench.results import Result

_Log = tuple[str, str, int]  # task, dataset, seed
_SCALE_BOUND = {
    "mse",
    "individual_mse",
    "sharpe_ratio_at_3",
}  # no mean of these across tasks is worth reading
_NEED_SPREAD = {
    "normalised_error",
    "normalised_rmse",
    "spearman",
    "regret_at_1",
    "sharpe_ratio_at_3",
    "width",
}


@dataclass(frozen=True)
class Entry:
    estimator: str
    scores: dict[str, float]
    intervals: dict[str, tuple[float, float] | None]
    ranked_by: str
    ending_rule: bool
    rank: int = 0
    tied: bool = False

    @property
    def error(self) -> float:
        return self.scores[self.ranked_by]

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.intervals[self.ranked_by]


@dataclass(frozen=True)
class Table:
    task: str | None  # None in the overall table, as is the dataset
    dataset: str | None
    cells: list[Cell]  # also those that do not count
    ranked_by: str  # the MSE where the true values have no spread, and otherwise the normalised error
    entries: list[Entry]
    unranked: dict[str, str]  # each estimator's reason
    notes: list[str]
    by_trust: list[TrustLevel]

    def distinct(self, column: str) -> list[str]:
        """The values that the rows state in a column of results.csv."""
        return sorted({str(getattr(row, column)) for cell in self.cells for row in cell.rows} - {"", "nan"})


@dataclass(frozen=True)
class Leaderboard:
    overall: Table
    tables: list[Table]  # one for each task and dataset
    comparisons: list[Comparison]

    @property
    def summary(self) -> list[Table]:
        """The overall table, unless tasks without a spread leave nothing in it."""
        is_empty = not (self.overall.entries or self.overall.unranked)
        return [] if is_empty and any(table.ranked_by == "mse" for table in self.tables) else [self.overall]


def rank(results: Sequence[Result]) -> Leaderboard:
    cells = cells_of(results)
    datasets = group(cells, lambda cell: (cell.task, cell.dataset))
    with np.errstate(over="ignore"):
        tables = [_table(own, *name) for name, own in datasets.items()]
        return Leaderboard(_table(cells), tables, compare(cells))


def _table(cells: list[Cell], task: str | None = None, dataset: str | None = None) -> Table:
    overall = task is None
    logs = dict(sorted(group(cells, lambda cell: cell.log).items()))
    void = [log for log, own in logs.items() if _is_void(own)]
    flat = [log for log, own in logs.items() if log not in void and len(set(truths_of(own))) < 2]
    left_out = void + flat if overall else void
    counted = {log: _policies(own) for log, own in logs.items() if log not in left_out}
    ranked_by = "mse" if flat and not overall else "normalised_error"
    omitted = _SCALE_BOUND if overall else _NEED_SPREAD if flat else set()
    if not any(cell.has_individual_mse for cell in cells):
        omitted = omitted | {"individual_mse"}
    if not any(map(has_intervals, cells)):
        omitted = omitted | set(SCORES)

    entries, unranked = [], {}
    for estimator, own in sorted(group(cells, lambda cell: cell.estimator).items()):
        own = [cell for cell in own if cell.log in counted]
        if reason := _why_unranked(own, counted):
            unranked[estimator] = reason
        elif own:
            entries.append(_entry(own, ranked_by, omitted, overall))

    notes = []
    if void:
        notes.append(f"Left out, as no estimator gave an estimate: {_name(void)}.")
    if flat and overall:
        notes.append(f"Left out, as the true values have no spread: {_name(flat)}.")
    if len({row.profile for cell in cells for row in cell.rows} - {""}) > 1:
        notes.append("These rows come from different profiles, whose sizes differ.")
    single = [own[0] for own in group(counted, lambda log: log[:2]).values() if len(own) == 1]
    if entries and len(single) == len(counted):
        notes.append("One seed gives no interval: the order may change with another.")
    elif entries and single:
        notes.append(f"The intervals lack the noise of tasks that have one seed: {_name(single)}.")
    levels = by_trust([cell for cell in cells if cell.log in counted])
    return Table(task, dataset, cells, ranked_by, _ranked(entries), unranked, notes, levels)


def _is_void(cells: list[Cell]) -> bool:
    """Whether a log's cells say nothing about the estimators, as when its file is missing."""
    if any(row.status in ("ok", "diverged") for cell in cells for row in cell.rows):
        return False
    # An estimator that alone tried a log, and failed though the log was read, has itself to blame.
    tried = [cell for cell in cells if cell.applies]
    return not (len(tried) == 1 and tried[0].rows[0].data_hash and truths_of(tried))


def _policies(cells: list[Cell]) -> set[str]:
    return {row.policy for cell in cells for row in cell.rows if row.status != "failed"}


def _why_unranked(cells: list[Cell], policies: dict[_Log, set[str]]) -> str:
    whole = {cell.log for cell in cells if cell.failures or _policies([cell]) == policies[cell.log]}
    reasons = []
    if inapplicable := [cell.log for cell in cells if not cell.applies]:
        reasons.append(f"does not apply to {_name(inapplicable)}")
    if lacking := [log for log in policies if log not in whole and log not in inapplicable]:
        reasons.append(f"lacks results for {_name(lacking)}")
    return "; ".join(reasons)


def _name(logs: Sequence[_Log]) -> str:
    datasets = group(logs, lambda log: f"{log[0]}/{log[1]}")
    return ", ".join(f"{name} ({name_seeds(log[2] for log in own)})" for name, own in datasets.items())


def _entry(cells: list[Cell], ranked_by: str, omitted: set[str], overall: bool) -> Entry:
    datasets = group(cells, lambda cell: (cell.task, cell.dataset)).values()
    strata = {
        name: [np.array([cell.scores[name] for cell in own]) for own in datasets]
        for name in cells[0].scores
        if name not in omitted
    }
    if "individual_mse" in strata and not any(cell.has_individual_mse for cell in cells):
        strata["individual_mse"] = [np.array([math.nan])]  # even a failure gives it none
    statistic = bootstrap.interquartile_mean if overall else bootstrap.mean
    scores = {
        name: float(statistic(values) if name.startswith("normalised") else bootstrap.mean(values))
        for name, values in strata.items()
    }
    scores |= {name: score for name, score in calibration(cells).items() if name not in omitted}
    return Entry(
        cells[0].estimator,
        scores,
        {
            name: bootstrap.interval(statistic if name == ranked_by else bootstrap.mean, strata[name])
            for name in (ranked_by, "individual_mse", "spearman")
            if name in strata
        },
        ranked_by,
        ending_rule=any(row.ending_rule for cell in cells for row in cell.rows),
    )


def _ranked(entries: list[Entry]) -> list[Entry]:
    """Best first. Each entry either ties with the leader of the group above it, or leads a new group."""
    groups: list[list[Entry]] = []
    for entry in sorted(entries, key=lambda entry: (entry.error, entry.scores["failures"])):
        if groups and _ties(groups[-1][0], entry):
            groups[-1].append(entry)
        else:
            groups.append([entry])
    ranked: list[Entry] = []
    for equals in groups:
        ranked += [replace(entry, rank=len(ranked) + 1, tied=len(equals) > 1) for entry in equals]
    return ranked


def _ties(leader: Entry, entry: Entry) -> bool:
    if math.isinf(entry.error):
        return math.isinf(leader.error) and math.isclose(leader.scores["failures"], entry.scores["failures"])
    if leader.interval and entry.interval and entry.interval[0] <= leader.interval[1] < math.inf:
        return True
    if entry.ranked_by == "mse":  # in the task's own units, which may be tiny
        return math.isclose(leader.error, entry.error, rel_tol=1e-3)
    return round(leader.error, 3) == round(entry.error, 3)
