"""Parquet and Arrow files, read within the limits."""

from pathlib import Path
from typing import Any

from datamodules.errors import InputError, import_extra
from datamodules.readers.limits import Allowance

SIGNATURES = {b"PAR1": "parquet", b"ARRO": "arrow"}
PURPOSE = "Reading Parquet and Arrow files"


def read_arrow(path: Path, name: str, allowance: Allowance) -> Any:
    """A `pyarrow.Table`. `name` is what messages call the file."""
    arrow = import_extra("pyarrow", "parquet", PURPOSE)
    try:
        with arrow.OSFile(str(path)) as source:
            if source.read_at(4, 0) == b"PAR1":
                parquet = import_extra("pyarrow.parquet", "parquet", PURPOSE)
                file = parquet.ParquetFile(source)
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                values = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
                rows = max(file.metadata.num_rows, 1)
                allowance.take(name, (rows, values // rows), 1, source.size())
                allowance.take_bytes(
                    name, 7 * values
                )  # a value takes up to 8 bytes, and far less when packed
                # Kept as a dictionary, a long text that every row repeats is held once.
                texts = [field.name for field in file.schema_arrow if "string" in str(field.type)]
                file = parquet.ParquetFile(source, read_dictionary=texts, page_checksum_verification=True)
                table = file.read(use_threads=False)
            else:
                table = arrow.ipc.open_file(source).read_all()
                allowance.take_bytes(name, table.nbytes)
        table.validate(full=True)
    except (OSError, arrow.ArrowException) as error:
        raise InputError(f"'{name}' is damaged or cut short. Write or download it again.") from error
    return table
