"""The parts of a report that the terminal shows."""

from collections.abc import Mapping, Sequence

from datamodules.files.text import amount, listed
from datamodules.findings import Finding, merged
from ope_bench.evaluation.row import Row
from ope_bench.evaluation.verdict import Verdict, named
from ope_bench.pages.blocks import Column, Items, Section, Table, Text, Value
from ope_bench.pages.grouping import group
from ope_bench.pages.terminal import to_text

DIGITS = 5
MOST_LISTED = 12
MOST_VERSIONS = 3  # of a finding that differ in their numbers. More become one, with ranges
BOUND_ASSUMES = (
    "The lower bound holds with 95% probability if the logged probabilities are true, the episodes are "
    "independent, and no reward can be below both 0 and the log's lowest."
)
UNCHECKED = (
    "A value with no warning can still be far off, if its policy goes where the log does not. "
    "The estimator auto tests for that."
)


def notes_on(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Return the rows under each note. Notes are few enough to read even with 50 policies."""
    said = [(Finding.of(warning), row) for row in rows for warning in row.warnings]
    notes: dict[str, list[Row]] = {}
    for own in group(said, lambda each: each[0].topic).values():
        versions = {finding for finding, _ in own}
        joined = merged(finding for finding, _ in own) if len(versions) > MOST_VERSIONS else None
        for finding, row in own:
            notes.setdefault(joined or finding, []).append(row)
    return notes


def note_numbers(row: Row, notes: Mapping[str, list[Row]]) -> list[int]:
    return [number for number, own in enumerate(notes.values(), start=1) if row in own]


def values_table(rows: Sequence[Row], more: Mapping[str, Mapping[str, str]] | None = None) -> Section:
    """Return a table of policies down and estimators across, with each warning once, as a numbered note.

    Args:
        more: Columns for the right, by title and then by policy.
    """
    notes, columns = notes_on(rows), {title: own for title, own in (more or {}).items() if own}
    body = []
    for policy, own in group(rows, lambda row: row.policy).items():
        values = [str(Value(_spelt(row), notes=note_numbers(row, notes))) for row in own]
        extras = [column.get(policy, "") for column in columns.values()]
        body.append([Value(text) for text in (policy, *values, *extras)])
    header = ["policy", *dict.fromkeys(row.estimator for row in rows), *columns]
    table = Table([Column(title, is_text=True) for title in header], body, "plain")
    return Section("", [table, Section("", [Items([Text(note) for note in notes], is_numbered=True)])])


def table_of(rows: Sequence[Row]) -> str:
    return to_text([values_table(rows)])


def conclusion(verdict: Verdict | None, explanations: Mapping[str, list[str]]) -> str:
    """Say what the estimators chose, and then the recommendation, where it stays on the screen."""
    sections = [Section(f"How {name} got there:", [Items.of(lines)]) for name, lines in explanations.items()]
    if verdict is not None:
        lines = [*verdict.reasons, *advice(verdict)]
        sections.append(Section("", [Text(headline(verdict)), Items.of(lines)]))
    return to_text(sections)


def headline(verdict: Verdict) -> str:
    name, running = verdict.estimator, verdict.in_the_running
    if verdict.logger_looks_better:
        return f"Recommended by {name}: {verdict.recommended}, but the logging policy looks better"
    if verdict.recommended is not None:
        return f"Recommended by {name}: {verdict.recommended}"
    if len(running) == 1:
        return f"Not recommended by {name}: {running[0]}"
    return f"Cannot tell which policy is best, by {name}. Still in the running: {listed(running)}"


def advice(verdict: Verdict) -> list[str]:
    """Say which policies are safely better or worse than the logger, and what to collect."""
    sides = {"better": verdict.better_than_logger, "worse": verdict.worse_than_logger}
    lines = [
        f"Safely {side} than the logging policy: {named(own, MOST_LISTED)}."
        for side, own in sides.items()
        if own
    ]
    trial = verdict.to_collect
    if trial and trial.too_close:
        gap = f"most likely differ by under {amount(trial.margin, 2)}" if trial.margin else "look the same"
        lines.append(
            f"No practical number of episodes would tell {named(trial.too_close)} from the nearest rival: "
            f"they {gap}."
        )
    if trial and trial.policies:
        each = " each" if len(trial.policies) > 1 else ""
        lines.append(
            f"To decide, run {named(trial.policies, MOST_LISTED)} for about {trial.episodes:,} "
            f"episodes{each}, and compare the mean returns."
        )
    return lines


def _spelt(row: Row) -> str:
    if row.value is None:
        return row.status.replace("_", " ")
    value, *ends = (amount(each, DIGITS) for each in (row.value, row.low, row.high) if each is not None)
    text = str(Value(value, interval_text=" to ".join(ends)))
    return f"{text}, {row.trust} trust" if row.trust else text
