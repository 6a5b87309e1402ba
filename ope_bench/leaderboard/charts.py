"""The geometry of the page's plots. The template turns it into SVG."""

import math
from dataclasses import dataclass

from ope_bench.leaderboard.cells import Cell, group, is_failure, truths_of
from ope_bench.leaderboard.ranking import Entry, Table
from ope_bench.leaderboard.wording import significant

_MARGIN = 0.3  # of the spread, around the true values
_MOST_DECADES = 5


@dataclass(frozen=True)
class ErrorAxis:
    """A logarithmic axis for a table's errors, between two powers of ten."""

    first: int
    last: int

    @classmethod
    def of(cls, table: Table) -> "ErrorAxis":
        errors = [error for entry in table.entries for error in (entry.error, *(entry.interval or ()))]
        if table.ranked_by == "mse":  # in the task's own units
            powers = [math.log10(error) for error in errors if 1e-300 < error < 1e300] or [0]
            # One lucky seed may stretch an interval down by many decades.
            best = math.log10(min(max(table.entries[0].error, 1e-300), 1e300))
            first = math.floor(min(max(min(powers), best - 1), max(powers)))
            return cls(first, min(max(math.ceil(max(powers)), first + 1), first + _MOST_DECADES))
        powers = [math.log10(max(error, 1e-3)) for error in errors if error <= 10] or [0]
        first = min(math.floor(min(powers)), 0)
        return cls(first, max(math.ceil(max(powers)), first + 1))

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [
            (self.percent(10**power), f"{10**power:g}" if abs(power) < 4 else f"1e{power}")
            for power in range(self.first, self.last + 1)
        ]

    def percent(self, error: float) -> float:
        power = min(math.log10(max(error, 10**self.first)), self.last)
        return round(100 * (power - self.first) / (self.last - self.first), 1)

    def holds(self, entry: Entry) -> bool:
        return entry.error <= 10**self.last


@dataclass(frozen=True)
class Scatter:
    """One estimator's estimates against the true values, as pieces of SVG paths in a square of side 100."""

    estimator: str
    ticks: list[tuple[float, str]]  # from the left, and from the bottom
    points: list[str]
    beyond: list[str]  # triangles on the edge
    missing: list[str]  # crosses along the foot


def scatters(table: Table) -> list[Scatter]:
    """A plot for each estimator, best first. The true values alone set the axes, so blow-ups hide nothing."""
    truths = [] if table.ranked_by == "mse" else truths_of(table.cells)
    cells = group(table.counted or table.cells, lambda cell: cell.estimator)
    names = [entry.estimator for entry in table.entries] + list(table.unranked) if truths else []
    plots = [_scatter(cells[name], min(truths), max(truths)) for name in names if name in cells]
    return [plot for plot in plots if plot.points or plot.beyond or plot.missing]


def _scatter(cells: list[Cell], lowest: float, highest: float) -> Scatter:
    side = (highest - lowest or 1) * (1 + 2 * _MARGIN)

    def scale(value: float) -> float:
        return round(50 + 100 * (value - (lowest + highest) / 2) / side, 1)

    points, beyond, missing = [], [], []
    for row in (row for cell in cells for row in cell.rows):
        if row.truth is None or not math.isfinite(row.truth):
            continue
        x = scale(row.truth)
        if is_failure(row):
            missing.append(f"M{x} 95m-2-2l4 4m0-4l-4 4")
        elif row.estimate is not None:
            y = 100 - scale(row.estimate)
            if 0 <= y <= 100:
                points.append(f"M{x} {y:.1f}h0")
            else:
                beyond.append(f"M{x} 0l2.5 4.5h-5z" if y < 0 else f"M{x} 100l2.5-4.5h-5z")
    ticks = [(scale(value), significant(value)) for value in sorted({lowest, highest})]
    return Scatter(cells[0].estimator, ticks, points, beyond, missing)
