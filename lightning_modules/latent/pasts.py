"""What a latent state is made from: an observation's last few frames, actions and rewards."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from datamodules.batches.transitions import Pool, Transitions
from datamodules.images.frames import Frames
from datamodules.images.on_device import Images
from datamodules.spec import Spec
from lightning_modules.latent.frames import frame_shape
from lightning_modules.nn.features import Scale

STEPS = 3  # that a state looks back over


def frames_in_past(spec: Spec) -> int:
    return max(STEPS + 1, spec.stacked_frames)


def step_size(spec: Spec) -> int:
    """Return how many numbers describe a step: its action's, and then its reward."""
    return (spec.action_count or len(spec.actions.mean)) + 1


class Pasts(NamedTuple):
    """Each field but `frames` has a row for each observation."""

    frames: Pool  # each once
    numbers: Tensor  # of the observation's frames, oldest first
    steps: Tensor  # the step that led to it, standardised. It is a filler where none did
    firsts: Tensor  # the earliest row from which steps lead to it

    @classmethod
    def of_log(cls, data: Transitions, spec: Spec) -> "Pasts":
        pool, device = data.observations, data.rows.device
        if spec.stacked_frames > 1 and isinstance(pool, Images):
            frames: Pool = Images(Frames.of(pool.frames.pixels), device)
            numbers = torch.from_numpy(np.array(pool.frames.numbers)).to(device)
        else:
            frames, numbers, *_ = cls.of_starts(pool, spec)
        steps, arrivals = _fillers(len(pool), spec).to(device), data.rows[data.usable] + 1
        actions = data.actions[data.usable]
        count, scale = spec.action_count, Scale(spec.actions).to(device)
        steps[arrivals, :-1] = one_hot(actions, count).float() if count else scale(actions)
        steps[arrivals, -1:] = Scale(spec.rewards).to(device)(data.rewards[data.usable, None])
        firsts = torch.arange(len(pool), device=device).index_fill(0, arrivals, 0).cummax(dim=0).values
        return cls(frames, numbers, steps, firsts)

    @classmethod
    def of_starts(cls, images: Pool, spec: Spec) -> "Pasts":
        """Take each observation for the first of an episode."""
        rows, stack = torch.arange(len(images), device=images.device), spec.stacked_frames
        frames = images.reshape(-1, *frame_shape(spec)) if isinstance(images, Tensor) else images
        numbers = rows[:, None] * stack + torch.arange(stack, device=rows.device)
        return cls(frames, numbers, _fillers(len(rows), spec).to(rows.device), rows)

    def at(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the numbers of the last frames, and the last steps, each oldest first, on a new axis."""
        back = torch.arange(-STEPS, 1, device=rows.device)
        past = (rows[..., None] + back).maximum(self.firsts[rows, None])
        # An earlier observation adds the frame that has since left the stack.
        older = self.numbers[past[..., self.numbers.shape[1] - 1 : -1], 0]
        return torch.cat([older, self.numbers[rows]], dim=-1), self.steps[past[..., 1:]]


def _fillers(count: int, spec: Spec) -> Tensor:
    """Return steps with the mean action, and the logged reward that is nearest to 0."""
    steps, scale = torch.zeros(count, step_size(spec)), Scale(spec.rewards)
    steps[:, -1] = scale(scale.clip(torch.zeros(1)))
    return steps
