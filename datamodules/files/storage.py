"""Where cached files live, how they are named, and how any file is written without risk of a torn copy."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from datamodules.errors import InputError


def cache_folder() -> Path:
    return Path(os.environ.get("OPE_BENCH_CACHE") or platformdirs.user_cache_dir("ope-bench")).expanduser()


def digest(recipe: Any) -> str:
    """Return a short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:16]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def first_bytes(path: Path) -> bytes:
    """Return the start of a user's file, which shows its format. A file that holds no data is refused."""
    if not path.is_file():
        raise InputError("This is a pipe or a device. Save its content as a file first.")
    with path.open("rb") as file:
        start = file.read(4096)
    if not start:
        raise InputError("The file is empty. Write or download it again.")
    if start.startswith(b"version https://git-lfs"):
        raise InputError("This is a Git LFS pointer and not the data. Fetch it with 'git lfs pull'.")
    return start


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def make_folder(path: Path, fix: str = "Choose another.") -> Path:
    """Make a folder for output, and check before the work starts that it can be written."""
    path = path.expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise InputError(f"{path}: cannot write a folder here ({error.strerror}). {fix}") from error
    return path
