"""Writes a page's tables as LaTeX and its figures as PDF, a file for each."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from datamodules.files.storage import write_bytes, write_text
from datamodules.files.text import printable
from ope_bench.pages.blocks import Block, Image, Page, Section, Table, shown

_MATHS = {"α": r"\alpha", "γ": r"\gamma", "ε": r"\varepsilon", "π": r"\pi", "∞": r"\infty", "−": "-"}
_MATHS |= {"†": r"\dagger", "\\": r"\backslash", "~": r"\sim", "<": "<", ">": ">", "|": "|"}
_ESCAPES = str.maketrans(
    {character: f"${command}$" for character, command in _MATHS.items()}
    | {character: f"\\{character}" for character in "&%$#_{}"}
    | {"^": r"\^{}", "[": "{[}", "*": "{*}", "–": "--"}  # a row may not begin with [ or *
)


def export(page: Page, folder: Path) -> None:
    """Write each table as a `tabular` with booktabs' rules, named after its section's title."""
    names: Counter[str] = Counter()
    for titles, caption, block in _captioned(shown(page.sections, "markdown"), [], ""):
        if isinstance(block, Image):
            write_bytes(folder / Path(block.file).with_suffix(".pdf"), block.encoded("pdf"))
        elif isinstance(block, Table):
            name = "-".join(re.findall(r"[a-z0-9]+", " ".join(titles).lower()))[:100] or "table"
            names[name] += 1
            file = f"{name}.tex" if names[name] == 1 else f"{name}.{names[name]}.tex"
            write_text(folder / file, _tabular(block, [": ".join(titles), caption, page.introduction]))


def _captioned(
    blocks: Sequence[Block], titles: list[str], caption: str
) -> Iterator[tuple[list[str], str, Block]]:
    for block in blocks:
        if isinstance(block, Section):
            yield from _captioned(block.blocks, [*titles, block.title], block.caption)
        else:
            yield titles, caption, block


def _tabular(table: Table, comments: list[str]) -> str:
    header, *body = (" & ".join(map(_escaped, row)) + r" \\" for row in table.grid)
    alignment = "".join("l" if column.is_text else "r" for column in table.columns)
    lines = [f"% {_escaped(comment)}" for comment in comments if comment]
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _escaped(text: str) -> str:
    return re.sub(r"(?<![\w-])-(?=[\d$])", "$-$", printable(text).translate(_ESCAPES))
