"""Opens a table, of a log or of a policy, whatever holds it: a DataFrame, a file or a folder of shards."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from datamodules.errors import InputError, reading
from datamodules.files.storage import first_bytes
from datamodules.files.text import listed, natural_order
from datamodules.log import Places
from datamodules.readers.arrow import read_arrow
from datamodules.readers.files import KINDS
from datamodules.readers.limits import MAX_TEXT_EXPANSION, SMALL_BYTES, MemoryBudget
from datamodules.readers.options import Options
from datamodules.readers.tables import nested
from datamodules.readers.tables.cells import InputTable
from datamodules.readers.tables.decoding import as_utf8
from datamodules.readers.tables.delimited import find_header, read_cells
from datamodules.readers.tables.json_lines import read_json
from datamodules.readers.tables.roles import Roles

BINARY_FORMATS = {b"PAR1": "parquet", b"ARRO": "arrow", b"\xff\xff\xff\xff": "arrow"}
COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f": "zstd"}
SHARD_NAMES = (r".*\.(parquet|pq|arrow|feather)", r".*\.[ct]sv", r".*\.(json|jsonl|ndjson)|part-[0-9]+")
NO_SHARD = re.compile(r"(^|/)([._]|cache-\w+\.arrow)")  # hidden files, and the cache of Hugging Face datasets
JSON_START = re.compile(rb'((#|//|```).*\n)*\s*[{[]\s*[{"]')  # a comment before it is refused as JSON
VOWPAL_WABBIT = re.compile(rb"(shared +\|.*\n(\|.*\n)*)?[0-9]+:-?[0-9.]+:[0-9.]+ .*\|")


class OpenTable(NamedTuple):
    table: InputTable  # the columns that have a role
    keys: list[str]  # of all the columns
    roles: Roles
    format: str


def open_table(
    source: Path | pd.DataFrame, options: Options, roles_of: Callable[[list[str]], Roles]
) -> OpenTable:
    """Read the columns to which `roles_of` gives a role."""
    if isinstance(source, pd.DataFrame):
        levels = [name for name in source.index.names if name is not None and name not in source.columns]
        content, places, format = source.reset_index(levels).reset_index(drop=True), Places(), "dataframe"
    elif format := BINARY_FORMATS.get(first_bytes((files := _shards(source))[0])[:4], ""):
        content, places = _joined_tables(files, source)
    else:
        text, places = _joined_texts(files, source, options)
        if not JSON_START.match(text):
            header = find_header(text, options)
            roles, format = roles_of(header.keys), "tsv" if header.separator == "\t" else "csv"
            return OpenTable(read_cells(text, header, roles, options, places), header.keys, roles, format)
        (content, places), format = read_json(text, places), "json"
        del text
    columns = nested.with_named_parts(nested.columns_of(content), options)
    keys = [column.key for column in columns]
    table, roles = nested.flat_table(columns, roles_of(keys), places, options)
    return OpenTable(table, keys, roles, format)


def _shards(source: Path) -> list[Path]:
    """Return a file, or a folder's tables by their names. Beside other tables, JSON files are metadata."""
    if not source.is_dir():
        return [source]
    root = source / "data" if (source / "data").is_dir() and (source / "meta").is_dir() else source  # LeRobot
    shown = [file for file in root.rglob("*") if not NO_SHARD.search(file.relative_to(root).as_posix())]
    names = {file: re.sub(r"\.(gz|bz2|zst)$", "", file.name.lower()) for file in shown if file.is_file()}
    binary, delimited, others = ([f for f in names if re.fullmatch(kind, names[f])] for kind in SHARD_NAMES)
    if binary and delimited:
        raise InputError(f"This folder holds both {binary[0].name} and {delimited[0].name}. Name one log.")
    if not (files := [file for file in binary or delimited or others if binary or file.stat().st_size]):
        raise InputError(
            "This folder is no Minari dataset, and holds no tables and no episode files of DrQ-v2, ExORL or "
            "V-D4RL. Name a log file in it, or a dataset's folder."
        )
    return sorted(files, key=lambda file: natural_order(str(file)))


def _joined_tables(files: list[Path], source: Path) -> tuple[pa.Table, Places]:
    budget = MemoryBudget()
    if files == [source]:
        return read_arrow(source, budget), Places()
    tables, offsets, rows = [], [], 0
    for file in files:
        with reading(name := file.relative_to(source).as_posix()):
            table = read_arrow(file, budget)
            for key, value in re.findall(r"([^/=]+)=([^/]*)/", name):  # the partitions of Spark and Ray
                if key not in table.column_names:
                    table = table.append_column(key, pa.repeat(value, len(table)))
            tables.append(table)
            if odd := sorted(set(table.column_names) ^ set(tables[0].column_names)):
                raise InputError(f"It differs from {files[0].name} in {listed(odd)}. Give all the same.")
        offsets += [(rows, name)] if len(table) else []
        rows += len(table)
    return pa.concat_tables(tables, promote_options="permissive"), Places(files=tuple(offsets))


def _joined_texts(files: list[Path], source: Path, options: Options) -> tuple[bytes, Places]:
    """Return the files as one text. The header of each shard but the first gives way to a blank line."""
    budget = MemoryBudget()
    if files == [source]:
        return _text(source, budget), Places("line")
    texts, offsets, lines, headers = [], [], 0, list[tuple]()
    for file in files:
        with reading(name := file.relative_to(source).as_posix()):
            text = _text(file, budget).removesuffix(b"\n") + b"\n"
            if not JSON_START.match(text):
                header = find_header(text, options)
                if headers:
                    text = b"\n" * header.first_line + text.split(b"\n", header.first_line)[-1]
                headers.append((header.keys, header.separator))
                if headers[-1] != headers[0]:
                    raise InputError(f"Its header differs from that of {files[0].name}. Give all the same.")
        texts.append(text + b"\n")  # so that the following shard's line 0 is no row
        offsets.append((lines, name))
        lines += texts[-1].count(b"\n")
    return b"".join(texts), Places("line", files=tuple(offsets))


def _text(path: Path, budget: MemoryBudget) -> bytes:
    """Return a text file's content as UTF-8, unpacked if it is compressed."""
    data = bytearray()
    with pa.input_stream(path, COMPRESSIONS.get(first_bytes(path)[:3])) as file:
        while block := file.read(2**20):
            budget.take_bytes(path.name, len(block))
            data += block
            if len(data) > max(SMALL_BYTES, MAX_TEXT_EXPANSION * path.stat().st_size):
                raise InputError(f"It unpacks to over {MAX_TEXT_EXPANSION} times its size. Unpack it first.")
    text = as_utf8(data)
    if not text or len(re.findall(rb"[\0-\x08]", text[:1024])) > 1:
        raise InputError(f"This is not a known kind of log. {KINDS}")
    if VOWPAL_WABBIT.match(text[:10_000]):
        raise InputError(
            "This is Vowpal Wabbit's text, which is not read. Write a table with a row for each example: "
            "action (from 0), reward (minus the cost), action_prob and obs_* columns. Then give --one-step."
        )
    return text
