"""What the terminal, the Markdown and the page all say: columns, numbers, captions and remarks."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ope_bench.leaderboard.cells import group, name_seeds
from ope_bench.leaderboard.ranking import Entry, Leaderboard, Table

RULE_MARK = "†"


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
    return "<1%" if 0 < value < 0.01 else f"{value:.0%}"


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    short_title: str
    spell: Callable[[float], str]
    higher_is_better: bool = False


ERROR = Column("normalised_error", "Normalised error", "Norm.\nerror", number)
_BESIDE_ERROR = [
    Column("failures", "Failures", "Fail", _share),
    Column("mse", "MSE", "MSE", significant),
    Column("normalised_rmse", "RMSE/spread", "RMSE/\nspread", number),
    Column("spearman", "Spearman", "Rank\ncorr.", lambda value: number(value, 2), higher_is_better=True),
    Column("regret_at_1", "Regret@1", "Regret\n@1", lambda value: number(value, 2)),
    Column("sharpe_ratio_at_3", "SharpeRatio@3", "Sharpe\n@3", lambda v: number(v, 2), higher_is_better=True),
    Column("seconds", "Seconds", "Secs", lambda value: number(value, 1)),
]


def other_columns(table: Table) -> list[Column]:
    """The columns that follow the normalised error and its interval."""
    return [column for column in _BESIDE_ERROR if column.key in table.entries[0].scores]


def has_intervals(table: Table) -> bool:
    return any(entry.interval for entry in table.entries)


def place(entry: Entry) -> str:
    return "–" if entry.rank is None else f"{'=' * entry.tied}{entry.rank}"


def interval(entry: Entry, column: Column = ERROR) -> str:
    ends = entry.intervals.get(column.key)
    if not ends or not math.isfinite(entry.scores[column.key]):
        return ""
    return ("–" if column is ERROR else " to ").join(map(column.spell, ends))  # a correlation may be negative


def heading(board: Leaderboard) -> str:
    suites = ", ".join(board.overall.distinct("suite"))
    return f"Off-policy evaluation: {suites}" if suites else "Off-policy evaluation"


def title(table: Table) -> str:
    return "Overall" if table.task is None else f"{table.task}/{table.dataset}"


def caption(table: Table) -> str:
    facts = [f"Profile {' and '.join(table.distinct('profile')) or 'not stated'}"]
    if table.task is None:
        return f"{facts[0]} · interquartile mean of the errors across tasks, mean of the rest"
    if gammas := table.distinct("gamma"):
        facts.append(f"γ {', '.join(gammas)}")
    policies = {row.policy for cell in table.cells for row in cell.rows if row.truth is not None}
    if policies:
        facts.append("1 policy" if len(policies) == 1 else f"{len(policies)} policies")
    return " · ".join([*facts, name_seeds(cell.seed for cell in table.cells)])


def footnotes(table: Table) -> list[str]:
    reasons = group(table.unranked, table.unranked.__getitem__)
    unranked = [f"Not ranked: {', '.join(names)}: {reason}." for reason, names in reasons.items()]
    return unranked + table.notes


def legend(board: Leaderboard) -> list[str]:
    entries = [entry for table in (board.overall, *board.tables) for entry in table.entries]
    lines = [
        "Normalised error is the mean absolute error over the spread of the true values; lower is better."
    ]
    if any(entry.interval for entry in entries):
        lines.append("Ranges are 95% intervals, from a bootstrap over seeds.")
    if any(entry.tied for entry in entries):
        lines.append("= marks a tie: the results do not separate these from the first of their group.")
    if any(entry.ending_rule for entry in entries):
        lines.append(f"{RULE_MARK} marks an estimator that was given a task's ending rule.")
    if any(entry.scores["failures"] for entry in entries):
        lines.append("A cell with a diverged or failed estimate scores the worst, and its error is ∞.")
    return lines


@dataclass(frozen=True)
class Remark:
    """A warning, or the reason for a missing estimate, said once for all the rows that share it."""

    kind: str  # warning, diverged, not applicable or failed
    where: str
    text: str

    @property
    def is_failure(self) -> bool:
        return self.kind in ("diverged", "failed")


def remarks(table: Table) -> list[Remark]:
    rows = [row for cell in table.cells for row in cell.rows]
    sizes = {
        name: len({row.policy for row in own}) for name, own in group(rows, lambda r: r.estimator).items()
    }
    noted = [row for row in rows if row.warnings or row.status != "ok"]
    estimators: dict[tuple[str, str, str], list[str]] = {}
    for (estimator, status, text), own in group(noted, lambda r: (r.estimator, r.status, r.warnings)).items():
        scope = name_seeds(row.seed for row in own)
        policies = sorted({row.policy for row in own if row.truth is not None})
        if 0 < len(policies) < sizes[estimator]:
            scope += f"; {', '.join(policies)}" if len(policies) <= 3 else f"; {len(policies)} policies"
        kind = "warning" if status == "ok" else status.replace("_", " ")
        estimators.setdefault((kind, scope, text or "No reason was given."), []).append(estimator)
    found = [
        Remark(kind, f"{', '.join(names)} ({scope})", text)
        for (kind, scope, text), names in estimators.items()
    ]
    return sorted(found, key=lambda remark: not remark.is_failure)


def one_line(text: str) -> str:
    """Text without line breaks, escape codes or other control characters."""
    return "".join(character if character.isprintable() else " " for character in text)
