"""Turns a table's bytes into UTF-8."""

import math
from typing import Any

from charset_normalizer import from_bytes

ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def as_utf8(data: bytes | bytearray) -> bytes:
    """Return text in any of `ENCODINGS` as UTF-8, with no byte-order mark and with Unix line ends."""
    # The library scores text as prose, which a table's cells are not. So it scores the first 16 bytes alone,
    # among the encodings that can decode the whole.
    sample: dict[str, Any] = {"steps": 1, "chunk_size": 16, "threshold": math.inf, "language_threshold": 1}
    text = str(from_bytes(data, cp_isolation=ENCODINGS, **sample).best() or "")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").encode()
