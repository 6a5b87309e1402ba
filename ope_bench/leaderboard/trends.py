"""Error against the log's size, the horizon or the logger's randomness, from datasets that vary one."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ope_bench.config.variations import QUANTITIES, variation_of
from ope_bench.leaderboard.cells import ScoredCell
from ope_bench.leaderboard.ranking import Leaderboard
from ope_bench.leaderboard.wording import number
from ope_bench.pages.blocks import Image, Section, Table
from ope_bench.pages.grouping import group

Line = dict[float, list[float]]  # each seed's error, by the quantity's value
Panels = dict[str, dict[str, Line]]  # by log, and then by estimator

_CAPTION = (
    "The normalised error. Lines are means over seeds, and bands span the seeds. "
    "A point with a diverged or failed estimate is ∞ in the table, and a gap in its line."
)


def trend_sections(board: Leaderboard, image_file: str) -> Iterator[Section]:
    """Yield a figure and a table for each quantity that varies. `image_file` has a {} for its name."""
    tables = (table for table in board.tables if table.ranked_by != "mse")
    cells = [cell for table in tables for cell in table.counted if cell.applies]
    for quantity, label in QUANTITIES.items():
        if panels := _panels(cells, quantity):
            from ope_bench.leaderboard.figures import draw_trend  # matplotlib is slow to import

            draw = partial(draw_trend, panels, label, is_logarithmic=quantity != "random")
            image = Image(image_file.format(quantity), draw)
            yield Section(f"Error against {label.lower()}", [image, _table(panels)], _CAPTION)


def _panels(cells: Sequence[ScoredCell], quantity: str) -> Panels:
    panels: Panels = {}
    for (task, dataset, estimator), seeds in group(cells, lambda c: (c.task, c.dataset, c.estimator)).items():
        if (varied := variation_of(dataset)) and varied.quantity == quantity:
            line = panels.setdefault(f"{task}/{varied.dataset}", {}).setdefault(estimator, {})
            line[varied.value] = [cell.scores["normalised_error"] for cell in seeds]
    return panels


def _table(panels: Panels) -> Table:
    values = sorted({value for lines in panels.values() for line in lines.values() for value in line})
    rows = [
        [log, estimator, *(number(float(np.mean(line[x]))) if x in line else "" for x in values)]
        for log, lines in panels.items()
        for estimator, line in lines.items()
    ]
    return Table.of(["Log", "Estimator", *(f"{x:,.10g}" for x in values)], rows, texts=2)
