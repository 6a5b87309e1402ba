"""What is added to the observation to make a state, and how that moves on with each step."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.findings import Finding
from datamodules.state.constants import constant_on


class Trace(NamedTuple):
    """One number of a recurrent summary: z′ = decay·z + weights·(next observation, action, reward) + bias."""

    decay: float
    weights: tuple[float, ...]
    bias: float
    low: float  # the range of z in the log, which rollouts keep to
    high: float


@dataclass(frozen=True)
class History:
    """The part of an episode's past that the state holds. By default there is none.

    Args:
        clock: Whether it holds the step's number.
        observations: How many earlier observations it holds, as differences.
        actions: How many earlier actions it holds.
        rewards: How many earlier rewards it holds.
        summary: A recurrent summary of the whole episode so far.
        findings: The findings of the test that chose this history.
    """

    clock: bool = False
    observations: int = 0
    actions: int = 0
    rewards: int = 0
    summary: tuple[Trace, ...] = ()
    findings: tuple[Finding, ...] = field(default=(), compare=False, repr=False)

    @property
    def depth(self) -> int:
        return max(self.observations, self.actions, self.rewards)

    def __bool__(self) -> bool:
        return self.clock or self.depth > 0 or bool(self.summary)


class HistoryColumns:
    """A history as columns: the step's number and whether it is the last, the windows, and the summary.

    Without a clock the step's number stops at the windows' depth, and only says how full they are.
    """

    def __init__(self, history: History, observation_size: int, action_size: int, last_step: int) -> None:
        self.history, self.last_step = history, last_step if history.clock else history.depth
        windows = [history.observations * observation_size, history.actions * action_size, history.rewards]
        self.sizes = [2 if history.clock else int(history.depth > 0), *windows, len(history.summary)]
        self.traces = [torch.tensor(column) for column in zip(*history.summary, strict=True)]

    def first(self, observations: Tensor) -> Tensor:
        columns = observations.new_zeros(len(observations), sum(self.sizes))
        if self.traces:
            weights = self.traces[1].to(observations)
            columns[:, -len(weights) :] = observations @ weights[:, : observations.shape[1]].T
        return columns

    def advance(
        self, columns: Tensor, before: Tensor, actions: Tensor, rewards: Tensor, after: Tensor
    ) -> Tensor:
        """Return the columns after a step from the observations `before` to those `after`."""
        clock, *windows, summary = columns.split(self.sizes, dim=1)
        windows = [
            torch.cat([newest, window], dim=1)[:, : window.shape[1]]
            for window, newest in zip(windows, (after - before, actions, rewards[:, None]), strict=True)
        ]
        if self.traces:
            decays, weights, biases, low, high = (
                constant_on(each, columns.device).to(columns) for each in self.traces
            )
            inputs = torch.cat([after, actions, rewards[:, None]], dim=1)
            summary = (decays * summary + inputs @ weights.T + biases).clamp(low, high)
        clock = (clock[:, :1] + 1).clamp(max=self.last_step)
        if self.history.clock:  # flag the last step: a network learns it badly from the number alone
            clock = torch.cat([clock, clock == self.last_step], dim=1)
        return torch.cat([clock, *windows, summary], dim=1)
