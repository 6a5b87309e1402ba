"""leaderboard.md."""

import html
import re
from collections.abc import Container

from ope_bench.leaderboard import wording
from ope_bench.leaderboard.layout import Exhibit, figure_name, sections
from ope_bench.leaderboard.ranking import Entry, Leaderboard, Table
from ope_bench.leaderboard.remarks import Remark, commands, remarks

# An underscore inside a word is inert, and a bare address would become a link.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def to_markdown(board: Leaderboard) -> str:
    blocks = [f"# {escaped(wording.heading(board))}", " ".join(map(escaped, wording.legend(board)))]
    for section in sections(board):
        blocks += _exhibit(section) if isinstance(section, Exhibit) else _table(section)

    if found := remarks(board.overall):
        blocks += ["## Failures and warnings", "\n".join(map(_remark, found))]
    blocks += command_blocks(*commands(board.overall.cells))
    return "\n\n".join(filter(None, blocks)) + "\n"


def command_blocks(lines: list[str], note: str) -> list[str]:
    code = "\n".join(f"    {wording.one_line(line)}" for line in lines)
    return ["## Run a cell again", note, code] if lines else []


def _exhibit(exhibit: Exhibit) -> list[str]:
    figure = f"![{exhibit.title}]({figure_name(exhibit.name)})"
    return [f"## {exhibit.title}", escaped(exhibit.caption), figure, grid(exhibit.grid)]


def _table(table: Table) -> list[str]:
    blocks = [f"## {escaped(wording.title(table))}", escaped(wording.caption(table))]
    blocks += [_ranking(table), "\n".join(f"- {escaped(note)}" for note in wording.footnotes(table))]
    if levels := wording.trust_grid(table):
        blocks += [f"### {wording.TRUST_TITLE}", grid(levels)]
    return blocks


def _ranking(table: Table) -> str:
    if not table.entries:
        return ""
    columns = [wording.error_column(table), *wording.other_columns(table)]
    rows = [["Rank", "Estimator", *(each.title for each in columns)]]
    for entry in table.entries:
        name = entry.estimator + f" {wording.RULE_MARK}" * entry.ending_rule
        rows.append([wording.place(entry), name, *(_score(entry, column) for column in columns)])
    return grid(rows, names=[1])


def grid(rows: list[list[str]], names: Container[int] = (0,)) -> str:
    """The first row is the header. The columns at `names` are aligned left."""
    header, *body = ([escaped(cell) for cell in row] for row in rows)
    rule = [":--" if index in names else "--:" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def _remark(remark: Remark) -> str:
    places = (f"On {', '.join(logs)}: {where}" for where, logs in remark.places.items())
    return "\n  - ".join(map(escaped, (f"- {remark.kind.capitalize()}: {remark.text}", *places)))


def _score(entry: Entry, column: wording.Column) -> str:
    interval = wording.interval(entry, column)
    return column.spell(entry.scores[column.key]) + (f" ({interval})" if interval else "")


def escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", html.escape(wording.one_line(text), quote=False))
