"""leaderboard.json: the tables and each cell's scores, for programs."""

import json
import math
from typing import Any

from ope_bench.leaderboard.cells import Cell
from ope_bench.leaderboard.ranking import Entry, Leaderboard, Table

FORMAT_VERSION = 1


def to_json(board: Leaderboard) -> str:
    document = {
        "format_version": FORMAT_VERSION,
        "suites": board.overall.distinct("suite"),
        "versions": board.overall.distinct("version"),
        "overall": _table(board.overall),
        "tables": [_table(table) for table in board.tables],
        "cells": [_cell(cell) for cell in board.overall.cells],
    }
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _table(table: Table) -> dict[str, Any]:
    return {
        "task": table.task,
        "dataset": table.dataset,
        "profiles": table.distinct("profile"),
        "ranking": [_entry(entry) for entry in table.entries],
        "unranked": [{"estimator": name, "reason": reason} for name, reason in table.unranked.items()],
        "notes": table.notes,
    }


def _entry(entry: Entry) -> dict[str, Any]:
    low, high = entry.interval or (math.nan, math.nan)
    spearman = entry.intervals["spearman"] or (math.nan, math.nan)
    return {
        "rank": entry.rank,
        "tied": entry.tied,
        "estimator": entry.estimator,
        "ending_rule": entry.ending_rule,
        **_numbers({"normalised_error": entry.error, "low": low, "high": high} | entry.scores),
        **_numbers({"spearman_low": spearman[0], "spearman_high": spearman[1]}),
    }


def _cell(cell: Cell) -> dict[str, Any]:
    return {
        "task": cell.task,
        "dataset": cell.dataset,
        "estimator": cell.estimator,
        "seed": cell.seed,
        "applies": cell.applies,
        **_numbers(cell.scores),
        "warnings": list(dict.fromkeys(row.warnings for row in cell.rows if row.warnings)),
        "command": cell.command,
    }


def _numbers(scores: dict[str, float]) -> dict[str, float | None]:
    """Null for what is infinite or undefined. Ten digits hide the last bits, which vary by machine."""
    return {name: float(f"{value:.10g}") if math.isfinite(value) else None for name, value in scores.items()}
