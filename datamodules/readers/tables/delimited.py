"""CSV and TSV, however they were saved."""

import csv
import io
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from datamodules.errors import InputError
from datamodules.log import Places
from datamodules.readers.limits import Allowance
from datamodules.readers.options import Options
from datamodules.readers.tables.cells import Table
from datamodules.readers.tables.numerals import evident_mark
from datamodules.readers.tables.roles import Roles, column_key, header_pattern

SEPARATORS = ",;\t|"
HEADER_LINES = 50  # the header is among the first so many
SAMPLE_CELLS = 5000  # in which to look for the decimal mark


class Header(NamedTuple):
    separator: str
    first_line: int
    keys: list[str]


def find_header(text: bytes, options: Options) -> Header:
    """The line and the separator that give the most known names, or else the most cells."""
    known = header_pattern(options)
    lines = [line.decode(errors="replace") for line in islice(io.BytesIO(text[: 2**22]), HEADER_LINES)]
    best, header = (0, 1), None
    for number, line in enumerate(lines, 1):
        for separator in (each for each in SEPARATORS if each in line):
            try:
                cells = next(csv.reader(lines[number - 1 :], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            keys = [column_key(cell) for cell in cells]
            score = sum(bool(known.fullmatch(key)) for key in keys), len(keys) if any(keys) else 0
            if score > best and (score[0] > best[0] or not score[0]):
                best, header = score, Header(separator, number, keys)
    if header is None:
        raise InputError(
            "This text is no table: its first lines have no commas, semicolons or tabs. "
            "Give a header with the columns' names, then a line for each step."
        )
    return header


def read_cells(text: bytes, header: Header, roles: Roles, options: Options) -> Table:
    """The columns that have a role, without the blank rows."""
    if (place := text.find(b"\0")) >= 0:
        line = text.count(b"\n", 0, place) + 1
        raise InputError(f"The file is damaged: line {line} holds zero bytes. Write or download it again.")
    used = {key for group in roles.values() for key in group}
    positions = {index: key for index, key in enumerate(header.keys) if key in used}
    Allowance().take("the table", (text.count(b"\n"), len(positions)), 16)  # as read, and as arranged
    lines = _check_lines(text, header)
    mark = options.mark or _find_mark(text, header, positions)
    try:
        frame = _parse(text, header, list(positions), roles["episode"], mark)
    except pd.errors.ParserError as error:  # the widths are right, so the last cell is what is open
        raise _unclosed(lines[-1]) from error
    # pandas picks a type for each block of rows, so 008 may have become 8 in some of them.
    if mixed := [index for index in positions if infer_dtype(frame[index]).startswith("mixed")]:
        frame[mixed] = _parse(text, header, mixed, [positions[index] for index in mixed], mark)
    filled = frame.notna().any(axis=1).to_numpy()
    frame = frame if filled.all() else frame[filled].reset_index(drop=True)
    return Table(frame.rename(columns=positions), Places("line", lines[filled]), mark)


def _parse(
    text: bytes, header: Header, positions: list[int], names: list[str], mark: str | None
) -> pd.DataFrame:
    """`names` are the columns to keep as text, in which 1.1 is not 1.10."""
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        return pd.read_csv(
            _from_header(text, header),
            sep=header.separator,
            header=0,
            names=range(len(header.keys)),
            usecols=positions,
            index_col=False,
            dtype={header.keys.index(key): "category" for key in names},
            # Between semicolons 1.234 is ambiguous, so it stays text until a mark is known.
            decimal=mark or ("~" if header.separator == ";" else "."),
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,  # a treatment may be called None
            na_values=[""],
        )


def _unclosed(line: int) -> InputError:
    return InputError(f"A cell on line {line} has no end. Close its quotation mark.")


def _from_header(text: bytes, header: Header) -> io.BytesIO:
    stream = io.BytesIO(text)
    for _ in range(header.first_line - 1):
        stream.readline()
    return stream


def _records(text: bytes, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The rows under the header, each with the line on which it starts."""
    stream = io.TextIOWrapper(_from_header(text, header), "utf-8", newline="")
    reader = csv.reader(stream, delimiter=header.separator, skipinitialspace=True)
    line = header.first_line
    try:
        for cells in reader:
            if line > header.first_line:
                yield line, cells
            line = header.first_line + reader.line_num
    except csv.Error as error:
        raise _unclosed(line) from error


def _check_lines(text: bytes, header: Header) -> np.ndarray:
    """Each row's line. A row of another width is refused, where pandas would pad or cut it."""
    if b'"' not in text:
        separator = header.separator.encode()
        counts = np.fromiter((line.count(separator) for line in _from_header(text, header)), np.int64)
        if (counts == counts[0]).all():
            return header.first_line + np.arange(1, len(counts))
    width = max(index for index, key in enumerate(header.keys, 1) if key)
    lines = []
    for line, cells in _records(text, header):
        if "".join(cells if len(cells) < width else cells[len(header.keys) :]).strip():
            mend = "Complete or remove the line. If it is the last, the file may be cut short."
            if len(cells) > width:
                mend = f"Name every column, and put quotation marks around cells with a {header.separator!r}."
            raise InputError(f"The header has {width} cells, but line {line} has {len(cells)}. {mend}")
        lines.append(line)
    return np.array(lines, np.int64)


def _find_mark(text: bytes, header: Header, positions: dict[int, str]) -> str | None:
    rows = (cells for _, cells in _records(text, header))
    cells = (cell for row in rows for index, cell in enumerate(row) if index in positions)
    return evident_mark(islice(cells, SAMPLE_CELLS))
