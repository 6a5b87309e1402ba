"""Keeps the fits that do not depend on the policies from one `evaluate` to the next."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

import datamodules
import lightning_modules
from datamodules.errors import InputError
from datamodules.files.storage import cache_folder, digest, file_sha256, write_bytes
from datamodules.progress import progress
from ope_bench.fitting.checkpoints import checkpoint_if_whole

LIMIT_VARIABLE = "OPE_BENCH_FITS_MB"
DEFAULT_MEGABYTES = 1000


class FitCache:
    """Finished checkpoints, under a size limit. Each appears whole or not at all, so it needs no lock."""

    def __init__(self) -> None:
        megabytes = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise InputError(f"{LIMIT_VARIABLE} is {megabytes!r}. Give a whole number of megabytes, or 0.")
        self.folder, self.most_bytes = cache_folder() / "fits", int(megabytes) * 10**6

    def find(self, name: str) -> dict[str, Any] | None:
        """Return the checkpoint of this name, unless it is missing or damaged."""
        path = self._path(name)
        saved = checkpoint_if_whole(path) if self.most_bytes else None
        if saved:
            with suppress(OSError):  # a cache that is read-only still serves
                os.utime(path)
        return saved

    def keep(self, name: str, checkpoint: bytes) -> bool:
        """Add a checkpoint, and delete the least recently used beyond the limit. Return if it was added."""
        if len(checkpoint) > self.most_bytes:
            return False
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # they are made from a user's data
            write_bytes(self._path(name), checkpoint)
            self._trim()
        except OSError as error:
            progress.warning("Warning: the fit cannot be kept in %s (%s).", self.folder, error.strerror)
            return False
        return True

    def _path(self, name: str) -> Path:
        return self.folder / f"{self._software}-{name}"

    @cached_property
    def _software(self) -> str:
        """A hash of what computes a fit, so that a reused fit is always the one that training would give."""
        folders = (Path(package.__path__[0]) for package in (datamodules, lightning_modules))
        sources = [file_sha256(path) for folder in folders for path in sorted(folder.rglob("*.py"))]
        return digest([sources, torch.__version__, torch.get_num_threads(), torch.cuda.is_available()])

    def _trim(self) -> None:
        found = {}
        for path in self.folder.glob("*.ckpt"):
            with suppress(FileNotFoundError):  # another process has just deleted it
                found[path] = path.stat()
        total = 0
        for path in sorted(found, key=lambda path: found[path].st_mtime_ns, reverse=True):
            total += found[path].st_size
            if total > self.most_bytes:
                path.unlink(missing_ok=True)
