"""Reads and writes results.csv, for either kind of row."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, fields, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from datamodules.errors import InputError, reading
from datamodules.files.storage import replacing
from ope_bench.results import sheets
from ope_bench.results.record import OfflineResult, Record, Result
from ope_bench.results.traces import KEY_COLUMNS, read_traces, write_traces

FORMAT_VERSION = 1
_trace_key = attrgetter(*KEY_COLUMNS)


def in_order(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda row: (row.cell, row.policy))


def write_results(rows: Sequence[Record], path: Path) -> None:
    columns = _columns(type(rows[0]) if rows else Result)
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*columns, "format_version"])
        for row in rows:
            texts = [sheets.to_text(getattr(row, name), kind) for name, kind in columns.items()]
            writer.writerow([*texts, FORMAT_VERSION])


def write_folder(results: Sequence[Any], folder: Path) -> None:
    """Write results.csv, and the estimates' traces beside it."""
    if results and isinstance(results[0], OfflineResult):
        return write_results(results, folder / "results.csv")
    rows = in_order(results)
    write_results(rows, folder / "results.csv")
    write_traces({_trace_key(row): row.trace for row in rows if row.trace}, folder)


def read_results(path: Path) -> list:
    """Return each row once, as a `Result` or an `OfflineResult`. Unknown columns are ignored."""
    kind, rows = _read_text(path)
    columns, required = _columns(kind), _required(kind)
    floats = [name for name, own in columns.items() if own in (float, float | None)]
    numbers = "".join(row.get(name, "") for name in floats for row in rows.values())
    decimal_mark = "," if numbers.count(",") > numbers.count(".") else "."
    firsts: dict[tuple, tuple[int, Any]] = {}
    for line, row in rows.items():
        with reading(f"{path}, line {line}"):
            version = sheets.parse("format_version", row.get("format_version") or "1", int, decimal_mark)
            if version > FORMAT_VERSION:
                raise InputError(f"this is format {version}, which is newer. Upgrade ope-bench.")
            if not firsts:  # after the version, since a newer format may have other columns
                _require_columns(kind, list(row))
            given = [name for name in columns if name in required or row.get(name, "").strip()]
            values = {name: sheets.parse(name, row[name], columns[name], decimal_mark) for name in given}
            record = kind(**values)
            record.check()
            first_line, first = firsts.setdefault((record.cell, record.answer[0]), (line, record))
            if first.answer != record.answer:
                raise InputError(f"line {first_line} has another result for the same cell. Remove one.")
    return [record for _, record in firsts.values()]


def read_with_traces(path: Path) -> list:
    rows = read_results(path)
    traces = read_traces(path.parent) if rows and isinstance(rows[0], Result) else {}
    return [replace(row, trace=traces.get(_trace_key(row))) for row in rows] if traces else rows


def _columns(kind: type[Record]) -> dict[str, Any]:
    """Return the type of each column, in their order: those that say how a row was made come last."""
    ordered = sorted(fields(kind), key=lambda field: bool(field.kw_only))
    return {field.name: field.type for field in ordered if field.name != "trace"}


def _read_text(path: Path) -> tuple[type[Result | OfflineResult], dict[int, dict[str, str]]]:
    """Return the kind of row that the header shows, and the rows' text by line and column."""
    lines = dict(sheets.lines(path))
    if not lines:
        raise InputError(f"{path} is empty. Run the suite again.")
    with reading(f"{path}, line {min(lines)}"):
        header = ["_".join(cell.lower().split()) for cell in lines.pop(min(lines))]
        while not header[-1]:
            header.pop()
        kind: type[Result | OfflineResult] = OfflineResult if "normalised_score" in header else Result
        if repeated := [name for name in _columns(kind) if header.count(name) > 1]:
            raise InputError(f"the column '{repeated[0]}' appears twice. Remove one.")
        if "format_version" not in header:  # a newer format may have other columns
            _require_columns(kind, header)
    for line, texts in lines.items():
        if len(texts) < len(header) or "".join(texts[len(header) :]).strip():
            fault = f"{len(texts)} cells under {len(header)} columns. Correct or remove the row."
            raise InputError(f"{path}, line {line}: {fault}")
    return kind, {line: dict(zip(header, texts, strict=False)) for line, texts in lines.items()}


def _required(kind: type[Record]) -> list[str]:
    return [each.name for each in fields(kind) if each.default is MISSING and each.default_factory is MISSING]


def _require_columns(kind: type[Record], names: list[str]) -> None:
    if missing := ", ".join(name for name in _required(kind) if name not in names):
        raise InputError(f"the header lacks {missing}. The first row must be a results.csv's header.")
