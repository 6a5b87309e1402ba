"""Builds a static site from leaderboards/: python -m benchmarks.site OUT"""

import sys
from dataclasses import replace
from pathlib import Path

from datamodules.files.storage import write_text
from ope_bench import leaderboard
from ope_bench.config import conf_files
from ope_bench.leaderboard.cells import name_seeds
from ope_bench.leaderboard.ranking import Leaderboard, Standings
from ope_bench.leaderboard.wording import number
from ope_bench.offline import page as offline
from ope_bench.pages.blocks import Page, Section, Table, Text, Value
from ope_bench.pages.html import to_html
from ope_bench.results.record import Result
from ope_bench.results.table import read_with_traces
from ope_bench.tasks.task import load_task

HEADLINE = ("auto", "model", "fqe", "behaviour")
ADVICE = [
    ["auto", "You must choose a policy", "It blends the others, and gives intervals and a level of trust"],
    ["auto", "The log holds images", "It is accurate if the log covers the policies, and far off if not"],
    ["model", "You want a quick value", "It is close to auto on small tasks, in a fraction of the time"],
    ["wdr", "Episodes are short, with logged probabilities", "It does not rest on a model being right"],
    ["behaviour", "You need a floor to beat", "It gives every policy the log's own return"],
]
# Normalised errors of the estimates in Fu et al., "Benchmarks for Deep Off-Policy Evaluation", 2021.
DOPE_METHODS = ("FQE", "DR", "DICE", "VPM", "IS")
DOPE_ERRORS = {
    ("hopper", "medium"): (0.56, 0.61, 0.43, 0.86, 0.81),
    ("walker2d", "medium"): (0.56, 0.59, 0.44, 0.68, 0.69),
    ("halfcheetah", "medium"): (0.60, 0.60, 0.68, 0.68, 0.60),
    ("ant", "medium"): (0.33, 0.33, 0.48, 0.55, 0.58),
    ("door", "human"): (0.23, 0.23, 0.66, 0.52, 0.52),
}


def build(source: Path, out: Path) -> None:
    suites = {path.parent.name: read_with_traces(path) for path in sorted(source.glob("*/results.csv"))}
    boards = {name: leaderboard.rank(rows) for name, rows in suites.items() if isinstance(rows[0], Result)}
    for name, rows in suites.items():
        page = (leaderboard if name in boards else offline).page_of(rows)
        write_text(out / f"{name}.html", to_html(replace(page, home="index.html")))
    write_text(out / "index.html", to_html(front_page(suites, boards)))


def front_page(suites: dict[str, list], boards: dict[str, Leaderboard]) -> Page:
    estimators = [[name, _description("estimator", name)] for name in conf_files.shipped("estimator")]
    return Page(
        kind="benchmark",
        title="How well can a policy be valued from another policy's log?",
        introduction="Each suite runs estimators on tasks whose true values are known. An error here is the "
        "mean absolute error over the spread of the true values, so 0.05 is a twentieth of the gap between "
        "the best and the worst policy.",
        sections=[
            Section("Which estimator to use", [Table.of(["Use", "If", "Why"], ADVICE, texts=3)]),
            _suites(suites, boards),
            _beside_dope(boards),
            Section("Estimators", [Table.of(["Name", "Method"], estimators, texts=2)]),
            _tasks(suites),
        ],
        footer="Each suite's page has its hardware, its warnings, and the commands that run it again.",
    )


def _suites(suites: dict[str, list], boards: dict[str, Leaderboard]) -> Section:
    rows = [
        [
            Value(name, link=f"{name}.html"),
            _holds(own),
            name_seeds(row.seed for row in own),
            *_errors(boards[name].overall if name in boards else None),
        ]
        for name, own in suites.items()
    ]
    caption = "Errors are interquartile means across a suite's tasks."
    return Section("Suites", [Table.of(["Suite", "Holds", "Seeds", *HEADLINE], rows, texts=3)], caption)


def _holds(rows: list) -> str:
    first, *others = sorted({row.suite for row in rows})
    if not others:
        return _description("suite", first)
    tasks = sorted({row.task for row in rows})
    return f"{', '.join(tasks)}: from the suites {' and '.join([first, *others])}"


def _beside_dope(boards: dict[str, Leaderboard]) -> Section:
    tables = {(table.task, table.dataset): table for board in boards.values() for table in board.tables}
    rows = [
        ["/".join(log), *_errors(tables[log]), *(f"{error:.2f}" for error in errors)]
        for log, errors in DOPE_ERRORS.items()
        if log in tables
    ]
    header = ["Log", *HEADLINE, *(f"DOPE's {method}" for method in DOPE_METHODS)]
    caveat = Text(
        "Only door/human is the same log in both. DOPE's other figures are on D4RL's logs, which ours merely "
        "resemble, and our models are given the tasks' ending rules. So these are no head-to-head results."
    )
    caption = (
        "DOPE is Fu et al., 'Benchmarks for Deep Off-Policy Evaluation', 2021. The policies are its own."
    )
    return Section("Beside DOPE's published errors", [caveat, Table.of(header, rows)], caption)


def _tasks(suites: dict[str, list]) -> Section:
    rows = []
    for name in conf_files.shipped("task"):
        if holders := [suite for suite, own in suites.items() if any(row.task == name for row in own)]:
            rows.append([name, _description("task", name), ", ".join(holders), f"{load_task(name).gamma:g}"])
    return Section("Tasks", [Table.of(["Name", "Is", "In the suites", "γ"], rows, texts=3)])


def _errors(standings: Standings | None) -> list[str]:
    errors = {entry.estimator: number(entry.error) for entry in standings.entries} if standings else {}
    return [errors.get(name, "") for name in HEADLINE]


def _description(kind: str, name: str) -> str:
    path = conf_files.shipped(kind).get(name)
    return conf_files.description(path) if path else ""


if __name__ == "__main__":
    build(conf_files.shipped_folder("leaderboards"), Path(sys.argv[1]))
