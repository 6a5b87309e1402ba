"""The record of one estimate, and results.csv, which keeps such records and survives a spreadsheet."""

import codecs
import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from datamodules.errors import InputError, unknown
from datamodules.storage import replacing
from ope_bench.traces import KEY_COLUMNS, Key, Trace, read_traces, write_traces

FORMAT_VERSION = 1
STATUSES = ("ok", "diverged", "not_applicable", "failed")
TRUSTS = ("high", "medium", "low")


@dataclass(frozen=True)
class Result:
    """One estimator's answer for one policy. A cell is the rows of a task, dataset, estimator and seed."""

    task: str
    dataset: str
    estimator: str
    policy: str
    seed: int
    estimate: float | None
    truth: float | None  # None only if the cell failed before it was known
    truth_se: float | None
    status: str
    seconds: float  # CPU or GPU time of the whole cell, repeated on each of its rows
    warnings: str = ""  # says why, unless the status is ok
    logger_value: float | None = None
    gamma: float = math.nan
    ending_rule: bool = False  # the estimator was given the task's rule
    individual_mse: float | None = None  # over fresh start states, where the suite asks for it
    later_mse: float | None = None  # the same over states from later in the policy's own episodes
    task_spread: float | None = (
        None  # of all the task's targets; only on a log mixed with its own targets' episodes
    )
    low: float | None = None  # the ends of a 90% interval, where the estimator gives one
    high: float | None = None
    trust: str = ""
    recommended: bool = False  # this is the policy that the cell recommends
    suite: str = ""
    profile: str = ""
    data_hash: str = ""
    recipe: str = ""  # a hash of what made the log
    settings: str = ""  # a hash of the estimator's settings
    version: str = ""
    hardware: str = ""
    command: str = ""  # runs the cell again
    trace: Trace | None = None  # of LSPE; it is no column, and has a file of its own

    @property
    def cell(self) -> tuple[str, str, str, int]:
        return self.task, self.dataset, self.estimator, self.seed


_TYPES: dict[str, Any] = {field.name: field.type for field in fields(Result) if field.name != "trace"}
_REQUIRED = list(_TYPES)[: list(_TYPES).index("seconds") + 1]
_FLOATS = [name for name, kind in _TYPES.items() if kind in (float, float | None)]
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
# Text that a spreadsheet would run as a formula or respell as a number goes behind an apostrophe.
_NEEDS_GUARD = re.compile(r"[=+\-@'\s]|(?s:.*)\s$|(?!(0|[1-9]\d{0,8})$)(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$")


def in_order(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda row: (row.cell, row.policy))


def write_results(results: Iterable[Result], path: Path) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*_TYPES, "format_version"])
        for result in results:
            cells = [_spell(getattr(result, name), kind) for name, kind in _TYPES.items()]
            writer.writerow([*cells, FORMAT_VERSION])


def write_folder(results: Iterable[Result], folder: Path) -> None:
    """Write results.csv, and the rows' traces beside it."""
    rows = in_order(results)
    write_results(rows, folder / "results.csv")
    write_traces({_trace_key(row): row.trace for row in rows if row.trace}, folder)


def read_results(path: Path) -> list[Result]:
    """Read results.csv. Unknown columns are ignored, and those after `seconds` may be absent."""
    rows = dict(_rows(path))
    numbers = "".join(row.get(name, "") for row in rows.values() for name in _FLOATS)
    decimal_mark = "," if numbers.count(",") > numbers.count(".") else "."
    results = []
    for line, row in rows.items():
        try:
            results.append(_result(row, decimal_mark))
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    return results


def merge_results(folders: Sequence[Path]) -> tuple[list[Result], list[str]]:
    """The folders' rows, each once, and warnings. Rows that cannot be compared are an InputError."""
    paths = [folder if folder.is_file() else folder / "results.csv" for folder in folders]
    found = [(path, result) for path in paths for result in _with_traces(path)]
    started = [(path, result) for path, result in found if result.truth is not None]
    finished = [(path, result) for path, result in started if result.status == "ok"]
    log, method = ("task", "dataset", "seed"), ("task", "dataset", "estimator")

    for clash in (*_clashes(started, log, "recipe"), *_clashes(started, log, "gamma")):
        raise InputError(f"{clash}. These are different problems: rank them apart, or run one again.")
    for clash in (*_clashes(started, method, "settings"), *_clashes(finished, method, "ending_rule")):
        raise InputError(f"{clash}. Give one of the two estimators another name, or run one again.")
    warnings = [
        f"{clash}. The recipe agrees, and simulators need not match to the bit across machines."
        for clash in _clashes(started, log, "data_hash")
    ]

    runs: dict[tuple[str, str, str, int], dict[Path, dict[str, Result]]] = {}
    for path, result in found:
        runs.setdefault(result.cell, {}).setdefault(path, {}).setdefault(result.policy, result)
    kept: list[Result] = []
    for (task, dataset, estimator, seed), own in runs.items():
        # A cell stays whole, and a divergence is a result: only a failure gives way to a later run.
        whole = [path for path, rows in own.items() if all(row.status != "failed" for row in rows.values())]
        first, *repeats = whole or [max(own, key=lambda path: _known_truths(own[path]))]
        kept += own[first].values()
        if others := [str(path) for path in repeats if _estimates(own[path]) != _estimates(own[first])]:
            warnings.append(
                f"{estimator} on {task}/{dataset}, seed {seed}, has other estimates in {', '.join(others)}. "
                f"Those in {first} are kept."
            )
    return kept, warnings


def _with_traces(path: Path) -> list[Result]:
    results, traces = read_results(path), read_traces(path.parent)
    return [replace(row, trace=traces.get(_trace_key(row))) for row in results] if traces else results


