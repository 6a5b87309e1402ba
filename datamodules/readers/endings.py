"""Where the episodes of a flat table end, and how."""

from typing import NamedTuple

import numpy as np

from datamodules.errors import InputError
from datamodules.readers.options import Options


class Episodes(NamedTuple):
    lengths: np.ndarray
    terminated: np.ndarray
    warnings: list[str]


def find_episodes(
    rows: int,
    terminals: np.ndarray | None,
    timeouts: np.ndarray | None,
    breaks: np.ndarray | None,
    options: Options,
) -> Episodes:
    """Split a table by its flags and, where it marks no time limit, by its breaks and the user's options.

    `breaks` marks the rows whose stored next observation is not the following row's observation.
    """
    if terminals is not None and timeouts is not None and timeouts.any():
        last = _last_rows(terminals | timeouts)
        return Episodes(np.diff(last, prepend=-1), terminals[last], options.unused_endings())

    flagged, broken = (np.zeros(rows, bool) for _ in range(2))
    for marks in (terminals, timeouts):
        if marks is not None:
            flagged |= marks
    if breaks is not None and (timeouts is None or not timeouts.any()):
        broken = breaks & ~flagged
    ends = flagged | broken
    if options.endings is None and options.episode_limit is None:
        _refuse_if_unmarked(terminals, ends)
    if options.episode_limit is not None:
        ends = ends | (_steps_so_far(ends) % options.episode_limit == 0)

    last = _last_rows(ends)
    lengths = np.diff(last, prepend=-1)
    if options.endings is not None:
        terminated = np.full(len(last), options.endings == "terminated")
    else:
        terminated = np.ones(len(last), bool) if terminals is None else terminals[last]
        if options.episode_limit is not None:
            terminated &= lengths < options.episode_limit
    if not ends[-1] and (flagged.any() or options.episode_limit is not None):
        terminated[-1] = False  # the table was cut in the middle of an episode

    warnings = []
    if broken.any():
        warnings.append(
            f"No flag ends an episode at row {broken.argmax()} ({broken.sum()} such rows), but its next "
            f"observation is not the following row. Episodes were split there."
        )
    if timeouts is None and options.endings is None and options.episode_limit is None:
        warnings += _doubt_terminals(lengths[terminated], lengths.max(), breaks is not None)
    return Episodes(lengths, terminated, warnings)


def _refuse_if_unmarked(terminals: np.ndarray | None, ends: np.ndarray) -> None:
    if not ends.any():
        raise InputError(
            "No row is marked as the end of an episode. Give --episode-limit N if every episode has N steps, "
            "or --endings terminated|truncated if the log is a single episode."
        )
    if terminals is None:
        raise InputError(
            "The array 'terminals' is missing, so the log does not say how its episodes ended. Add it, or "
            "give --endings terminated|truncated, or --episode-limit N if those shorter than N terminated."
        )


def _doubt_terminals(terminated_lengths: np.ndarray, longest: int, breaks_known: bool) -> list[str]:
    if longest == 1:
        return []
    at_longest = int((terminated_lengths == longest).sum())
    if at_longest >= max(3, len(terminated_lengths) / 10):
        return [
            f"The log marks no time limits, and {at_longest} episodes terminate after exactly {longest} "
            f"steps, the most that any has. If that is a time limit, give --episode-limit {longest}."
        ]
    if breaks_known:
        return []
    return [
        "The log marks no time limits, so only its terminal flags end episodes. "
        "If episodes were also cut after N steps, give --episode-limit N."
    ]


def _last_rows(ends: np.ndarray) -> np.ndarray:
    return np.append(np.flatnonzero(ends[:-1]), len(ends) - 1)


def _steps_so_far(ends: np.ndarray) -> np.ndarray:
    """Each row's place in its episode, from 1."""
    last = _last_rows(ends)
    lengths = np.diff(last, prepend=-1)
    return np.arange(len(ends)) - np.repeat(last - lengths, lengths)
