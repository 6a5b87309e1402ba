"""leaderboard.html: one page that needs no other file and no network."""

import base64
import math

import jinja2

from ope_bench.leaderboard import charts, remarks, wording
from ope_bench.leaderboard.layout import Exhibit, sections
from ope_bench.leaderboard.ranking import Leaderboard


def to_html(board: Leaderboard, figures: dict[str, bytes]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ope_bench.leaderboard"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(charts=charts, remarks=remarks, wording=wording)
    environment.filters["sort_key"] = _sort_key
    environment.tests["exhibit"] = lambda section: isinstance(section, Exhibit)
    images = {name: base64.b64encode(content).decode() for name, content in figures.items()}
    template = environment.get_template("board.html.jinja")
    return template.render(board=board, sections=sections(board), images=images) + "\n"


def _sort_key(value: float | None) -> str:
    """A number as JavaScript reads it, or nothing if it is missing."""
    if value is None or math.isnan(value):
        return ""
    return "Infinity" if math.isinf(value) else f"{value:.6g}"
