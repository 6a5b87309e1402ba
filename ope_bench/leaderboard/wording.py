"""What the terminal, the Markdown and the page all say: columns, numbers and captions."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ope_bench.leaderboard.cells import group, name_seeds
from ope_bench.leaderboard.ranking import Entry, Leaderboard, Table

RULE_MARK = "†"
TRUST_TITLE = "By level of trust"


def number(value: float, decimals: int = 3) -> str:
    """At most about five digits, however large the value."""
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "∞"
    if abs(value) >= 1e5:
        return _scientific(value)
    whole_digits = len(str(int(abs(value))))
    return f"{value:z.{max(0, min(decimals, 4 - whole_digits))}f}"


def significant(value: float) -> str:
    """For values in the task's own units, which may be tiny."""
    return _scientific(value) if 0 < abs(value) < 0.01 else number(value)


def _scientific(value: float) -> str:
    mantissa, exponent = f"{value:.1e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def _share(value: float) -> str:
    if math.isnan(value):
        return "–"
    return "<1%" if 0 < value < 0.01 else f"{value:.0%}"


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    short_title: str
    spell: Callable[[float], str]
    higher_is_better: bool = False


_COLUMNS = [
    Column("normalised_error", "Normalised error", "Norm.\nerror", number),
    Column("failures", "Failures", "Fail", _share),
    Column("mse", "MSE", "MSE", significant),
    Column("individual_mse", "Individual MSE", "Indiv.\nMSE", significant),
    Column("normalised_rmse", "RMSE/spread", "RMSE/\nspread", number),
    Column("normalised_later_rmse", "Later RMSE", "Later\nRMSE", number),
    Column("spearman", "Spearman", "Rank\ncorr.", lambda value: number(value, 2), higher_is_better=True),
    Column("regret_at_1", "Regret@1", "Regret\n@1", lambda value: number(value, 2)),
    Column("sharpe_ratio_at_3", "SharpeRatio@3", "Sharpe\n@3", lambda v: number(v, 2), higher_is_better=True),
    Column("coverage", "Coverage", "Coverage", _share, higher_is_better=True),
    Column("width", "Width", "Width", number),
    Column("picks", "Picks", "Picks", _share, higher_is_better=True),
    Column("wrong_picks", "Wrong picks", "Wrong picks", _share),
    Column("seconds", "Seconds", "Secs", lambda value: number(value, 1)),
]


def error_column(table: Table) -> Column:
    return next(column for column in _COLUMNS if column.key == table.ranked_by)


def other_columns(table: Table) -> list[Column]:
    """The columns that follow the error and its interval."""
    keys = table.entries[0].scores.keys() - {table.ranked_by}
    return [column for column in _COLUMNS if column.key in keys]


def trust_grid(table: Table) -> list[list[str]]:
    """The header, then a row for each estimator and level of trust; or nothing."""
    rows = [
        [
            each.estimator,
            each.trust,
            f"{each.estimates:,}",
            _share(each.coverage),
            number(each.normalised_error),
        ]
        for each in table.by_trust
    ]
    return [["Estimator", "Trust", "Estimates", "Coverage", "Normalised error"], *rows] if rows else []


def has_intervals(table: Table) -> bool:
    return any(entry.interval for entry in table.entries)


def place(entry: Entry) -> str:
    return f"{'=' * entry.tied}{entry.rank}"


def interval(entry: Entry, column: Column) -> str:
    ends = entry.intervals.get(column.key)
    if not ends or not math.isfinite(entry.scores[column.key]):
        return ""
    return (" to " if column.key == "spearman" else "–").join(map(column.spell, ends))  # it may be negative


def heading(board: Leaderboard) -> str:
    suites = ", ".join(board.overall.distinct("suite"))
    return f"Off-policy evaluation: {suites}" if suites else "Off-policy evaluation"


def title(table: Table) -> str:
    return "Overall" if table.task is None else f"{table.task}/{table.dataset}"


def profiles(table: Table) -> str:
    return f"Profile {' and '.join(table.distinct('profile')) or 'not stated'}"


def caption(table: Table) -> str:
    facts = [profiles(table)]
    if table.task is None:
        return f"{facts[0]} · interquartile mean of the errors across tasks, mean of the rest"
    if gammas := table.distinct("gamma"):
        facts.append(f"γ {', '.join(gammas)}")
    policies = {row.policy for cell in table.cells for row in cell.rows if row.truth is not None}
    if policies:
        facts.append("1 policy" if len(policies) == 1 else f"{len(policies)} policies")
    if table.is_mixed:
        facts.append("each log holds its target's own episodes; errors are over the task's spread")
    return " · ".join([*facts, name_seeds(cell.seed for cell in table.counted or table.cells)])


def footnotes(table: Table) -> list[str]:
    reasons = group(table.unranked, table.unranked.__getitem__)
    unranked = [f"Not ranked: {', '.join(names)}: {reason}." for reason, names in reasons.items()]
    return unranked + table.notes


def legend(board: Leaderboard) -> list[str]:
    entries = [entry for table in (board.overall, *board.tables) for entry in table.entries]
    ranked_by = {table.ranked_by for table in (*board.summary, *board.tables)}
    lines = []
    if "normalised_error" in ranked_by:
        lines.append(
            "Normalised error is the mean absolute error over the spread of the true values; lower is better."
        )
    if "mse" in ranked_by:
        lines.append("Where the true values have no spread, as with one policy, the lowest MSE ranks first.")
    if any("individual_mse" in entry.scores for entry in entries):
        lines.append("Individual MSE scores the value of each start state, for estimators that give one.")
    if any("normalised_later_rmse" in entry.scores for entry in entries):
        lines.append(
            "Later RMSE, also over the spread, scores states from later in each target's own episodes."
        )
    if any("coverage" in entry.scores for entry in entries):
        lines.append(
            "Coverage is the share of an estimator's own 90% intervals that hold the true value, and width "
            "their median over the spread. Picks is the share of cells in which it recommends a policy, and "
            "wrong picks the share in which that is not the best."
        )
    if any(entry.interval for entry in entries):
        lines.append("Ranges are 95% intervals, from a bootstrap over seeds.")
    if any(entry.tied for entry in entries):
        lines.append("= marks a tie: the results do not separate these from the first of their group.")
    if any(entry.ending_rule for entry in entries):
        lines.append(f"{RULE_MARK} marks an estimator that was given a task's ending rule.")
    if any(entry.scores["failures"] for entry in entries):
        lines.append("A cell with a diverged or failed estimate scores the worst, and its error is ∞.")
    return lines


def one_line(text: str) -> str:
    """Text without line breaks, escape codes or other control characters."""
    return "".join(character if character.isprintable() else " " for character in text)
