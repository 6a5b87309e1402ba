"""Writes results.csv, the figures and leaderboard.{md,json,html}, and prints the main table."""

import base64
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import jinja2
from rich import box
from rich.console import Console
from rich.table import Table

from datamodules.storage import replacing, write_text
from ope_bench.leaderboard.markdown import escaped
from ope_bench.leaderboard.terminal import plain_text
from ope_bench.offline.outcome import FORMAT_VERSION, Outcome, to_csv
from ope_bench.offline.sections import Section, sections
from ope_bench.runner.suite import Suite


def publish(outcomes: Sequence[Outcome], suite: Suite, out: Path) -> None:
    write_text(out / "results.csv", to_csv(outcomes))
    document = {"format_version": FORMAT_VERSION, "cells": [asdict(outcome) for outcome in outcomes]}
    write_text(out / "leaderboard.json", json.dumps(document, indent=1, allow_nan=False) + "\n")

    first, parts = outcomes[0], sections(outcomes, suite)
    heading = f"{first.suite}, profile {first.profile}"
    footer = f"Run with ope-bench {first.version} on {first.hardware}. results.csv has each cell's command."
    for name, content in (figure for part in parts for figure in part.figures.items()):
        with replacing(out / name) as scratch:
            scratch.write_bytes(content)
    write_text(out / "leaderboard.md", _markdown(heading, parts, footer))
    write_text(out / "leaderboard.html", _html(heading, parts, footer))
    _show(heading, parts[0])


def _markdown(heading: str, parts: Sequence[Section], footer: str) -> str:
    blocks = [f"# {escaped(heading)}"]
    for part in parts:
        blocks += [f"## {part.title}", part.caption]
        if part.table:
            header, *rows = ([escaped(cell) for cell in row] for row in part.table)
            rule = [":--" if index < part.labels else "--:" for index in range(len(header))]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows)))
        blocks += [f"![{part.title}]({name})" for name in part.figures]
    return "\n\n".join([*blocks, escaped(footer)]) + "\n"


def _html(heading: str, parts: Sequence[Section], footer: str) -> str:
    loaders = [jinja2.PackageLoader(f"ope_bench.{package}") for package in ("offline", "leaderboard")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template("offline.html.jinja").render(heading=heading, parts=parts, footer=footer)


def _show(heading: str, part: Section) -> None:
    console, grid = Console(), Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for index, name in enumerate(part.table[0]):
        grid.add_column(
            plain_text(console, name), justify="left" if index < part.labels else "right", overflow="fold"
        )
    for row in part.table[1:]:
        grid.add_row(*(plain_text(console, cell) for cell in row))
    console.print(
        plain_text(console, f"{part.title}: {heading}", "bold"),
        grid,
        plain_text(console, part.caption, "dim"),
    )
