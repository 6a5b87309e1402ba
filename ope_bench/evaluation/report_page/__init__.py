"""A report as a page, for a reader from outside the field. Each section is one function."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from datamodules.files.text import listed
from datamodules.problem import Problem
from lightning_modules.questions.forecasts import Forecast
from lightning_modules.questions.risk import Spread
from ope_bench.evaluation.report import Report
from ope_bench.evaluation.report_page import diagnostics, questions
from ope_bench.evaluation.report_page.images import images_section
from ope_bench.evaluation.report_page.ranking import Ranking, ranking_section
from ope_bench.evaluation.report_text import advice, values_table
from ope_bench.pages.blocks import Block, Charts, Items, Page, Section, Text


def page_of(
    report: Report,
    problem: Problem,
    weights: Mapping[str, Tensor],
    spreads: Mapping[str, Spread],
    logged: Spread | None,
    forecasts: Sequence[Forecast],
) -> Page:
    """Build a report's page.

    Args:
        weights: Each step's log-weight, for the policies that have them.
        spreads: Of each policy's returns, and `logged` of the log's own, if a risk was asked for.
    """
    ranking, log = Ranking.of(report), problem.log
    return Page(
        kind="report",
        title="Which policy is best?",
        introduction="A policy is a rule for choosing actions. None was tried out here: the values are "
        f"estimated from a log of {log.episodes:,} {'episode' if log.episodes == 1 else 'episodes'} "
        f"({log.steps:,} steps), in which the logging policy chose the actions.",
        sections=[
            _answer(report, ranking),
            ranking_section(report, ranking),
            questions.groups_section(report),
            questions.outcomes_section(report, ranking),
            questions.risk_section(report, ranking, spreads, logged),
            _agreement(report, ranking),
            _coverage(problem, [row.policy for row in ranking.rows], weights),
            images_section(problem, forecasts),
        ],
        footer=f"Seed {report.seed}. report.json has every number, and the comparison of each pair of "
        "policies where there are ranges.",
    )


def _answer(report: Report, ranking: Ranking) -> Section:
    verdict, best = report.verdict, ranking.rows[0]
    if verdict is None and best.value is None:
        return Section(
            "No policy could be valued", [Text("The notes under the table say why.")], style="undecided"
        )
    if verdict is None:
        reason = (
            f"'{best.policy}' has the highest estimate, but nothing here measures how far off the estimates "
            "may be, so the order may be chance. For a recommendation, run again with '--estimator auto' or "
            "'intervals=true'."
        )
        return Section("No recommendation", [Text(reason)], style="undecided")
    blocks: list[Block] = [Items.of(verdict.reasons), *map(Text, advice(verdict))]
    if verdict.logger_looks_better:
        title = f"Best of these: {verdict.recommended}, but the logging policy looks better"
        return Section(title, blocks, style="undecided")
    if verdict.recommended is not None:
        care = "A log shows only the situations that it met. Start on a small scale, and watch the results."
        return Section(f"Recommended: {verdict.recommended}", [*blocks, Text(care)], style="decided")
    running = f"Still in the running: {listed(verdict.in_the_running)}."
    if len(verdict.in_the_running) < len(ranking.rows):
        running += " The best is among these at least 9 times in 10. The others are grey in the ranking."
    return Section("The log cannot tell", [Text(running, "strong"), *blocks], style="undecided")


def _agreement(report: Report, ranking: Ranking) -> Section:
    blocks: list[Block] = []
    if chart := diagnostics.agreement(ranking):
        caption = (
            "Methods fail in different ways. Where their lines lie together, the value is more credible. "
            "A value that is far off is drawn at the edge."
        )
        blocks += [Text(caption, "muted"), Charts([chart])]
    for name, lines in report.explanations.items():
        blocks.append(Section(f"What {name} chose, and why", [Items.of(lines)]))
    others = [own[row.policy] for row in ranking.rows for own in ranking.others.values()]
    blocks.append(Section("The other methods' values and warnings", [values_table(others)], is_folded=True))
    return Section("Do the methods agree?", blocks)


def _coverage(problem: Problem, policies: list[str], weights: Mapping[str, Tensor]) -> Section:
    log, endings = problem.log, "Every episode was logged to its end."
    if len(cut_lengths := log.lengths[~log.terminated]):
        endings = f"A time limit cut {len(cut_lengths):,} of its episodes short."
        if problem.horizon is None or problem.horizon > cut_lengths.min():
            endings += " A value goes on past that limit."
    names = ", ".join(f"{index} is {name}" for index, name in enumerate(log.action_names or ()))
    actions = Section(
        "Did the log try what the policies would do?",
        [
            Text(names and f"Action {names}.", "muted"),
            Charts(diagnostics.actions(problem, policies), "The log"),
        ],
        "Where a line is high and the log has hardly any bar, that policy's value rests on little. An action "
        "that is common overall may still be untried in some situations.",
    )
    sizes = Section(
        "How many episodes look like each policy's own?",
        [Charts([diagnostics.sample_sizes(problem, policies, weights)] if weights else [])],
        "This is the effective sample size. Once it falls to a handful, the log no longer shows that "
        "policy's later steps directly, and their value rests on a fitted model or on luck.",
    )
    return Section("What the log holds", [Charts(diagnostics.episodes(problem)), actions, sizes], endings)
