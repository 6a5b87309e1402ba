"""The network that turns one frame into a short vector."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from datamodules.spec import Spec
from lightning_modules.nn.encoders import pixel_gain
from lightning_modules.nn.networks import StackedLinear

FIRST_PATCH = 4  # pixels a side
WIDTHS = (32, 48, 56)  # of the layers. Any further ones keep the last
LARGEST_MAP = 3  # layers halve the maps until no side is longer


def frame_shape(spec: Spec) -> tuple[int, int, int]:
    """Return (channels, height, width) of one frame of the log's stacked images."""
    *channels, height, width = spec.observation_shape
    return math.prod(channels) // spec.stacked_frames, height, width


class FrameEncoder(nn.Module):
    """Convolutions whose patches do not overlap. Each is one matrix product, which SOAP can precondition."""

    def __init__(self, spec: Spec, size: int) -> None:
        super().__init__()
        channels, *sides = shape = frame_shape(spec)
        self.gain, self.patch = pixel_gain(spec), min(FIRST_PATCH, max(1, min(sides) // 8))
        # Subtracting the mean frame sets a small moving object off from its background.
        mean = spec.observations.mean.view(-1, *shape).mean(dim=0, keepdim=True)
        self.centre = nn.Buffer(_patches(mean.movedim(1, -1), self.patch), persistent=False)
        self.layers, patch = nn.ModuleList(), self.patch
        while not self.layers or max(sides) > LARGEST_MAP:
            width = WIDTHS[min(len(self.layers), len(WIDTHS) - 1)]
            self.layers.append(StackedLinear(1, channels * patch**2, width, gain=2.0))
            channels, sides, patch = width, [math.ceil(side / patch) for side in sides], 2
        self.last = StackedLinear(1, channels * math.prod(sides), size)

    def forward(self, frames: Tensor) -> Tensor:
        """From uint8 (batch, channels, height, width) to (batch, size)."""
        maps = _patches(frames.movedim(1, -1), self.patch).float().sub_(self.centre).mul_(self.gain)
        for index, layer in enumerate(self.layers):
            weight, bias = layer.parameters()
            maps = linear(_patches(maps, 2) if index else maps, weight[0].T, bias[0, 0]).relu_()
        return self.last(maps.flatten(1))[0]


def _patches(maps: Tensor, side: int) -> Tensor:
    """Cut (batch, height, width, channels) into square patches, each flattened. Edges are padded with 0."""
    count, height, width, _ = maps.shape
    if height % side or width % side:
        maps = pad(maps, (0, 0, 0, -width % side, 0, -height % side))
    rows, columns = math.ceil(height / side), math.ceil(width / side)
    return torch.reshape(maps, (count, rows, side, columns, -1)).transpose(2, 3).flatten(3)
