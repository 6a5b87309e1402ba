"""leaderboard.md."""

import html
import re

from ope_bench.leaderboard import wording
from ope_bench.leaderboard.ranking import Leaderboard, Table

_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is inert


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
    columns = wording.other_columns(table)
    error_title = wording.ERROR.title + " (95% interval)" * wording.has_intervals(table)
    rows = [
        ["Rank", "Estimator", error_title, *(column.title for column in columns)],
        ["--:", ":--", *["--:"] * (1 + len(columns))],
    ]
    for entry in table.entries:
        name = _escape(entry.estimator) + f" {wording.RULE_MARK}" * entry.ending_rule
        interval = wording.interval(entry)
        error = wording.ERROR.spell(entry.error) + (f" ({interval})" if interval else "")
        others = [_escape(column.spell(entry.scores[column.key])) for column in columns]
        rows.append([wording.place(entry), name, error, *others])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", html.escape(wording.one_line(text), quote=False))
