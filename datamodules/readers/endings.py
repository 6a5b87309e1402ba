"""Where the episodes of a flat table end, and how."""

from typing import NamedTuple

import numpy as np

from datamodules.errors import InputError
from datamodules.findings import Finding
from datamodules.images.frames import keys
from datamodules.log import Places
from datamodules.readers.continuity import breaks_between
from datamodules.readers.observations import StepObservations
from datamodules.readers.options import Options

Flags = np.ndarray | None  # one a row, if the log has them


class Episodes(NamedTuple):
    lengths: np.ndarray
    terminated: np.ndarray
    warnings: list[Finding]


def find_episodes(
    seen: StepObservations, terminals: Flags, timeouts: Flags, ends: Flags, options: Options, places: Places
) -> Episodes:
    """Split the steps into episodes: by `ends` if names or step numbers show them, and else by the flags.

    Where no time limit is marked, the options end episodes too, and so does a stored next observation that
    is not the following row's.
    """
    flagged = any_flag(len(seen.observations), terminals, timeouts)
    if ends is not None and places.episode_names is not None:  # a name outranks a flag
        episodes = label_episodes(ends, terminals, timeouts, options, places)
        if (early := flagged & ~ends).any():
            place = f"{places.step(early.argmax())} ({places.episode(ends[: early.argmax()].sum())})"
            episodes.warnings.append(Finding("early_end_flags", count=early.sum(), place=place))
        return episodes
    if ends is not None or options.one_step:
        ends = np.ones_like(flagged) if ends is None else ends | flagged
        return label_episodes(ends, terminals, timeouts, options, places)
    has_limits = timeouts is not None and timeouts.any()
    if has_limits and terminals is not None:
        return label_episodes(flagged, terminals, timeouts, options, places)

    broken = np.zeros_like(flagged)
    if seen.successors is not None and not has_limits:
        broken = breaks_between(keys(seen.observations), keys(seen.successors)) & ~flagged
    ends = flagged | broken
    no_options = options.endings is None and options.episode_limit is None
    if no_options and not ends.any():
        raise InputError(
            "No row is marked as the end of an episode. Give --episode-limit N if every episode has N steps, "
            "--endings terminated|truncated if the log is a single episode, --one-step if each row is one, "
            "or --column episode=NAME if a table's column names them."
        )
    if options.episode_limit is not None:
        ends = ends | (_steps_so_far(ends) % options.episode_limit == 0)
    episodes = label_episodes(ends, terminals, timeouts, options, places)
    if not ends[-1] and (flagged.any() or options.episode_limit is not None):
        episodes.terminated[-1] = False  # the table was cut in the middle of an episode

    if broken.any():
        place = places.step(broken.argmax())
        episodes.warnings.append(Finding("unflagged_endings", count=broken.sum(), place=place))
    hides_limits = timeouts is None and seen.successors is None
    if no_options and hides_limits and not episodes.warnings and not ends.all():
        episodes.warnings.append(Finding("no_time_limits"))
    return episodes


def label_episodes(
    ends: np.ndarray, terminals: Flags, timeouts: Flags, options: Options, places: Places
) -> Episodes:
    """Decide how each episode ended, given the rows on which they end."""
    last = _last_rows(ends)
    lengths = np.diff(last, prepend=-1)
    timed_out = any_flag(len(ends), timeouts)[last]
    terminated = ~timed_out if terminals is None else terminals[last]
    if options.one_step:
        if len(goes_on := np.flatnonzero((lengths > 1) | ~(terminated | timed_out))):
            place = places.step(last[goes_on[0]] - lengths[goes_on[0]] + 1)
            raise InputError(f"The log says that an episode goes on after {place}. Leave out --one-step.")
        return Episodes(lengths, np.ones_like(terminated), [])
    if timed_out.all() or (terminals is not None and timed_out.any()):
        warnings = options.unused_endings() + check_double_flags(terminals, timeouts)
        return Episodes(lengths, terminated, warnings)

    limit = options.episode_limit
    if limit is not None and lengths.max() > limit:
        longest = lengths.argmax()
        raise InputError(
            f"--episode-limit is {limit}, but {places.episode(longest)} has {lengths[longest]} steps, up to "
            f"{places.step(last[longest])}. Give the time limit in steps."
        )
    if options.endings is not None:
        return Episodes(lengths, ~timed_out & (options.endings == "terminated"), [])
    if limit is not None:
        return Episodes(lengths, terminated & (lengths < limit), [])
    if terminals is None:
        raise InputError(
            "The log does not say how its episodes ended: it has no 'terminals' or 'terminated'. "
            "Give --endings terminated if nothing more counts after an episode's last row, as when a "
            "follow-up ends at a cap; --endings truncated if all would have gone on; --episode-limit N if "
            f"only those of N steps would have (the most is {lengths.max()}); or --column terminated=NAME."
        )
    return Episodes(lengths, terminated, _check_terminals(lengths, terminated) if timeouts is None else [])


def any_flag(rows: int, *flags: Flags) -> np.ndarray:
    return np.logical_or.reduce([np.zeros(rows, bool), *(each for each in flags if each is not None)])


def check_double_flags(terminals: Flags, timeouts: Flags) -> list[Finding]:
    """Warn if every time-out is also a termination, which hardly happens by chance."""
    if terminals is None or timeouts is None or timeouts.sum() < 3:
        return []
    if terminals.all() or not terminals[timeouts].all():
        return []
    return [Finding("timeouts_terminated", count=timeouts.sum())]


def _check_terminals(lengths: np.ndarray, terminated: np.ndarray) -> list[Finding]:
    longest = lengths.max()
    at_longest = (lengths[terminated] == longest).sum()
    if longest == 1 or at_longest < max(3, terminated.sum() / 10):
        return []
    return [Finding("terminated_at_longest", count=at_longest, length=longest)]


def _last_rows(ends: np.ndarray) -> np.ndarray:
    return np.append(np.flatnonzero(ends[:-1]), len(ends) - 1)


def _steps_so_far(ends: np.ndarray) -> np.ndarray:
    """Return each row's place in its episode, from 1."""
    last = _last_rows(ends)
    lengths = np.diff(last, prepend=-1)
    return np.arange(len(ends)) - np.repeat(last - lengths, lengths)
