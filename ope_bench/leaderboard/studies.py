"""BCRL's experiments: which of them the rows allow, and each one's caption and table."""

import math
from dataclasses import dataclass

import numpy as np

from ope_bench.leaderboard import curves, marks
from ope_bench.leaderboard.cells import ablations
from ope_bench.leaderboard.curves import Curve
from ope_bench.leaderboard.marks import Mark
from ope_bench.leaderboard.ranking import Leaderboard
from ope_bench.pages.blocks import Table, Value
from ope_bench.pages.grouping import group


@dataclass(frozen=True)
class Topic:
    name: str
    title: str
    score: str
    text: str


_CURVES = (
    "Lines are means over seeds, and bands span the seeds. The table gives the last iteration's error and "
    "the largest spectral radius; from 1 up, LSPE diverges unless a ridge stops it."
)
ERROR = Topic("error", "Error by task", "Normalised error", "The mean absolute error over the spread.")
SPEARMAN = Topic("spearman", "Ranking of the targets", "Spearman", "The rank correlation with the truth.")
LSPE = Topic("lspe", "Error against LSPE iteration", "Normalised error", _CURVES)
MIXED = Topic(
    "mixed",
    "On- plus off-policy data",
    "Normalised error",
    "Each target is evaluated on a log that also holds its own episodes. Errors are over the spread of all "
    "the task's targets, and the other logs are scored on the same targets.",
)
LATER = Topic(
    "later",
    "Error beyond the start states",
    "RMSE over the spread",
    "'later' scores the values of single states from later in each target's own episodes. 'start' scores "
    "the policy's value, in which the errors of single states may cancel.",
)
ABLATIONS = Topic("ablations", "Ablations", "Normalised error", _CURVES)
SPECTRA = Topic(
    "singular-values",
    "Singular values of the features",
    "Singular value",
    "The roots of the eigenvalues of the features' uncentred covariance on the log. Lines are medians over "
    "policies and seeds, and bands span them. The table gives the largest, the median and the smallest.",
)
TOPICS = (ERROR, SPEARMAN, LSPE, MIXED, LATER, ABLATIONS, SPECTRA)


@dataclass(frozen=True)
class Study:
    topic: Topic
    items: list  # of `Mark`, or of `Curve`

    @property
    def caption(self) -> str:
        points = [item for item in self.items if isinstance(item, Mark)]
        sentences = [self.topic.text]
        if any(point.interval for point in points):
            sentences.append("Ranges are 95% intervals, from a bootstrap over seeds.")
        if any(point.failed for point in points):
            sentences.append(
                "A cross counts the estimates that diverged or failed. A hollow point leaves out "
                f"{'their seeds' if self.topic is SPEARMAN else 'those'}, and so may mislead."
            )
        return " ".join(sentences)

    @property
    def table(self) -> Table:
        """A row for each estimator and series, and a column for each panel."""
        panels = sorted({item.panel for item in self.items})
        rows = []
        for name, own in group(self.items, _row_name).items():
            values = {item.panel: Value(item.text, "bad" if item.failed else "") for item in own}
            rows.append([Value(name), *(values.get(panel, Value()) for panel in panels)])
        return Table.of(["Estimator", *panels], rows)


def studies(board: Leaderboard) -> list[Study]:
    """Return the studies: none, unless a row has a trace of LSPE or an error beyond the start states."""
    if not any(cell.has("trace") or cell.has("later_mse") for cell in board.overall.cells):
        return []
    tables = [table for table in board.tables if table.ranked_by != "mse"]
    order = {entry.estimator: index for index, entry in enumerate(board.overall.entries)}
    cells = [cell for table in tables if not table.is_mixed for cell in table.counted]
    mixed = [cell for table in tables if table.is_mixed for cell in table.counted]
    for own in (cells, mixed):
        own.sort(key=lambda cell: (cell.task, order.get(cell.estimator, math.inf)))
    ablated = ablations(board.overall.cells)
    main = [cell for cell in cells if cell.estimator not in ablated]
    with np.errstate(all="ignore"):
        lines = list(curves.error_curves(cells))
        found = [
            Study(ERROR, marks.score_marks(main, "normalised_error")),
            Study(SPEARMAN, marks.score_marks(main, "spearman")),
            Study(LSPE, [line for line in lines if line.estimator not in ablated]),
            Study(MIXED, marks.mixed_errors(cells, mixed)),
            Study(LATER, marks.later_errors(main, mixed)),
            Study(ABLATIONS, _with_ablations(lines, ablated)),
            Study(SPECTRA, list(curves.spectra(cells))),
        ]
    return [study for study in found if study.items]


def _with_ablations(lines: list[Curve], ablated: dict[str, str]) -> list[Curve]:
    own = [line for line in lines if line.estimator in ablated]
    in_full = {(line.panel, ablated[line.estimator]) for line in own}
    return [line for line in lines if (line.panel, line.estimator) in in_full] + own


def _row_name(item: Mark | Curve) -> str:
    return f"{item.estimator}, {item.series}" if isinstance(item, Mark) and item.series else item.estimator
