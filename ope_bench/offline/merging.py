"""Merges offline RL's folders, by the rules of those that hold values."""

from collections.abc import Sequence
from pathlib import Path

from datamodules.errors import InputError
from ope_bench.offline.outcome import Outcome, read_results
from ope_bench.results import clashes


def merge_results(folders: Sequence[Path]) -> tuple[list[Outcome], list[str]]:
    """The folders' rows, each once, and warnings. Rows that cannot be compared are an InputError."""
    paths = [folder if folder.is_file() else folder / "results.csv" for folder in folders]
    found = [(path, outcome) for path in paths for outcome in read_results(path)]
    finished: list = [(path, outcome) for path, outcome in found if outcome.status == "ok"]
    log, method = ("task", "dataset", "seed"), ("task", "dataset", "estimator")

    for clash in clashes(finished, log, "recipe"):
        raise InputError(f"{clash}. These are different problems: rank them apart, or run one again.")
    for clash in clashes(finished, method, "settings"):
        raise InputError(f"{clash}. Give one of the two methods another name, or run one again.")
    warnings = [f"{clash}, though the recipe agrees." for clash in clashes(finished, log, "data_hash")]
    warnings += [
        f"{clash}. The first is kept." for clash in clashes(finished, (*method, "seed"), "mean_return")
    ]

    kept: dict[tuple[str, str, str, int], Outcome] = {}
    for _, outcome in found:
        if outcome.cell not in kept or (kept[outcome.cell].status, outcome.status) == ("failed", "ok"):
            kept[outcome.cell] = outcome
    return list(kept.values()), warnings
