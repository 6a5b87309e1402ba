"""Minari's Arrow and Parquet storage: a folder for each episode."""

import json
from pathlib import Path
from types import ModuleType
from typing import Any

from datamodules.errors import InputError, import_extra
from datamodules.readers.arrow import PURPOSE, read_arrow
from datamodules.readers.limits import Allowance

COLUMNS = ("observations", "actions", "rewards", "terminations", "truncations")


def read_episode_folder(folder: Path, allowance: Allowance) -> dict[str, Any]:
    """The arrays as Minari's HDF5 storage has them: only the observations keep their last row."""
    arrow = import_extra("pyarrow", "parquet", PURPOSE)
    parts = sorted(folder.glob("part-*"), key=lambda path: (len(path.name), path.name))
    if not parts:
        raise InputError(
            f"The episode folder '{folder.name}' has no part-0 file. Download the dataset again."
        )
    table = arrow.concat_tables(read_arrow(part, f"{folder.name}/{part.name}", allowance) for part in parts)
    steps = table.num_rows - 1
    if (folder / "metadata.json").is_file():
        steps = json.loads((folder / "metadata.json").read_bytes()).get("total_steps", steps)
    arrays = {}
    for name in set(COLUMNS) & set(table.column_names):
        column = table[name].combine_chunks()
        arrays[name] = _to_numpy(arrow, column if name == "observations" else column[:steps])
    return arrays


def _to_numpy(arrow: ModuleType, column: Any) -> Any:
    if arrow.types.is_struct(column.type):
        return {field.name: _to_numpy(arrow, column.field(i)) for i, field in enumerate(column.type)}
    if arrow.types.is_fixed_size_list(column.type):
        return _to_numpy(arrow, column.flatten()).reshape(len(column), column.type.list_size)
    return column.to_numpy(zero_copy_only=False)
