"""Files that are costly to make: each is made once, by one process, and again if it is damaged."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from datamodules.errors import InputError
from datamodules.storage import cache_folder, file_sha256, write_text


def cached_file(name: str, write: Callable[[Path], None]) -> Path:
    """The cache's file of this name. Unless it is there and whole, `write` makes it first."""
    path = cache_folder() / name
    checksum = path.with_name(f"{path.name}.sha256")

    def is_whole() -> bool:
        return path.is_file() and checksum.is_file() and checksum.read_bytes() == file_sha256(path).encode()

    if is_whole():  # no lock yet, so that a full cache may be read-only
        return path
    require_writable(path.parent, "Set OPE_BENCH_CACHE to another folder.")
    with FileLock(path.with_name(f"{path.name}.lock")):
        if not is_whole():
            write(path)
            write_text(checksum, file_sha256(path))
    return path


def require_writable(folder: Path, mend: str = "Choose another folder.") -> None:
    """Make the folder, and fail before costly work if its result could not be kept there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror}). {mend}") from error
