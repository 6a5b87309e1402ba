"""HDF5 files and NumPy archives, seen as mappings that read an array only when asked, within the limits."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib import format as npy

from datamodules.errors import InputError
from datamodules.readers.limits import Allowance

_SELF_CONTAINED = "A log must hold its own data: copy the array into this file."


class Hdf5Group(Mapping[str, Any]):
    def __init__(self, group: h5py.Group, allowance: Allowance) -> None:
        self.group, self.allowance = group, allowance

    def __getitem__(self, key: str) -> Any:
        item = self.group[key]
        if isinstance(item, h5py.Group):
            return Hdf5Group(item, self.allowance)
        name = item.name.lstrip("/")
        if item.external or item.is_virtual:
            raise InputError(f"'{name}' is stored in another file. {_SELF_CONTAINED}")
        self.allowance.take(name, item.shape or (), item.dtype.itemsize, item.id.get_storage_size())
        try:
            return item[()]
        except OSError as error:
            raise InputError(f"'{name}' is damaged ({error}). Write or download the file again.") from error

    def __contains__(self, key: object) -> bool:
        return key in self.group

    def __iter__(self) -> Iterator[str]:
        return iter(self.group)

    def __len__(self) -> int:
        return len(self.group)


@contextmanager
def open_hdf5(path: Path, allowance: Allowance) -> Iterator[Hdf5Group]:
    def if_external(name: bytes, link: Any) -> bytes | None:
        return name if link.type == h5py.h5l.TYPE_EXTERNAL else None

    with h5py.File(path, "r") as file:
        if name := file.id.links.visit(if_external, info=True):
            raise InputError(f"'{name.decode(errors='replace')}' links to another file. {_SELF_CONTAINED}")
        yield Hdf5Group(file, allowance)


class NpzArchive(Mapping[str, Any]):
    def __init__(self, archive: zipfile.ZipFile, allowance: Allowance) -> None:
        self.archive, self.allowance = archive, allowance
        self.members = {
            member.filename.removesuffix(".npy"): member
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }

    def __getitem__(self, key: str) -> np.ndarray:
        with self.archive.open(self.members[key]) as file:
            first_version = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(
                file
            )
            if dtype.hasobject:
                raise InputError(
                    f"'{key}' holds pickled objects, which could run code. Save it as an array of numbers."
                )
            self.allowance.take(key, shape, dtype.itemsize, self.members[key].compress_size)
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)

    def __contains__(self, key: object) -> bool:
        return key in self.members

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)
