"""Warnings, failures and commands, each stated once for all the rows that share it."""

import re
from collections.abc import Sequence

from datamodules.findings import Finding, merged
from ope_bench.leaderboard.cells import name_seeds, rows_of
from ope_bench.leaderboard.ranking import Standings
from ope_bench.pages.blocks import Commands, Section, Text
from ope_bench.pages.grouping import group
from ope_bench.results.record import Record, Result

_MAX_SEEDS = 5  # that a warning names
_MAX_PLAIN = 20  # of the texts without a code under one status, as nothing can merge them
_MAX_COMMANDS = 12
_LABELS = {"failed": "Failed", "diverged": "Diverged", "not_applicable": "Not applicable", "ok": "Warning"}


def remarks(standings: Standings) -> list[Text]:
    """List the failures, and then the warnings. Findings that differ in numbers alone get ranges."""
    rows = rows_of(standings.cells)
    policies = {log: {row.policy for row in own} - {""} for log, own in group(rows, _log).items()}
    if standings.is_mixed:  # it does not name its logs, so their targets tell them apart
        policies = dict.fromkeys(policies, set().union(*policies.values()))
    items = []
    for status, label in _LABELS.items():
        style = "bad" if status in ("failed", "diverged") else ""
        found = [(finding, row) for row in rows if row.status == status for finding in _findings(row)]
        topics = group(found, lambda each: each[0].topic)
        left_out = [topic for topic, own in topics.items() if own[0][0].code == "text"][_MAX_PLAIN:]
        for topic in left_out:
            del topics[topic]
        for own in topics.values():
            text = merged(finding for finding, _ in own)
            items.append(Text(f"{label}: {text}", style, _places([row for _, row in own], policies)))
        if left_out:
            items.append(Text(f"{label}: results.csv has {len(left_out):,} more.", style))
    return items


def commands(rows: Sequence[Record]) -> Section:
    """List the commands that run the rows' cells again. Too many are shown as patterns."""
    rows = list({(row.cell, row.command): row for row in rows if row.command}.values())
    if len(exact := list(dict.fromkeys(row.command for row in rows))) <= _MAX_COMMANDS:
        return Section("Run a cell again", [Commands(exact)])
    names = ("task", "dataset", "estimator", "seed")
    varying = [name for name in names if len({getattr(row, name) for row in rows}) > 1]
    patterns = list(dict.fromkeys(_pattern(row, varying) for row in rows))
    note = "Put a cell's own names in place of the capitals. results.csv has every command in full."
    if len(patterns) > _MAX_COMMANDS:
        note = f"These are {_MAX_COMMANDS} of {len(patterns)}. {note}"
    return Section("Run a cell again", [Commands(patterns[:_MAX_COMMANDS])], note)


def _pattern(row: Record, names: list[str]) -> str:
    command = row.command
    for name in names:
        own = re.escape(f"{name}s=[{getattr(row, name)}")
        command = re.sub(rf"{own}(?=[]@])", f"{name}s=[{name.upper()}", command)  # a task may have sizes
    return command


def _log(row: Result) -> str:
    return f"{row.task}/{row.dataset}"


def _findings(row: Result) -> list[Finding]:
    return row.readable_findings() or ([] if row.status == "ok" else [Finding.of("No reason was given.")])


def _places(rows: list[Result], policies: dict[str, set[str]]) -> list[str]:
    """Name the rows' estimators, seeds and policies, in a line for the logs on which those are the same."""
    places: dict[str, list[str]] = {}
    for log, on_log in group(rows, _log).items():
        estimators = group(on_log, lambda row: row.estimator)
        scopes = {name: _scope(own, policies[log]) for name, own in estimators.items()}
        by_scope = group(scopes, scopes.__getitem__)
        where = "; ".join(f"{', '.join(names)} ({scope})" for scope, names in by_scope.items())
        places.setdefault(where, []).append(log)
    return [f"On {', '.join(logs)}: {where}" for where, logs in places.items()]


def _scope(rows: list[Result], all_policies: set[str]) -> str:
    seeds = {row.seed for row in rows}
    scope = name_seeds(seeds)
    if rows[0].status == "ok" and scope.count(",") >= _MAX_SEEDS:
        scope = f"{len(seeds)} seeds"
    policies = sorted({row.policy for row in rows if row.truth is not None})
    if 0 < len(policies) < len(all_policies):
        scope += f"; {', '.join(policies)}" if len(policies) <= 3 else f"; {len(policies)} policies"
    return scope
