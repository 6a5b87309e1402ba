"""What a user can say about a log that does not say it itself."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

from datamodules.errors import InputError, unknown
from datamodules.readers.limits import MAX_ACTION_COUNT

Endings = Literal["terminated", "truncated"]


@dataclass(frozen=True)
class Options:
    endings: Endings | None = None
    episode_limit: int | None = None
    action_count: int | None = None
    observation_key: str | None = None

    def __post_init__(self) -> None:
        if self.endings not in (None, "terminated", "truncated"):
            raise unknown("value of --endings", str(self.endings), ("terminated", "truncated"))
        _check_count("--episode-limit", self.episode_limit, 10**12)
        _check_count("--action-count", self.action_count, MAX_ACTION_COUNT)

    def unused_endings(self) -> list[str]:
        """The warning for a log that needs no help with its endings."""
        if self.endings is None and self.episode_limit is None:
            return []
        return ["The log says how its episodes ended, so --endings and --episode-limit were not used."]


def _check_count(flag: str, value: object, most: int) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise InputError(f"{flag} is {value!r}. Give a whole number from 1 to {most:,}.")
