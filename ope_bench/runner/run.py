"""Runs the cells that are not done, says how it is going, and publishes all the rows."""

import importlib
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from statistics import fmean

from datamodules.storage import make_folder
from ope_bench.runner.cell import Cell
from ope_bench.runner.suite import EXPERIMENTS, load_suite
from ope_bench.runner.workers import run_locally

progress = logging.getLogger("ope_bench")


def run(source: str, arguments: Sequence[str], out: Path) -> int:
    """Returns how many cells failed."""
    suite = load_suite(source, arguments)

    from ope_bench.runner.planning import plan  # Lightning is slow to import, and the suite may be wrong

    cells = plan(suite, source, arguments, out.expanduser().resolve())
    out, experiment = make_folder(out), importlib.import_module(EXPERIMENTS[suite.experiment])
    left = [cell for cell in cells if cell.finished_rows() is None]
    progress.info("%d cells, of which %d are done already", len(cells), len(cells) - len(left))
    clock, failed = Clock(left), {}
    for count, (cell, reason) in enumerate(run_locally(left, suite.workers, suite.timeout), start=1):
        if reason:
            failed[cell.place] = experiment.failed_rows(cell, reason)
            cell.write_rows(failed[cell.place], is_done=False)
        ending = f"failed: {reason}" if reason else "done"
        progress.info("[%d/%d] %s %s (about %s left)", count, len(left), cell, ending, clock.time_left(cell))
    rows = [row for cell in cells for row in failed.get(cell.place) or cell.finished_rows() or []]
    experiment.publish(rows, suite, out)
    progress.info("The page is %s", out / "leaderboard.html")
    return len(failed)


class Clock:
    """Guesses that a cell takes as long as those of its estimator have, or else as long as the average cell."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self.left = [cell.estimator for cell in cells]
        self.gaps: dict[str, list[float]] = defaultdict(list)
        self.last = time.monotonic()

    def time_left(self, ended: Cell) -> timedelta:
        self.left.remove(ended.estimator)
        self.gaps[ended.estimator].append(time.monotonic() - self.last)
        self.last = time.monotonic()
        means = {estimator: fmean(gaps) for estimator, gaps in self.gaps.items()}
        average = fmean(means.values())
        return timedelta(seconds=round(sum(means.get(estimator, average) for estimator in self.left)))
