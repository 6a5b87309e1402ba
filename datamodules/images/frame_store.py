"""A memory-mapped file that holds each distinct frame of a log once.

The file is the frames' bytes, the frame numbers of every image as int64, a JSON description, and its length.
"""

import hashlib
import json
import math
import mmap
import os
from pathlib import Path
from typing import BinaryIO

import numpy as np

VERSION = 1
RELEASE_FRAMES = 1024  # after reading this many, a large store hands its pages back to the file cache
SMALL_BYTES = 2**29


class FrameStore:
    """Stands in for a uint8 array (frames, channels, height, width), once it is opened."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.shape: tuple[int, ...] = ()
        self._unreleased = 0

    def open(self) -> "FrameStore":
        """Map the file. Raises OSError or ValueError if it is missing, cut short or of another version."""
        with self.path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        end = len(self._map) - 8 - int.from_bytes(self._map[-8:], "little")
        description = json.loads(self._map[end:-8]) if end > 0 else {}
        if not isinstance(description, dict) or description.get("version") != VERSION:
            raise ValueError(f"{self.path} is no frame store of version {VERSION}")
        self.shape, self.digest = tuple(description["shape"]), bytes.fromhex(description["digest"])
        size = math.prod(self.shape)
        self._pixels = np.frombuffer(self._map, np.uint8, size).reshape(self.shape)
        names, counts = zip(*description["arrays"], strict=True)
        numbers = np.frombuffer(self._map, "<i8", (end - size) // 8, size)
        numbers = numbers.reshape(sum(counts), description["stack"])
        self.arrays = dict(zip(names, np.split(numbers, np.cumsum(counts)[:-1]), strict=True))
        return self

    def take(self, numbers: np.ndarray, axis: int) -> np.ndarray:
        frames = self._pixels.take(numbers, axis)
        self._unreleased += numbers.size
        is_due = self._unreleased >= RELEASE_FRAMES and len(self._map) > SMALL_BYTES
        if is_due and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
            self._unreleased = 0
        return frames

    def __getstate__(self) -> Path:
        return self.path  # another process maps the same file

    def __setstate__(self, path: Path) -> None:
        self.path, self._unreleased = path, 0
        self.open()


class FrameWriter:
    """Cuts images into frames, RGB or else of one channel, and writes those that it has not met."""

    def __init__(self, file: BinaryIO, image_shape: tuple[int, ...]) -> None:
        channels, *size = self.image_shape = image_shape
        each = channels if len(size) < 2 else 1 if channels % 3 else 3
        self.file, self.frame_shape, self.stack = file, (each, *size), channels // each
        self.known: dict[bytes, int] = {}
        self.hasher = hashlib.sha256()
        self.arrays: dict[str, np.ndarray] = {}  # each named array's frame numbers, for `finish`

    def add(self, images: np.ndarray) -> np.ndarray:
        """Write the images' new frames, and return the numbers of all their frames as (images, stack)."""
        frames = np.ascontiguousarray(images).reshape(len(images) * self.stack, -1)
        return np.array([self._number(frame) for frame in frames], np.int64).reshape(-1, self.stack)

    def finish(self) -> None:
        for numbers in self.arrays.values():
            self.file.write(numbers.astype("<i8").data)
        description = {
            "version": VERSION,
            "shape": (len(self.known), *self.frame_shape),
            "stack": self.stack,
            "digest": self.hasher.hexdigest(),
            "arrays": [(name, len(numbers)) for name, numbers in self.arrays.items()],
        }
        text = json.dumps(description).encode()
        self.file.write(text + len(text).to_bytes(8, "little"))
        self.file.flush()
        os.fsync(self.file.fileno())

    def _number(self, frame: np.ndarray) -> int:
        digest = hashlib.sha256(frame.data).digest()[:15]
        if digest not in self.known:
            self.known[digest] = len(self.known)
            self.hasher.update(digest)
            self.file.write(frame.data)
        return self.known[digest]
