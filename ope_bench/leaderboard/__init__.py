"""From result rows to ranked tables, in the terminal and as Markdown, JSON and one HTML page."""

from collections.abc import Sequence
from pathlib import Path

from datamodules.storage import write_text
from ope_bench.leaderboard.document import to_json
from ope_bench.leaderboard.markdown import to_markdown
from ope_bench.leaderboard.page import to_html
from ope_bench.leaderboard.ranking import Leaderboard, rank
from ope_bench.leaderboard.terminal import show
from ope_bench.results import Result, in_order, write_results

__all__ = ["publish", "rank", "show", "write_pages"]


def publish(results: Sequence[Result], out: Path) -> None:
    """Write results.csv and leaderboard.{md,json,html} into `out`, and print the tables.

    The same rows, in any order, give the same bytes.
    """
    write_results(in_order(results), out / "results.csv")
    board = rank(results)
    write_pages(board, out)
    show(board)


def write_pages(board: Leaderboard, out: Path) -> None:
    for suffix, render in (("md", to_markdown), ("json", to_json), ("html", to_html)):
        write_text(out / f"leaderboard.{suffix}", render(board))
