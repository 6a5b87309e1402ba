"""Keeps the hashes that the first release wrote in users' results and run folders.

A setting counts in a hash where it differs from its default. That release also counted each of its own at the
default, and each of its stages. first_release.json lists those, so that they still count. Add nothing to it.
"""

import json
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from typing import Any

FIRST_RELEASE = json.loads(Path(__file__).with_name("first_release.json").read_bytes())

# That release also counted all of a task's logs in the key of each. These, by task, were added since.
LATER_LOGS = dict.fromkeys(("hopper", "walker2d", "halfcheetah"), ("random", "replay")) | dict.fromkeys(
    ("cheetah_run", "finger_turn_hard", "quadruped_walk", "humanoid_stand"), ("noisy", "noisy-mixed-best")
)


def counted_fields(record: Any) -> Any:
    """Return a dataclass as `asdict` does, less the later fields that are at their defaults."""
    if isinstance(record, dict):
        return {name: counted_fields(item) for name, item in record.items()}
    if not is_dataclass(record):
        return record
    released = FIRST_RELEASE["settings"].get(type(record).__name__, ())
    return {
        field.name: counted_fields(getattr(record, field.name))
        for field in fields(record)
        if field.name in released or getattr(record, field.name) != _default(field)
    }


def _default(field: Field) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()
