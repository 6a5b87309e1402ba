"""Runs the cells that are not done, says how it is going, and publishes all the rows."""

import json
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from datamodules.errors import InputError
from datamodules.files.storage import make_folder
from datamodules.progress import progress
from ope_bench.config.fields import require
from ope_bench.results.table import read_results
from ope_bench.runner.cell import Cell, place_of
from ope_bench.runner.clock import Clock
from ope_bench.runner.slurm import run_on_slurm
from ope_bench.runner.suite import Suite, load_suite
from ope_bench.runner.sweep import best_point, points_of
from ope_bench.runner.workers import exiting_on_signals, run_locally


def run(source: str, arguments: Sequence[str], out: Path) -> int:
    """Run a suite into `out`, and return how many cells failed. A sweep first chooses, in `out/tuning`."""
    suite = load_suite(source, arguments)
    grids = {name: points_of(name, suite.sweep[name]) for name in suite.estimators if name in suite.sweep}
    if not grids:
        return _run_cells(suite, source, arguments, out)
    are_apart = set(suite.tuning_seeds).isdisjoint(suite.seeds)
    require(are_apart, "tuning_seeds", suite.tuning_seeds, "seeds that are not among the reported 'seeds'")
    tuning = replace(suite, estimators=list(chain(*grids.values())), seeds=suite.tuning_seeds)
    failed = _run_cells(tuning, source, arguments, out / "tuning")
    rows, chosen = read_results(out.expanduser() / "tuning" / "results.csv"), {}
    for name, points in grids.items():
        chosen[name] = best_point(name, [row for row in rows if row.estimator in points])
        progress.info("The tuning seeds choose %s for %s", json.dumps(points[chosen[name]]), name)
    reported = replace(
        suite, estimators=list(dict.fromkeys(chosen.get(name, name) for name in suite.estimators))
    )
    return failed + _run_cells(reported, source, arguments, out)


def _run_cells(suite: Suite, source: str, arguments: Sequence[str], out: Path) -> int:
    from ope_bench.runner.planning import plan  # Lightning is slow to import, and the suite may be wrong

    cells = plan(suite, source, arguments, out.expanduser().resolve())
    out, experiment = make_folder(out), suite.import_experiment()
    _check_other_rows(cells, out)
    rows = {cell.place: cell.saved_rows() for cell in cells}
    left = [cell for cell in cells if rows[cell.place] is None]
    progress.info("%d cells, of which %d are done already", len(cells), len(cells) - len(left))
    clock, failed = Clock(cell.estimator for cell in left), 0
    uses_slurm = left and suite.launcher == "slurm"
    ended = run_on_slurm(left, suite) if uses_slurm else run_locally(left, suite.workers, suite.timeout)
    with exiting_on_signals(), closing(ended):
        for count, (cell, reason) in enumerate(ended, start=1):
            own = None if reason else cell.saved_rows()
            if own is None:
                reason = reason or "Another run replaced its result. Give each run its own --out."
                own, failed = experiment.failed_rows(cell, reason), failed + 1
                cell.write_rows(own, is_done=False)
            rows[cell.place] = own
            status, time_left = f"failed: {reason}" if reason else "done", clock.time_left(cell.estimator)
            outlook = "" if time_left is None else f" (about {time_left} left)"
            progress.info("[%d/%d] %s %s%s", count, len(left), cell, status, outlook)
    experiment.publish([row for own in rows.values() for row in own or []], suite, out)
    progress.info("The page is %s", out / "leaderboard.html")
    return failed


def _check_other_rows(cells: Sequence[Cell], out: Path) -> None:
    """Refuse to replace a results.csv that has rows which were merged or copied here, and would be lost."""
    path, places = out / "results.csv", set()
    with suppress(InputError):  # none yet, or a damaged one
        places = {place_of(*row.cell) for row in read_results(path)} - {cell.place for cell in cells}
    if not all((out / "jobs" / place / "result.json").exists() for place in places):
        raise InputError(
            f"{path} has cells that were not run here, which would be lost. "
            "Choose another --out, and join the folders with 'ope-bench leaderboard'."
        )
    if places:
        message = "Warning: %s will drop %d of its cells. A command that names them too brings them back."
        progress.warning(message, path, len(places))
