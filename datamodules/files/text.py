"""Text for users: how it is ordered and shown."""

import re
from collections.abc import Sequence
from typing import Any


def natural_order(name: str) -> tuple[Any, ...]:
    """Return a sort key: alphabetical in any letter case, with 'bed2' before 'bed10'."""
    parts = re.split(r"([0-9]{1,30})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def printable(text: str) -> str:
    """Spell out control characters, so that the text is one line and cannot steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def listed(names: Sequence[Any], most: int = 12) -> str:
    shown = ", ".join(shortened(str(name)) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def shortened(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."


def amount(value: float, digits: int) -> str:
    """Format a number to so many digits, with no exponent."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:z,.12g}"
