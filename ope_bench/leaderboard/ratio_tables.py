"""A comparison in words: its caption, and its numbers as a table."""

import math

from ope_bench.leaderboard.cells import group
from ope_bench.leaderboard.comparisons import ALPHA, BASELINE, Comparison, Ratio
from ope_bench.leaderboard.wording import significant


def caption(comparison: Comparison, profiles: str) -> str:
    text = (
        f"{profiles}. An estimator's mean over seeds, divided by that of '{BASELINE}': below 1 is better. "
        "Ranges are 95% intervals, from a paired bootstrap over the seeds that both have."
    )
    if not all(point.ratio.is_whole for point in comparison.points):
        text += (
            " A cross counts the repeats in which either diverged or failed."
            " The hollow point below it leaves those out, and so may mislead."
        )
    return text


def grid(comparison: Comparison) -> list[list[str]]:
    """The header, then a row for each log, or for each log and α."""
    by_alpha = comparison.kind is ALPHA
    rows = [["Log", *["α"] * by_alpha, "Repeats", *comparison.lines]]
    places = group(comparison.points, lambda point: (f"{point.task}/{point.dataset}", point.x))
    for (log, x), points in places.items():
        repeats = max(point.ratio.repeats for point in points)
        ratios = {point.line: _spell(point.ratio, repeats) for point in points}
        rows.append(
            [log, *[f"{x:g}"] * by_alpha, str(repeats), *(ratios.get(line, "") for line in comparison.lines)]
        )
    return rows


def _spell(ratio: Ratio, most_repeats: int) -> str:
    if not ratio.repeats:
        return "–"
    rest = significant(ratio.of_the_rest)
    if ratio.interval:
        rest += f" ({'–'.join(map(significant, ratio.interval))})"
    if ratio.is_whole:
        return rest if ratio.repeats == most_repeats else f"{rest}, repeats: {ratio.repeats}"
    counts = {"failed": ratio.failed, f"{BASELINE} failed": ratio.baseline_failed}
    failures = ", ".join(f"{who} in {count} of {ratio.repeats}" for who, count in counts.items() if count)
    text = f"{significant(ratio.value)}, {failures}"
    return text if math.isnan(ratio.of_the_rest) else f"{text}; the rest: {rest}"
