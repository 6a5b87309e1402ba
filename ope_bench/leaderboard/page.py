"""leaderboard.html: one page that needs no other file and no network."""

import math

import jinja2

from ope_bench.leaderboard import charts, wording
from ope_bench.leaderboard.ranking import Leaderboard


def to_html(board: Leaderboard) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ope_bench.leaderboard"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(charts=charts, wording=wording)
    environment.filters["sort_key"] = _sort_key
    return environment.get_template("page.html.jinja").render(board=board) + "\n"


def _sort_key(value: float | None) -> str:
    """A number as JavaScript reads it, or nothing if it is missing."""
    if value is None or math.isnan(value):
        return ""
    return "Infinity" if math.isinf(value) else f"{value:.6g}"
