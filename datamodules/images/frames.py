"""Images whose frames are kept once each, and stacked on demand."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

BLOCK_BYTES = 2**24  # of images, read or written at a time


class Pixels(Protocol):
    """Frames that are not all in memory, as in a `FrameStore`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def digest(self) -> bytes: ...

    def take(self, numbers: np.ndarray, axis: int) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Frames:
    """Stands in for a uint8 array (rows, channels, height, width). Indexing its rows gives an array."""

    pixels: Pixels | np.ndarray  # (frames, a frame's channels, height, width)
    numbers: np.ndarray  # (rows, stack): each row's frames, oldest first

    dtype = np.dtype(np.uint8)

    @classmethod
    def of(cls, pixels: Pixels | np.ndarray) -> "Frames":
        """Return a row for each frame."""
        return cls(pixels, np.arange(pixels.shape[0])[:, None])

    def stacked(self, count: int, firsts: np.ndarray) -> "Frames":
        """Stack each row behind the `count` − 1 before it. An episode's first, in `firsts`, repeats."""
        rows = np.arange(len(self))
        starts = np.maximum.accumulate(np.where(firsts, rows, 0))
        history = np.maximum(rows[:, None] + np.arange(1 - count, 1), starts[:, None])
        return replace(self, numbers=self.numbers[history].reshape(len(self), -1))

    @property
    def shape(self) -> tuple[int, ...]:
        _, channels, *size = self.pixels.shape
        return (len(self), self.numbers.shape[1] * channels, *size)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def digest(self) -> bytes:
        """A hash of the content. It reads no frame of a store."""
        hasher = hashlib.sha256(repr(self.shape).encode())
        hasher.update(np.ascontiguousarray(self.numbers).data)
        pixels = self.pixels
        hasher.update(np.ascontiguousarray(pixels).data if isinstance(pixels, np.ndarray) else pixels.digest)
        return hasher.digest()

    def blocks(self) -> Iterator[np.ndarray]:
        rows = block_rows(self.shape)
        return (self[first : first + rows] for first in range(0, len(self), rows))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, *within = key if isinstance(key, tuple) else (key,)
        numbers = self.numbers[rows]
        images = self.pixels.take(numbers, axis=0).reshape(*numbers.shape[:-1], *self.shape[1:])
        return images[(*[slice(None)] * (numbers.ndim - 1), *within)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


Observations = np.ndarray | Frames


def are_images(observations: Any) -> bool:
    return observations.dtype == np.uint8 and len(observations.shape) > 2


def stacked_frames(observations: Observations, rows: np.ndarray) -> int:
    """Return how many frames in time each image stacks, if the step from each of `rows` drops the oldest."""
    if not isinstance(observations, Frames):
        return 1
    numbers = observations.numbers
    return numbers.shape[1] if (numbers[rows, 1:] == numbers[rows + 1, :-1]).all() else 1


def block_rows(shape: Sequence[int]) -> int:
    return max(1, BLOCK_BYTES // math.prod(shape[1:]))


def keys(observations: Observations) -> np.ndarray:
    """Return what to compare or move in place of observations: for frames, their numbers."""
    return observations.numbers if isinstance(observations, Frames) else observations


def from_keys(moved: np.ndarray, like: Observations) -> Observations:
    return replace(like, numbers=moved) if isinstance(like, Frames) else moved


def select(observations: Observations, rows: np.ndarray | slice) -> Observations:
    return from_keys(keys(observations)[rows], observations)


def concatenate(parts: Sequence[Observations]) -> Observations:
    """Join observations row after row. Frames must all have the same pixels."""
    return from_keys(np.concatenate([keys(part) for part in parts]), parts[0])
