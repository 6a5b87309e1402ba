"""leaderboard.md."""

import html
import re

from ope_bench.leaderboard import wording
from ope_bench.leaderboard.ranking import Entry, Leaderboard, Table

# An underscore inside a word is inert, and a bare address would become a link.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def to_markdown(board: Leaderboard) -> str:
    blocks = [f"# {_escape(wording.heading(board))}", " ".join(map(_escape, wording.legend(board)))]
    for table in (board.overall, *board.tables):
        blocks += [f"## {_escape(wording.title(table))}", _escape(wording.caption(table))]
        blocks += [_grid(table), "\n".join(f"- {_escape(note)}" for note in wording.footnotes(table))]

    remarks = [
        f"- {remark.kind.capitalize()} on {_escape(f'{wording.title(table)}, {remark.where}: {remark.text}')}"
        for table in board.tables
        for remark in wording.remarks(table)
    ]
    if remarks:
        blocks += ["## Failures and warnings", "\n".join(remarks)]
    if commands := dict.fromkeys(cell.command for cell in board.overall.cells if cell.command):
        blocks += ["## Run a cell again", "\n".join(f"    {wording.one_line(line)}" for line in commands)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _grid(table: Table) -> str:
    if not table.entries:
        return ""
    columns = [wording.ERROR, *wording.other_columns(table)]
    rows = [["Rank", "Estimator", *(each.title for each in columns)], ["--:", ":--", *["--:"] * len(columns)]]
    for entry in table.entries:
        name = _escape(entry.estimator) + f" {wording.RULE_MARK}" * entry.ending_rule
        rows.append([wording.place(entry), name, *(_score(entry, column) for column in columns)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _score(entry: Entry, column: wording.Column) -> str:
    interval = wording.interval(entry, column)
    return _escape(column.spell(entry.scores[column.key]) + (f" ({interval})" if interval else ""))


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", html.escape(wording.one_line(text), quote=False))
