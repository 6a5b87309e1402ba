"""Where every HTML page gets its templates."""

import jinja2


def templates_of(package: str) -> jinja2.Environment:
    """A package's own templates, and behind them the leaderboard's, whose style all pages share."""
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(each) for each in (package, "ope_bench.leaderboard")]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
