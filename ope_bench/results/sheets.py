"""Writes and reads CSV values so that a file can be opened and saved in a spreadsheet without harm."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from datamodules.errors import InputError
from ope_bench.results.record import Curve, Findings

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_IF_GIVEN = {int | None: int, float | None: float}
# Text that a spreadsheet would run as a formula or reformat as a number goes behind an apostrophe.
_NEEDS_ESCAPE = re.compile(r"[=+\-@'\s]|(?s:.*)\s$|(?!(0|[1-9]\d{0,8})$)(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$")
_EXPECTED = {
    bool: "true or false",
    int: "a whole number",
    Curve: "UPDATES:SCORE pairs, or nothing",
    Findings: "a JSON list of objects, or nothing",
}


def to_text(value: Any, kind: Any) -> str:
    if value is None:
        return ""
    if kind is str:
        return f"'{value}" if _NEEDS_ESCAPE.match(value) else value
    if kind is bool:
        return "true" if value else "false"
    if kind == Curve:
        return " ".join(f"{step}:{score}" for step, score in value)
    if kind == Findings:
        return json.dumps(value, separators=(",", ":")) if value else ""
    return str(int(value)) if kind in (int, int | None) else repr(float(value))


def parse(column: str, text: str, kind: Any, decimal_mark: str) -> Any:
    text = text.lstrip() if text.lstrip().startswith("'") else text.strip()
    if kind is str:
        return text.removeprefix("'")
    if not text and kind == float | None:
        return None
    kind = _IF_GIVEN.get(kind, kind)
    try:  # not `suppress`, which is slow for a call on every cell
        if kind is float and {".": ",", ",": "."}[decimal_mark] not in text:  # that mark may group thousands
            return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        if kind is bool:
            return _BOOLEANS[text.lower()]
        if kind is int:
            return int(re.sub(r"[.,]0{1,2}$", "", text))
        if kind == Curve:
            return [(int(step), float(score)) for step, score in (point.split(":") for point in text.split())]
        if kind == Findings:
            return [{**each} for each in json.loads(text, parse_constant=lambda _: None)]
    except (KeyError, ValueError, TypeError):
        pass
    expected = _EXPECTED.get(kind, f"a number like 1234{decimal_mark}5")
    raise InputError(f"the column '{column}' holds '{text}'. Write {expected}.")


def lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the fields of each row that is not blank, with the number of its first line."""
    try:
        decoded = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16"], threshold=math.inf)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Name a folder that 'ope-bench run' wrote."
        ) from None
    if not decoded:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as CSV UTF-8.")
    text = re.sub(r"\Asep=[,;\t](?=\r?\n)", "", str(decoded.best()))  # Excel's hint; the header shows it too
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader, line = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True), 1
    try:
        for row in reader:
            if "".join(row).strip():
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: broken CSV ({error}). Correct or remove the row.") from None
