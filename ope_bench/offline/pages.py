"""Writes results.csv, the figures and leaderboard.{md,json,html}, and prints the main table."""

import base64
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import jinja2
from rich import box
from rich.console import Console
from rich.table import Table

from datamodules.storage import replacing, write_text
from ope_bench.leaderboard.markdown import escaped
from ope_bench.leaderboard.terminal import plain_text
from ope_bench.offline.outcome import FORMAT_VERSION, Outcome, to_csv
from ope_bench.offline.sections import FIGURES, Section, sections


class Board(NamedTuple):
    outcomes: Sequence[Outcome]
    heading: str
    parts: list[Section]
    footer: str


def publish(outcomes: Sequence[Outcome], out: Path) -> None:
    write_text(out / "results.csv", to_csv(outcomes))
    write_pages(board := rank(outcomes), out)
    show(board)


def rank(outcomes: Sequence[Outcome]) -> Board:
    def stated(column: str) -> str:
        return " and ".join(dict.fromkeys(getattr(outcome, column) for outcome in outcomes))

    origin = f"Run with ope-bench {stated('version')} on {stated('hardware')}."
    return Board(
        outcomes,
        f"{stated('suite')}, profile {stated('profile')}",
        sections(outcomes),
        f"{origin} results.csv has each cell's command.",
    )


def write_pages(board: Board, out: Path) -> None:
    outcomes, heading, parts, footer = board
    document = {"format_version": FORMAT_VERSION, "cells": [asdict(outcome) for outcome in outcomes]}
    write_text(out / "leaderboard.json", json.dumps(document, indent=1, allow_nan=False) + "\n")
    figures = {name: content for part in parts for name, content in part.figures.items()}
    for name in FIGURES:
        if name in figures:
            with replacing(out / name) as scratch:
                scratch.write_bytes(figures[name])
        else:  # one from other rows would mislead
            (out / name).unlink(missing_ok=True)
    write_text(out / "leaderboard.md", _markdown(heading, parts, footer))
    write_text(out / "leaderboard.html", _html(heading, parts, footer))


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


def show(board: Board) -> None:
    heading, part = board.heading, board.parts[0]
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
