"""A log's steps as tensors on one device, and seeded batches of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.batches.seeding import mix
from datamodules.images.frames import Frames, Observations, block_rows
from datamodules.images.on_device import Images
from datamodules.log import Log

CHUNK = 8192
IMAGE_CHUNK = 256

Pool = Tensor | Images


def chunk_size(pool: Pool) -> int:
    """How many of these observations to work on at a time."""
    is_image = pool.dtype == torch.uint8 and len(pool.shape) > 2
    return min(IMAGE_CHUNK, block_rows(pool.shape)) if is_image else CHUNK


def _placed(observations: Observations, device: torch.device) -> Pool:
    if isinstance(observations, Frames):
        return Images(observations, device)
    return torch.as_tensor(observations, device=device)


def _at(pool: Pool, rows: Tensor) -> Tensor:
    return pool.index_select(0, rows) if isinstance(pool, Tensor) else pool[rows]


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
    """Networks see `observations`, and policies `policy_observations`: the same, or a second stream."""

    def __init__(self, log: Log, device: torch.device) -> None:
        self.observations = _placed(log.observations, device)
        second = log.policy_observations
        self.has_policy_stream = second is not None
        self.policy_observations = self.observations if second is None else _placed(second, device)
        self.rows = torch.as_tensor(log.rows, device=device)
        self.times = torch.as_tensor(log.times, device=device)
        self.actions = torch.as_tensor(log.actions, device=device)
        self.rewards = torch.as_tensor(log.rewards, dtype=torch.float32, device=device)
        self.terminated = torch.as_tensor(log.step_terminated, device=device)
        self.has_next = torch.as_tensor(log.step_has_next, device=device)
        self.start_rows = torch.as_tensor(log.rows[log.first_steps], device=device)

    @cached_property
    def usable(self) -> Tensor:
        """The steps whose outcome is known: all but those truncated with no next observation."""
        return (self.has_next | self.terminated).nonzero()[:, 0]

    @cached_property
    def endings(self) -> Tensor:
        return self.terminated.nonzero()[:, 0]

    @cached_property
    def starts(self) -> Tensor:
        """The first observation of each episode."""
        return self.observations[self.start_rows]

    @property
    def policy_starts(self) -> Tensor:
        return self.policy_observations[self.start_rows]

    @property
    def policy_sample(self) -> Tensor:
        """One chunk of what policies see, spread evenly over the log."""
        pool = self.policy_observations
        return pool[:: math.ceil(len(pool) / chunk_size(pool))]

    def for_policies(self, steps: Tensor, following: bool = False) -> Tensor:
        """What policies see at `steps`, or right after them."""
        return _at(self.policy_observations, self.rows[steps] + int(following))

    def __getitem__(self, steps: Tensor) -> Batch:
        rows = self.rows.index_select(0, steps)
        return Batch(
            steps,
            _at(self.observations, rows),
            self.actions.index_select(0, steps),
            self.rewards.index_select(0, steps),
            _at(self.observations, rows + 1),
            self.terminated.index_select(0, steps),
            self.has_next.index_select(0, steps),
        )

    def chunks(self, every_step: bool = False) -> Iterator[Batch]:
        """The usable steps, or all of them, once and in order."""
        size = min(chunk_size(self.observations), chunk_size(self.policy_observations))
        wanted = torch.arange(len(self.rows), device=self.rows.device) if every_step else self.usable
        return (self[steps] for steps in wanted.split(size))


class Phase(NamedTuple):
    """Training steps that share a batch size."""

    steps: range
    batch_size: int
    purpose: str  # mixed into the seed
    data: Callable[[], Transitions]  # asked when the phase begins, as it may be made by those before


class Batches:
    """Random batches, each a function of (seed, rank, purpose, step), so a resumed fit sees the same ones."""

    def __init__(self, plan: Sequence[Phase], seed: int, rank: int, done: int) -> None:
        self.plan, self.seed, self.rank, self.done = plan, seed, rank, done

    def __len__(self) -> int:
        return self.done + sum(len(phase.steps) for phase in self.plan)  # Lightning resumes its count

    def __iter__(self) -> Iterator[Batch]:
        for steps, batch_size, purpose, find_data in filter(lambda phase: phase.steps, self.plan):
            usable = (data := find_data()).usable
            generator = torch.Generator(usable.device)
            for step in steps:
                generator.manual_seed(mix(self.seed, self.rank, purpose, step))
                picks = torch.randint(len(usable), (batch_size,), generator=generator, device=usable.device)
                yield data[usable.index_select(0, picks)]
