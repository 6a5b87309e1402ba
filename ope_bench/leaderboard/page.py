"""leaderboard.html: one page that needs no other file and no network."""

import base64
import math

from ope_bench.leaderboard import charts, remarks, wording
from ope_bench.leaderboard.layout import Exhibit, sections
from ope_bench.leaderboard.ranking import Leaderboard
from ope_bench.leaderboard.templating import templates_of


def to_html(board: Leaderboard, figures: dict[str, bytes]) -> str:
    environment = templates_of("ope_bench.leaderboard")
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
