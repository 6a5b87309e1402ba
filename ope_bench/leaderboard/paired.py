"""Paired tests of one estimator against each rival, on the logs where both have a result."""

import math
from dataclasses import dataclass

import numpy as np

from ope_bench.leaderboard.cells import ScoredCell, policies_of
from ope_bench.leaderboard.ranking import Standings
from ope_bench.leaderboard.wording import number
from ope_bench.pages.blocks import Section, Table, Text
from ope_bench.pages.grouping import group

LEVEL = 0.05  # of false discoveries
DECIMALS = 6  # errors that agree this far are equal, as those of two exact solutions are


@dataclass(frozen=True)
class PairedTest:
    estimator: str
    rival: str
    pairs: int
    wins: int  # logs on which the estimator's error is the lower
    losses: int
    median_difference: float  # its error less the rival's
    p: float  # adjusted for the number of rivals
    verdict: str  # "better", "worse" or "cannot tell"


def paired_tests(standings: Standings, estimator: str) -> list[PairedTest]:
    """Run Wilcoxon's signed-rank test against each rival that shares a log with the estimator."""
    from scipy import stats  # slow to import

    cells = group((cell for cell in standings.counted if cell.applies), lambda cell: cell.estimator)
    own_cells = cells.pop(estimator, [])
    rivals = {name: own for name in sorted(cells) if len(own := _differences(own_cells, cells[name]))}
    if not rivals:
        return []
    signed_ranks = [np.sign(own[own != 0]) * stats.rankdata(abs(own[own != 0])) for own in rivals.values()]
    unadjusted = [stats.wilcoxon(ranks).pvalue if len(ranks) > 1 else 1.0 for ranks in signed_ranks]
    adjusted = np.atleast_1d(stats.false_discovery_control(unadjusted)).tolist()
    tests = []
    for (rival, differences), ranks, p in zip(rivals.items(), signed_ranks, adjusted, strict=True):
        verdict = "cannot tell" if p >= LEVEL else "better" if ranks.sum() < 0 else "worse"
        wins, losses = int((ranks < 0).sum()), int((ranks > 0).sum())
        with np.errstate(invalid="ignore"):  # the middle two may be −∞ and ∞
            median = float(np.median(differences))
        tests.append(PairedTest(estimator, rival, len(differences), wins, losses, median, p, verdict))
    return sorted(tests, key=lambda test: (test.wins - test.losses) / test.pairs)


def _differences(cells: list[ScoredCell], others: list[ScoredCell]) -> np.ndarray:
    """Return the difference of the normalised errors on each shared log. Two failures are equal."""
    by_log = {cell.log: cell for cell in others}
    pairs = [(cell, by_log[cell.log]) for cell in cells if cell.log in by_log]
    errors = [
        (own.scores["normalised_error"], other.scores["normalised_error"])
        for own, other in pairs
        if own.failures or other.failures or policies_of([own]) == policies_of([other])
    ]
    return np.round([0.0 if own == other else own - other for own, other in errors], DECIMALS)


def paired_section(estimator: str, tests: list[PairedTest]) -> Section:
    title = f"{estimator} against each rival"
    if not tests:
        return Section(title, [Text("There is no test, as no rival has results on its logs and policies.")])
    caption = (
        "Normalised errors, paired by task, dataset and seed. A negative difference favours "
        f"{estimator}. p is from Wilcoxon's signed-rank test, adjusted for the number of rivals by "
        f"Benjamini and Hochberg's method. A verdict needs p under {LEVEL}, and so six pairs or more."
    )
    header = ["Rival", f"{estimator} is", "Pairs", "Wins", "Losses", "Median difference", "p"]
    return Section(title, [Table.of(header, list(map(_row, tests)), texts=2)], caption)


def _row(test: PairedTest) -> list[str]:
    counts = map(str, (test.pairs, test.wins, test.losses))
    difference = "-∞" if test.median_difference == -math.inf else number(test.median_difference)
    return [test.rival, test.verdict, *counts, difference, f"{test.p:.2g}"]
