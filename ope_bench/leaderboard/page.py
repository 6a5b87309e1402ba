"""leaderboard.html: one page that needs no other file and no network."""

import base64
import math

import jinja2

from ope_bench.leaderboard import charts, ratio_tables, remarks, wording
from ope_bench.leaderboard.comparisons import Kind
from ope_bench.leaderboard.ranking import Leaderboard


def to_html(board: Leaderboard, figures: dict[Kind, bytes]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ope_bench.leaderboard"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(charts=charts, ratio_tables=ratio_tables, remarks=remarks, wording=wording)
    environment.filters["sort_key"] = _sort_key
    images = {kind: base64.b64encode(content).decode() for kind, content in figures.items()}
    return environment.get_template("board.html.jinja").render(board=board, images=images) + "\n"


def _sort_key(value: float | None) -> str:
    """A number as JavaScript reads it, or nothing if it is missing."""
    if value is None or math.isnan(value):
        return ""
    return "Infinity" if math.isinf(value) else f"{value:.6g}"
