"""Windows of consecutive observations, for methods that learn over several steps."""

from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.batches.transitions import Transitions


class Windows(NamedTuple):
    """Each field is (time, windows, ...). A place holds an observation and the step that led to it.

    A window runs on into the next episode, and from the log's end to its beginning, so no place is padding.
    Where `follows` is false no step led to the observation, and the step's fields are fillers.
    """

    rows: Tensor  # of the observations in `data.observations`, and in `problem.choices`
    actions: Tensor
    rewards: Tensor
    terminated: Tensor
    follows: Tensor  # a step with a known outcome leads here from the place before
    is_seen: Tensor  # the log has this observation, and no mere filler

    @property
    def unbroken(self) -> Tensor:
        """Whether the steps lead here all the way from the window's first place, which counts too."""
        return (~self.follows).cumsum(dim=0) == 1


def windows_from(data: Transitions, steps: Tensor, length: int) -> Windows:
    """The `length` + 1 places from the observation of each of `steps` on. It reads no observation."""
    times = torch.arange(length + 1, device=steps.device)[:, None]
    rows = (data.rows[steps] + times) % len(data.observations)
    before = torch.searchsorted(data.rows, rows - 1).clamp(max=len(data.rows) - 1)
    is_arrival = data.rows[before] == rows - 1
    has_next, terminated = data.has_next[before], data.terminated[before]
    follows = is_arrival & (has_next | terminated) & (times > 0)
    is_seen = has_next | ~is_arrival
    return Windows(rows, data.actions[before], data.rewards[before], terminated & follows, follows, is_seen)


def sampled_windows(data: Transitions, count: int, length: int) -> Windows:
    return windows_from(data, data.usable[torch.randint(len(data.usable), (count,))], length)
