"""A log's images, as the training device gets them."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from datamodules.images.frames import Frames, block_rows

DEVICE_SHARE = 0.25  # of a GPU's free memory, which the frames may take: several workers share one


class Images:
    """Stands in for a tensor of all a log's images. A GPU keeps each frame once, if it has the room.

    Otherwise the frames stay in their file, and only the rows asked for come to the device.
    """

    dtype = torch.uint8

    def __init__(self, frames: Frames, device: torch.device) -> None:
        self.frames, self.device, self.shape = frames, device, torch.Size(frames.shape)
        self.kept: Tensor | None = None
        if has_room(device, math.prod(frames.pixels.shape)):
            self.kept, self.numbers = _uploaded(frames, device), torch.tensor(frames.numbers, device=device)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: Tensor | slice | int) -> Tensor:
        if self.kept is not None:
            numbers = self.numbers[rows]
            return self.kept[numbers].view(*numbers.shape[:-1], *self.shape[1:])
        images = self.frames[rows.cpu().numpy() if isinstance(rows, Tensor) else rows]
        return torch.from_numpy(images).to(self.device)

    def split(self, size: int) -> Iterator[Tensor]:
        return (self[first : first + size] for first in range(0, len(self), size))


def has_room(device: torch.device, size: int) -> bool:
    return device.type == "cuda" and size <= DEVICE_SHARE * torch.cuda.mem_get_info(device)[0]


def _uploaded(frames: Frames, device: torch.device) -> Tensor:
    """Copy the frames to the device a block at a time, so that the host never holds them all."""
    singly = Frames.of(frames.pixels)
    kept = torch.empty(singly.shape, dtype=torch.uint8, device=device)
    for part, block in zip(kept.split(block_rows(singly.shape)), singly.blocks(), strict=True):
        part.copy_(torch.from_numpy(block))
    return kept
