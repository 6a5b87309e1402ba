"""Limits on size, checked before anything is allocated."""

import math
import os
from collections.abc import Sequence

from datamodules.errors import InputError

MAX_ACTION_COUNT = 100_000
MAX_EXPANSION = 1_100  # gzip cannot pack more tightly than about 1,030 to 1
SMALL_BYTES = 2**24  # an array this small may be all fill values, which take no room in a file


class Allowance:
    """The memory that one log's arrays may take: a third of the machine's, as reading makes copies."""

    def __init__(self) -> None:
        self.limit = _physical_memory() // 3
        self.used = 0

    def take(self, name: str, shape: Sequence[int], item_bytes: int, stored_bytes: int) -> None:
        size = math.prod(shape) * item_bytes
        if size > max(SMALL_BYTES, MAX_EXPANSION * stored_bytes):
            raise InputError(
                f"'{name}' declares the shape {tuple(shape)}, or {size:,} bytes, but the file holds only "
                f"{stored_bytes:,} bytes for it. Write or download the file again."
            )
        self.used += size
        if self.used > self.limit:
            raise InputError(
                f"With '{name}' the arrays take {self.used / 2**30:.1f} GiB. The limit is a third of this "
                f"machine's memory, {self.limit / 2**30:.1f} GiB. Use fewer episodes, or a larger machine."
            )


def _physical_memory() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):  # Windows
        return 48 * 2**30
