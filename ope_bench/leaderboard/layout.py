"""The sections that the Markdown and the page share, in their order."""

from dataclasses import dataclass

from ope_bench.leaderboard import ratio_tables, wording
from ope_bench.leaderboard.ranking import Leaderboard, Table
from ope_bench.leaderboard.studies import studies


@dataclass(frozen=True)
class Exhibit:
    """The words and numbers around a figure."""

    name: str
    title: str
    caption: str
    grid: list[list[str]]


def figure_name(name: str) -> str:
    return f"leaderboard-{name}.png"


def sections(board: Leaderboard) -> list[Exhibit | Table]:
    profiles = wording.profiles(board.overall)
    ratios = (
        Exhibit(
            each.kind.name, each.kind.title, ratio_tables.caption(each, profiles), ratio_tables.grid(each)
        )
        for each in board.comparisons
    )
    others = (Exhibit(each.topic.name, each.topic.title, each.caption, each.grid) for each in studies(board))
    return [*ratios, *board.summary, *others, *board.tables]
