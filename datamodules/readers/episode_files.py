"""Finding and opening the files of a log that is spread over a folder."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from datamodules.errors import InputError
from datamodules.readers.containers import NpzArchive, explain, open_hdf5
from datamodules.readers.limits import Allowance

SUFFIXES = (".npz", ".hdf5", ".h5")  # a file so named is never passed over, however damaged


def episode_files(folder: Path) -> list[Path]:
    """The files of arrays in a folder or in its `buffer`, in the order of the numbers in their names."""
    for holder in filter(Path.is_dir, (folder, folder / "buffer")):
        files = [path for path in holder.iterdir() if not path.name.startswith(".") and _holds_arrays(path)]
        if files:
            return sorted(files, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name))
    return []


@contextmanager
def opened(path: Path, allowance: Allowance) -> Iterator[Mapping[str, Any]]:
    with naming(path):
        if h5py.is_hdf5(path):
            with open_hdf5(path, allowance) as file:
                yield file
        else:
            with zipfile.ZipFile(path) as archive:
                yield NpzArchive(archive, allowance)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Any fault in the block is reported as this file's."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{path.name}: {explain(error)}") from error


def _holds_arrays(path: Path) -> bool:
    if not path.is_file():
        if path.suffix in SUFFIXES and not path.exists():
            raise InputError(f"{path.name} is a broken link. Mend it, or remove it.")
        return False
    if path.suffix in SUFFIXES or h5py.is_hdf5(path):
        return True
    with path.open("rb") as file:
        return re.match(rb"(?s)PK\x03\x04.{26}\w+\.npy", file.read(256)) is not None
