"""The leaderboard in a terminal, from 80 columns up."""

import math

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from ope_bench.leaderboard import calibration, wording
from ope_bench.leaderboard.ranking import Leaderboard, Table
from ope_bench.leaderboard.remarks import remarks

_MOST_FAILURES = 5
_ROOMY = 100  # columns that a task's table needs to show its intervals too
_ASCII = str.maketrans({"∞": "inf", "–": "-", "·": "|", "γ": "gamma", wording.RULE_MARK: "*"})


def show(board: Leaderboard) -> None:
    """Print the overall table last, where it stays on the screen."""
    console = Console()
    for table in (*board.tables, *board.summary):
        console.print()
        console.print(plain_text(console, wording.title(table), "bold"))
        console.print(plain_text(console, wording.caption(table), "dim"))
        if table.entries:
            console.print(_grid(console, _ranking(console, table)))
        for rows in filter(None, (_calibration(table), wording.trust_grid(table))):
            console.print()
            console.print(_grid(console, rows))
        for note in wording.footnotes(table):
            console.print(plain_text(console, note))
        failures = [remark for remark in remarks(table) if remark.is_failure] if table.task else []
        for remark in failures[:_MOST_FAILURES]:
            console.print(
                plain_text(console, f"{remark.kind.capitalize()}: {remark.where}: {remark.text}", "red")
            )
        if len(failures) > _MOST_FAILURES:
            console.print(
                plain_text(console, f"leaderboard.md has {len(failures) - _MOST_FAILURES} more.", "red")
            )
    console.print()
    for line in wording.legend(board):
        console.print(plain_text(console, line, "dim"))


def _ranking(console: Console, table: Table) -> list[list[str]]:
    error = wording.error_column(table)
    roomy = table.task is None or table.ranked_by == "mse" or console.width >= _ROOMY
    columns = {
        "#": [wording.place(entry) for entry in table.entries],
        "Estimator": [entry.estimator + wording.RULE_MARK * entry.ending_rule for entry in table.entries],
        error.short_title: [error.spell(entry.error) for entry in table.entries],
    }
    if roomy and wording.has_intervals(table):
        columns["95%\ninterval"] = [wording.interval(entry, error) for entry in table.entries]
    for column in wording.other_columns(table):
        if column.key not in calibration.SCORES:
            columns[column.short_title] = [column.spell(entry.scores[column.key]) for entry in table.entries]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _calibration(table: Table) -> list[list[str]]:
    """The scores of the estimators that give intervals. The ranking has no room for them."""
    entries = [entry for entry in table.entries if not math.isnan(entry.scores.get("coverage", math.nan))]
    if not entries:
        return []
    columns = [column for column in wording.other_columns(table) if column.key in calibration.SCORES]
    rows = [[entry.estimator, *(each.spell(entry.scores[each.key]) for each in columns)] for entry in entries]
    return [["Estimator", *(column.short_title for column in columns)], *rows]


def _grid(console: Console, rows: list[list[str]]) -> Grid:
    """The first row is the header."""
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for header in rows[0]:
        is_name = header == "Estimator"
        grid.add_column(header, justify="left" if is_name else "right", no_wrap=not is_name, overflow="fold")
    for row in rows[1:]:
        grid.add_row(*(plain_text(console, cell) for cell in row))
    return grid


def plain_text(console: Console, text: str, style: str = "") -> Text:
    """Text that is never read as markup, and that the terminal's encoding can hold."""
    text = wording.one_line(text)
    if not console.encoding.startswith("utf"):
        text = text.translate(_ASCII).encode(console.encoding, "replace").decode(console.encoding)
    return Text(text, style)
