"""From result rows to ranked tables, in the terminal and as Markdown, JSON and one HTML page."""

from collections.abc import Sequence
from pathlib import Path

from datamodules.storage import replacing, write_text
from ope_bench.leaderboard.comparisons import KINDS, Kind
from ope_bench.leaderboard.document import to_json
from ope_bench.leaderboard.markdown import to_markdown
from ope_bench.leaderboard.page import to_html
from ope_bench.leaderboard.ranking import Leaderboard, rank
from ope_bench.leaderboard.ratio_tables import figure_name
from ope_bench.leaderboard.terminal import show
from ope_bench.results import Result, in_order, write_results

__all__ = ["publish", "rank", "show", "write_pages"]


def publish(results: Sequence[Result], out: Path) -> None:
    """Write results.csv, leaderboard.{md,json,html} and their figures into `out`, and print the tables.

    The same rows, in any order, give the same bytes.
    """
    write_results(in_order(results), out / "results.csv")
    board = rank(results)
    write_pages(board, out)
    show(board)


def write_pages(board: Leaderboard, out: Path) -> None:
    figures = _figures(board)
    for kind in KINDS:
        if kind in figures:
            with replacing(out / figure_name(kind)) as scratch:
                scratch.write_bytes(figures[kind])
        else:  # one from other rows would mislead
            (out / figure_name(kind)).unlink(missing_ok=True)
    write_text(out / "leaderboard.md", to_markdown(board))
    write_text(out / "leaderboard.json", to_json(board))
    write_text(out / "leaderboard.html", to_html(board, figures))


def _figures(board: Leaderboard) -> dict[Kind, bytes]:
    if not board.comparisons:
        return {}
    from ope_bench.leaderboard.figures import draw

    return {comparison.kind: draw(comparison) for comparison in board.comparisons}
