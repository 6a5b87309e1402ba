"""Renders a page for a terminal of 80 columns or more."""

import io
from collections.abc import Sequence

import rich.box
import rich.table
import rich.text
from rich.console import Console
from rich.padding import Padding

from datamodules.files.text import printable
from ope_bench.pages.blocks import Block, Items, Page, Section, Table, Text, Value, shown

_STYLES = {"title": "bold", "muted": "dim", "bad": "red"}
_ASCII = str.maketrans({"∞": "inf", "–": "-", "·": "|", "γ": "gamma", "†": "*"})
_UNLIMITED = 1_000_000  # columns


def show(page: Page) -> None:
    """Print a page. Its introduction comes last, as the key to the table that stays on the screen."""
    key = Section("", [Text(page.introduction, "muted")])
    _print(Console(), shown([Text(page.title, "title"), *page.sections, key], "terminal"))


def to_text(blocks: Sequence[Block]) -> str:
    """Return what a terminal shows of the blocks, with no colours and no line wrapped."""
    text = io.StringIO()
    console = Console(file=text, width=_UNLIMITED, color_system=None, force_jupyter=False)
    _print(console, shown(blocks, "terminal"))
    return "\n".join(line.rstrip() for line in text.getvalue().strip("\n").split("\n"))


def _print(console: Console, blocks: Sequence[Block]) -> None:
    for block in blocks:
        match block:
            case Section():
                console.print()
                heading = [Text(block.title, "title"), Text(block.caption, "muted")]
                _print(console, [*shown(heading, "terminal"), *block.blocks])
            case Text():
                console.print(_plain(console, block.text, block.style))
            case Items():
                for number, item in enumerate(block.items, start=1):
                    mark, indent = (f"[{number}] ", 0) if block.is_numbered else ("", 2)
                    lines = [(mark + item.text, indent), *((detail, 4) for detail in item.details)]
                    for line, spaces in lines:
                        console.print(Padding.indent(_plain(console, line, item.style), spaces))
            case Table():
                _print_table(console, block)


def _print_table(console: Console, table: Table) -> None:
    aside = [index for index, column in enumerate(table.columns) if column.is_aside]
    main = [index for index in range(len(table.columns)) if index not in aside]
    console.print(_fitting_grid(console, table, main, table.rows))
    if rows := [row for row in table.rows if any(row[index].number is not None for index in aside)]:
        console.print("", _grid(console, table, [table.name_column, *aside], rows, with_intervals=False))


def _fitting_grid(
    console: Console, table: Table, indices: list[int], rows: Sequence[Sequence[Value]]
) -> rich.table.Table:
    """Return the table with its intervals if they fit, else without, and with cells wrapped if need be."""
    for with_intervals in (True, False):
        grid = _grid(console, table, indices, rows, with_intervals, wraps=False)
        if console.measure(grid, options=console.options.update_width(_UNLIMITED)).maximum <= console.width:
            return grid
    return _grid(console, table, indices, rows, with_intervals=False)


def _grid(
    console: Console,
    table: Table,
    indices: list[int],
    rows: Sequence[Sequence[Value]],
    with_intervals: bool,
    wraps: bool = True,
) -> rich.table.Table:
    box, gap = (None, 3) if table.style == "plain" else (rich.box.SIMPLE_HEAD, 1)
    grid = rich.table.Table(box=box, show_edge=False, pad_edge=False, padding=(0, gap, 0, 0))
    texts = []
    for index in indices:
        column = table.columns[index]
        title = rich.text.Text("\n").join(_plain(console, word) for word in column.short_title.split())
        texts.append([row[index].text for row in rows])
        grid.add_column(
            title or _plain(console, column.title),
            justify="left" if column.is_text else "right",
            no_wrap=not column.is_text and " " not in "".join(texts[-1]),  # a number stays on one line
            overflow="fold",
        )
        if with_intervals and column.interval_title:
            grid.add_column(_plain(console, column.interval_title), justify="right")
            texts.append([row[index].interval_text for row in rows])
    cells = [[_plain(console, text) for text in column] for column in texts]
    if not wraps:  # Rich is much quicker with one tall cell for each column
        cells = [[rich.text.Text("\n").join(column)] for column in cells]
    for row in zip(*cells, strict=True):
        grid.add_row(*row)
    return grid


def _plain(console: Console, text: str, style: str = "") -> rich.text.Text:
    """Return text that is never read as markup, and that the terminal's encoding can hold."""
    text = printable(text)
    if not console.encoding.startswith("utf"):
        text = text.translate(_ASCII).encode(console.encoding, "replace").decode(console.encoding)
    return rich.text.Text(text, _STYLES.get(style, ""))
