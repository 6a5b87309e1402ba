"""A log's steps as tensors on one device, and seeded batches of them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.log import Log
from datamodules.seeding import mix


class Batch(NamedTuple):
    """Transitions in the log's own units."""

    steps: Tensor  # their places in the log
    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor  # a filler where `has_next` is false
    terminated: Tensor
    has_next: Tensor


class Transitions:
    def __init__(self, log: Log, device: torch.device) -> None:
        self.observations = torch.as_tensor(log.observations, device=device)
        self.rows = torch.as_tensor(log.rows, device=device)
        self.actions = torch.as_tensor(log.actions, device=device)
        self.rewards = torch.as_tensor(log.rewards, device=device)
        self.terminated = torch.as_tensor(log.step_terminated, device=device)
        self.has_next = torch.as_tensor(log.step_has_next, device=device)
        self.start_rows = torch.as_tensor(log.rows[log.first_steps], device=device)

    @cached_property
    def usable(self) -> Tensor:
        """The steps whose outcome is known: all but the last of a truncated episode with no final observation."""
        return (self.has_next | self.terminated).nonzero()[:, 0]

    @cached_property
    def endings(self) -> Tensor:
        return self.terminated.nonzero()[:, 0]

    @cached_property
    def starts(self) -> Tensor:
        """The first observation of each episode."""
        return self.observations[self.start_rows]

    def __getitem__(self, steps: Tensor) -> Batch:
        rows = self.rows.index_select(0, steps)
        return Batch(
            steps,
            self.observations.index_select(0, rows),
            self.actions.index_select(0, steps),
            self.rewards.index_select(0, steps),
            self.observations.index_select(0, rows + 1),
            self.terminated.index_select(0, steps),
            self.has_next.index_select(0, steps),
        )

    def chunks(self, size: int = 8192, every_step: bool = False) -> Iterator[Batch]:
        """The usable steps, or all of them, once and in order."""
        wanted = torch.arange(len(self.rows), device=self.rows.device) if every_step else self.usable
        return (self[steps] for steps in wanted.split(size))


class Stretch(NamedTuple):
    """Training steps that share a batch size."""

    steps: range
    batch_size: int
    purpose: str  # mixed into the seed


class Batches:
    """Random batches, each a function of (seed, rank, purpose, step), so a resumed fit sees the same ones."""

    def __init__(self, data: Transitions, plan: Sequence[Stretch], seed: int, rank: int, done: int) -> None:
        self.data, self.plan, self.seed, self.rank, self.done = data, plan, seed, rank, done

    def __len__(self) -> int:
        return self.done + sum(len(stretch.steps) for stretch in self.plan)  # Lightning resumes its count

    def __iter__(self) -> Iterator[Batch]:
        usable = self.data.usable
        generator = torch.Generator(usable.device)
        for steps, batch_size, purpose in self.plan:
            for step in steps:
                generator.manual_seed(mix(self.seed, self.rank, purpose, step))
                picks = torch.randint(len(usable), (batch_size,), generator=generator, device=usable.device)
                yield self.data[usable.index_select(0, picks)]