def _trace_key(row: Result) -> Key:
    return tuple(getattr(row, column) for column in KEY_COLUMNS)


def _known_truths(rows: dict[str, Result]) -> int:
    return sum(row.truth is not None for row in rows.values())


def _estimates(rows: dict[str, Result]) -> dict[str, str]:
    return {name: f"{row.estimate:.6g}" if row.status == "ok" else row.status for name, row in rows.items()}


def _clashes(rows: list[tuple[Path, Result]], shared: tuple[str, ...], column: str) -> Iterator[str]:
    """Describe each group of rows that agree on the `shared` columns and state two values of `column`."""
    groups: dict[str, dict[str, Path]] = {}
    for path, result in rows:
        value = str(getattr(result, column))
        if value not in ("", "nan"):
            group = ", ".join(f"{name} {getattr(result, name)}" for name in shared)
            groups.setdefault(group, {}).setdefault(value, path)
    for group, sources in groups.items():
        if len(sources) > 1:
            values = " but ".join(f"{value} in {path}" for value, path in sources.items())
            yield f"For {group}, the column '{column}' is {values}"


def _spell(value: Any, kind: Any) -> str:
    if value is None:
        return ""
    if kind is str:
        return f"'{value}" if _NEEDS_GUARD.match(value) else value
    if kind is bool:
        return "true" if value else "false"
    return str(int(value)) if kind is int else repr(float(value))


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Name a folder that 'ope-bench run' wrote."
        ) from None
    try:
        return data.decode("utf-16" if data[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save it as CSV UTF-8.") from None


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that is not blank, with its first line's number."""
    text = re.sub(r"\Asep=[,;\t](?=\r?\n)", "", _text(path))  # Excel's hint; the header shows the same
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    header: list[str] = []
    line = 1
    try:
        for cells in reader:
            if not "".join(cells).strip():
                pass
            elif not header:
                header = _header(cells)
            elif len(cells) < len(header) or "".join(cells[len(header) :]).strip():
                raise InputError(f"{len(cells)} cells under {len(header)} columns. Mend or remove the row.")
            else:
                yield line, dict(zip(header, cells, strict=False))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: broken CSV ({error}). Mend or remove the row.") from None
    except InputError as error:
        raise InputError(f"{path}, line {line}: {error}") from None
    if not header:
        raise InputError(f"{path} is empty. Run the suite again.")


def _header(cells: list[str]) -> list[str]:
    names = [cell.strip().lower() for cell in cells]
    while not names[-1]:
        names.pop()
    if repeated := [name for name in _TYPES if names.count(name) > 1]:
        raise InputError(f"the column '{repeated[0]}' appears twice. Remove one.")
    # A newer format may have other columns, so a file that states its version is judged row by row.
    if "format_version" not in names:
        _require_columns(names)
    return names


def _require_columns(names: Iterable[str]) -> None:
    if "normalised_score" in names:
        raise InputError("these are offline RL's results. To add cells, run that suite with the same --out.")
    if missing := [name for name in _REQUIRED if name not in names]:
        raise InputError(
            f"the header lacks {', '.join(missing)}. The first row must be a results.csv's header."
        )


def _result(row: dict[str, str], decimal_mark: str) -> Result:
    version = _parse("format_version", row.get("format_version") or "1", int, decimal_mark)
    if version > FORMAT_VERSION:
        raise InputError(f"this is format {version}; we read up to {FORMAT_VERSION}. Upgrade ope-bench.")
    _require_columns(row)
    result = Result(
        **{name: _parse(name, row[name], kind, decimal_mark) for name, kind in _TYPES.items() if name in row}
    )
    if result.status not in STATUSES:
        raise unknown("status", result.status, STATUSES)
    if result.status == "ok" and (result.estimate is None or result.truth is None):
        raise InputError("the status is ok, but the estimate or the truth is empty. Run the cell again.")
    if result.truth is not None and not math.isfinite(result.truth):
        raise InputError(f"the truth is {result.truth}. Run the cell again.")
    if result.individual_mse is not None and result.individual_mse < 0:
        raise InputError(f"the individual MSE is {result.individual_mse}, below 0. Run the cell again.")
    if result.later_mse is not None and result.later_mse < 0:
        raise InputError(f"the later MSE is {result.later_mse}, below 0. Run the cell again.")
    if result.task_spread is not None and not 0 < result.task_spread < math.inf:
        raise InputError(f"the task's spread is {result.task_spread}. Write a number above 0, or nothing.")
    if result.trust and result.trust not in TRUSTS:
        raise unknown("trust", result.trust, TRUSTS)
    ends = [end for end in (result.low, result.high) if end is not None]
    if ends and not (len(ends) == 2 and ends[0] <= ends[1]):
        raise InputError("'low' and 'high' are no interval. Give both, the lower first, or neither.")
    return result


def _parse(column: str, text: str, kind: Any, decimal_mark: str) -> Any:
    text = text.lstrip() if text.lstrip().startswith("'") else text.strip()
    if kind is str:
        return text.removeprefix("'")
    if not text and kind == float | None:
        return None
    try:
        if kind is bool:
            return _BOOLEANS[text.lower() or "false"]
        if kind is int:
            return int(re.sub(r"[.,]0{1,2}$", "", text))
        if {".": ",", ",": "."}[decimal_mark] not in text:  # the other mark may well group thousands
            return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except (KeyError, ValueError):
        pass
    expected = {bool: "true or false", int: "a whole number"}.get(kind, f"a number like 1234{decimal_mark}5")
    raise InputError(f"the column '{column}' holds '{text}'. Write {expected}.")
