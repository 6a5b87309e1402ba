"""Networks from uint8 images, of any size and any number of channels, to short vectors."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from datamodules.batches.transitions import chunk_size
from datamodules.errors import InputError
from datamodules.spec import Spec
from lightning_modules.nn.networks import tanh

CHANNELS = 32
PATCH = 4  # pixels a side, so that a patch's row is one 32-bit word
SMALLEST_FOR_DRQV2 = 15
LARGEST_MAP = 6  # the strided encoder halves its maps until no side is longer


@dataclass(frozen=True)
class ImageSettings:
    """An estimator's setting `images`. It changes nothing on a log of vectors.

    Args:
        encoder: "strided" is quick on a CPU. "drqv2" is the encoder of Yarats et al., 2022.
        size: Of the vector that an image becomes.
        shift: Training moves each image by up to this many pixels. By default BCRL, CURL and SPR do.
        learning_rate: Adam's peak rate for the encoder.
        batch_size: On images it takes the place of the estimator's own.
    """

    encoder: Literal["strided", "drqv2"] = "strided"
    size: int = 64
    shift: int | None = None
    learning_rate: float = 1e-3
    batch_size: int | None = None


def has_images(spec: Spec) -> bool:
    return len(spec.observation_shape) > 1 and len(spec.categorical) == 0


def as_planes(images: Tensor) -> Tensor:
    """Return (batch, channels, height, width), from images with no axis of channels or with several."""
    return images.reshape(len(images), -1, *images.shape[-2:])


def pixel_gain(spec: Spec) -> float:
    """Return the factor that gives the log's pixels, less their means, a variance of about 1."""
    pixels = spec.observations
    return 1 / math.sqrt(pixels.std.square().where(pixels.high > pixels.low, 0.0).mean().item() + 1)


class ImageEncoder(nn.Module):
    """Convolutions, a linear layer, LayerNorm and tanh. On CUDA the convolutions run in bfloat16."""

    def __init__(self, spec: Spec, settings: ImageSettings) -> None:
        super().__init__()
        mean = as_planes(spec.observations.mean.view(1, *spec.observation_shape))
        _, channels, height, width = mean.shape
        if settings.encoder == "drqv2":
            layers, centre, self.gain = _drqv2(channels, height, width), torch.full_like(mean, 127.5), 1 / 255
        else:  # Subtracting the log's mean image sets a small moving object off from its background.
            layers, centre, self.gain = _strided(channels, height, width), mean, pixel_gain(spec)
        self.centre = nn.Buffer(centre.contiguous(memory_format=torch.channels_last), persistent=False)
        self.is_tiled = layers[0].stride == (PATCH, PATCH) and layers[0].padding == (0, 0)
        self.convolutions = nn.Sequential()
        for convolution in layers:
            self.convolutions.extend([convolution, nn.ReLU(inplace=True)])
        self.trunk = nn.Linear(self.convolutions(mean).numel(), settings.size)
        self.norm = nn.LayerNorm(settings.size)
        weighted: list[nn.Conv2d | nn.Linear] = [*layers, self.trunk]
        for layer in weighted:
            nn.init.orthogonal_(layer.weight, 1.0 if layer is self.trunk else math.sqrt(2))
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        if settings.encoder == "strided":  # with no bias, LayerNorm would hide how bright a thing is
            nn.init.uniform_(self.trunk.bias, -1, 1)

    def forward(self, images: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return self._encoded(images)
        return torch.cat([self._encoded(chunk) for chunk in images.split(chunk_size(images))])

    def _encoded(self, images: Tensor) -> Tensor:
        is_quick = self.is_tiled and images.is_cpu and images.dtype == torch.uint8
        maps = (self._maps_by_product if is_quick else self._maps)(as_planes(images))
        return tanh(self.norm(self.trunk(maps.movedim(1, -1).flatten(1).float())))

    def _maps(self, planes: Tensor) -> Tensor:
        pixels = planes.contiguous(memory_format=torch.channels_last).float()
        inputs = pixels.sub_(self.centre).mul_(self.gain)
        with torch.autocast("cuda", torch.bfloat16, enabled=_has_bfloat16(planes)):
            return self.convolutions(inputs)

    def _maps_by_product(self, planes: Tensor) -> Tensor:
        """Return `_maps` faster on a CPU: as the patches tile the image, layer 1 is a matrix product."""
        first, *rest = self.convolutions
        centre = functional.pixel_unshuffle(self.centre, PATCH).movedim(1, -1).contiguous()
        inputs = _patches(planes).float().sub_(centre)
        weight = self.gain * first.get_parameter("weight").flatten(1)
        maps = functional.linear(inputs, weight, first.get_parameter("bias")).relu_().movedim(-1, 1)
        for layer in rest[1:]:
            maps = layer(maps)
        return maps


def _patches(planes: Tensor) -> Tensor:
    """Return (batch, rows, columns, a patch's bytes). It moves 32-bit words, which is far faster."""
    words = planes.contiguous().view(torch.int32).unflatten(2, (-1, PATCH))
    return words.permute(0, 2, 4, 1, 3).contiguous().view(torch.uint8).flatten(3)


def _has_bfloat16(images: Tensor) -> bool:
    return images.is_cuda and torch.cuda.get_device_capability(images.device) >= (8, 0)


def _strided(channels: int, height: int, width: int) -> list[nn.Conv2d]:
    """Return a layer on patches of up to 4 pixels a side, then layers of stride 2. No edge is cut off."""
    patch = min(PATCH, max(1, min(height, width) // 8))
    padding = (math.ceil(-height % patch / 2), math.ceil(-width % patch / 2))
    halvings = max(1, math.ceil(math.log2(max(height, width) / patch / LARGEST_MAP)))
    first = nn.Conv2d(channels, CHANNELS, patch, patch, padding)
    return [first, *(nn.Conv2d(CHANNELS, CHANNELS, 3, 2, 1) for _ in range(halvings))]


def _drqv2(channels: int, height: int, width: int) -> list[nn.Conv2d]:
    if min(height, width) < SMALLEST_FOR_DRQV2:
        raise InputError(
            f"The drqv2 encoder needs images of {SMALLEST_FOR_DRQV2} pixels a side or more, and the log's "
            f"are {height}×{width}. Set images.encoder to strided."
        )
    return [nn.Conv2d(channels, CHANNELS, 3, 2), *(nn.Conv2d(CHANNELS, CHANNELS, 3) for _ in range(3))]
