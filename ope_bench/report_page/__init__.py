"""report.html: one page that needs no other file, for a reader from outside the field."""

from collections.abc import Mapping

import jinja2
from torch import Tensor

from datamodules.problem import Problem
from datamodules.text import listed
from ope_bench.report import BOUND_ASSUMES, Report
from ope_bench.report_page import diagnostics
from ope_bench.report_page.ranking import Ranking
from ope_bench.verdict import percent


def to_html(report: Report, problem: Problem, weights: Mapping[str, Tensor]) -> str:
    """`weights` has each step's log-weight, for the policies that have them."""
    loaders = [jinja2.PackageLoader(f"ope_bench.{package}") for package in ("report_page", "leaderboard")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, listed=listed)
    ranking = Ranking.of(report)
    policies = [row.policy for row in ranking.rows]
    page = environment.get_template("report.html.jinja").render(
        report=report,
        verdict=report.verdict,
        ranking=ranking,
        problem=problem,
        bound_assumes=BOUND_ASSUMES,
        agreement=diagnostics.agreement(ranking),
        episodes=diagnostics.episodes(problem),
        actions=diagnostics.actions(problem, policies),
        sample_sizes=diagnostics.sample_sizes(problem, policies, weights),
    )
    return page + "\n"
