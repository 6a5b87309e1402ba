"""Joins the rows of several folders, whether they are estimates or offline RL's scores."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from datamodules.errors import InputError
from ope_bench.results.record import OfflineResult, Result
from ope_bench.results.table import read_with_traces

SourcedRows = list[tuple[Path, Any]]  # rows, each with its file

_DATASET = ("task", "dataset")
_LOG, _METHOD = (*_DATASET, "seed"), (*_DATASET, "estimator")


def merge_results(folders: Sequence[Path]) -> tuple[list, list[str]]:
    """Return the folders' rows, each once, and warnings. Rows that cannot be compared are an InputError."""
    paths = (source if source.is_file() else source / "results.csv" for source in folders)
    files = {path: read_with_traces(path) for path in paths}
    kinds = {type(rows[0]): path for path, rows in files.items() if rows}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[Result]} holds estimates of values, and {kinds[OfflineResult]} offline RL's results. "
            "Rank them apart."
        )
    runs: dict[tuple, dict[Path, list]] = {}
    for path, rows in files.items():
        for row in rows:
            runs.setdefault(row.cell, {}).setdefault(path, []).append(row)

    kept: list = []
    compared: SourcedRows = []
    warnings = []
    for (task, dataset, estimator, seed), own in runs.items():
        # A cell stays whole, and a divergence is a result: only a failure gives way to a later run.
        finished = [path for path, rows in own.items() if all(row.status != "failed" for row in rows)]
        first, *repeats = finished or [max(own, key=lambda path: sum(map(_reached_problem, own[path])))]
        kept += own[first]
        compared += [(path, row) for path in (first, *repeats) for row in own[path] if _reached_problem(row)]
        answers = {path: {row.answer for row in rows} for path, rows in own.items()}
        if others := [str(path) for path in repeats if answers[path] != answers[first]]:
            warnings.append(
                f"{estimator} on {task}/{dataset}, seed {seed}, has other results in {', '.join(others)}. "
                f"Those in {first} are kept."
            )
    _refuse_incomparable(compared)
    for shared, column, remark in (
        (_LOG, "data_hash", "The recipe agrees, and simulators need not match to the bit across machines."),
        (_METHOD, "version", "A release can change an estimate: run the older rows again to be sure."),
    ):
        warnings += [f"{clash}. {remark}" for clash in _clashes(compared, shared, column)]
    return kept, warnings


def _reached_problem(row: Any) -> bool:
    """Return whether a row's cell got as far as its problem. If not, its hashes say nothing."""
    return row.status != "failed" or getattr(row, "truth", None) is not None


def _refuse_incomparable(rows: SourcedRows) -> None:
    for clash in (*_clashes(rows, _LOG, "recipe"), *_clashes(rows, _DATASET, "gamma")):
        raise InputError(f"{clash}. These are different problems: rank them apart, or run one again.")
    finished = [(path, row) for path, row in rows if row.status == "ok"]
    for clash in (*_clashes(rows, _METHOD, "settings"), *_clashes(finished, _METHOD, "ending_rule")):
        raise InputError(
            f"{clash}. Its settings, code or release differ: leave it out of one run, "
            "or give it another name there with the key 'variants'."
        )


def _clashes(rows: SourcedRows, shared: tuple[str, ...], column: str) -> Iterator[str]:
    """Describe each group of rows that agree on the `shared` columns and state two values of `column`."""
    groups: dict[tuple, dict[str, Path]] = {}
    group_of = attrgetter(*shared)
    for path, row in rows:
        value = str(getattr(row, column, ""))
        if value not in ("", "nan"):
            groups.setdefault(group_of(row), {}).setdefault(value, path)
    for group, sources in groups.items():
        if len(sources) > 1:
            names = ", ".join(f"{name} {value}" for name, value in zip(shared, group, strict=True))
            values = " but ".join(f"{value} in {path}" for value, path in sources.items())
            yield f"For {names}, the column '{column}' is {values}"
