"""Randomness as a function of a seed and a purpose, so that no result depends on what ran before it."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def mix(*parts: int | str) -> int:
    return zlib.crc32(repr(parts).encode())  # torch's CPU generator reads 32 bits of a seed


@contextmanager
def seeded(*parts: int | str) -> Iterator[None]:
    """Seed torch's global generators, which policies sample from, and put them back afterwards."""
    with torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()):
        torch.default_generator.manual_seed(mix(*parts))
        if torch.cuda.is_available():  # `torch.manual_seed` takes a millisecond over devices that are absent
            torch.cuda.manual_seed_all(mix(*parts))
        yield


def reseed(device: torch.device, *parts: int | str) -> None:
    """Seed the global generators of the CPU and of one device: quick enough for every training step."""
    torch.default_generator.manual_seed(mix(*parts))
    if device.type not in ("cpu", "meta"):
        torch.get_device_module(device).manual_seed(mix(*parts))
