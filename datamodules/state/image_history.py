"""A history for images: earlier frames, and one more frame that shows the last actions and rewards.

A state is then an image too, so every estimator that takes images reads it with no change.
"""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import InputError
from datamodules.images.frames import Frames, stacked_frames
from datamodules.log import Log
from datamodules.spaces import Discrete
from datamodules.state.replay import replay

GREY, CONTRAST = 128, 24  # a number's shade at its mean, and for each standard deviation above it


class LastSteps(NamedTuple):
    """The steps that led to some observations. Each field is (observations, steps, …), oldest first."""

    images: np.ndarray  # that each action was taken at
    actions: np.ndarray
    rewards: np.ndarray


@dataclass(frozen=True, eq=False)
class PaintedPixels:
    """A log's frames, and after them a frame of flat tiles for each row of `shades`."""

    logged: Frames  # a row for each frame
    shades: np.ndarray  # uint8 (rows, tiles)
    tiles: np.ndarray  # (channels, height, width): each pixel's tile

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.logged) + len(self.shades), *self.tiles.shape)

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(self.logged.digest + self.shades.tobytes()).digest()

    def take(self, numbers: np.ndarray, axis: int) -> np.ndarray:
        frames = np.empty((*numbers.shape, *self.tiles.shape), np.uint8)
        is_logged = numbers < len(self.logged)
        frames[is_logged] = self.logged[numbers[is_logged]]
        frames[~is_logged] = self.shades[numbers[~is_logged] - len(self.logged)].take(self.tiles, axis=1)
        return frames


class ImageHistory:
    """Adds the last `depth` steps to each image.

    Attributes:
        log: The log of such states. Its policies still see what they saw.
    """

    def __init__(self, log: Log, depth: int) -> None:
        images, self.image_shape = log.observations, log.observation_shape
        if not isinstance(images, Frames):
            images = Frames.of(images.reshape(len(images), -1, *images.shape[-2:]))
        stack = stacked_frames(images, log.rows[log.step_has_next])
        steps = _last_steps(log, depth)  # −1 stands for a step before the episode's start, which is grey
        earlier = [np.arange(len(images))]
        for step in steps.T[: max(depth + 1 - stack, 0)]:
            earlier.append(np.where(step >= 0, log.rows[step], earlier[-1]))
        oldest = images.numbers[:, : images.numbers.shape[1] // stack]  # what leaves a stack at the next step
        older = [oldest[rows] for rows in earlier[:0:-1]]

        self.space, logged = log.action_space, Frames.of(images.pixels)
        described = self._described(log.actions, log.rewards)
        self.mean, self.std = described.mean(axis=0), described.std(axis=0).clip(min=1e-9)
        shades = self._shades(np.vstack([described, self.mean]))[steps].reshape(len(steps), -1)
        self.tiles = _tiles(shades.shape[1], logged.shape[1:])
        pixels = PaintedPixels(logged, shades, self.tiles)
        self.painted_channels = logged.shape[1]
        self.frame_channels, self.repeats = oldest.shape[1] * self.painted_channels, len(older)
        numbers = np.column_stack([*older, images.numbers, len(logged) + np.arange(len(images))])
        seen = log.as_policies_see().observations
        self.log = replace(log, observations=Frames(pixels, numbers), policy_observations=seen)

    def first(self, images: Tensor) -> Tensor:
        """Return the states where episodes start with these images."""
        images = images.reshape(len(images), -1, *images.shape[-2:])
        painted = torch.full_like(images[:, : self.painted_channels], GREY)
        return torch.cat([*[images[:, : self.frame_channels]] * self.repeats, images, painted], dim=1)

    def after(self, steps: LastSteps, images: np.ndarray) -> np.ndarray:
        """Return the states where these steps, `depth` of them, have led to these images."""
        count, sides = len(images), self.tiles.shape[1:]
        earlier = steps.images.reshape(*steps.rewards.shape, -1, *sides)
        older = earlier[:, earlier.shape[1] - self.repeats :, : self.frame_channels].swapaxes(0, 1)
        shades = self._shades(self._described(steps.actions, steps.rewards))[:, ::-1].reshape(count, -1)
        return np.hstack([*older, images.reshape(count, -1, *sides), shades.take(self.tiles, axis=1)])

    def observe(self, states: Tensor) -> Tensor:
        """Return the images that these states were made from."""
        images = states[:, self.frame_channels * self.repeats : -self.painted_channels]
        return images.reshape(len(states), *self.image_shape)

    def _described(self, actions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Return each step's action and then its reward, as numbers on a last axis."""
        if isinstance(self.space, Discrete):
            actions = actions[..., None] == np.arange(self.space.count)
        return np.concatenate([actions.reshape(*rewards.shape, -1), rewards[..., None]], axis=-1)

    def _shades(self, described: np.ndarray) -> np.ndarray:
        return (GREY + CONTRAST * ((described - self.mean) / self.std)).round().clip(0, 255).astype(np.uint8)


def _last_steps(log: Log, depth: int) -> np.ndarray:
    """Return (observations, depth): the steps that led to each, newest first."""

    def advance(earlier: Tensor, steps: Tensor, _: Tensor) -> Tensor:
        return torch.cat([steps[:, None], earlier[:, :-1]], dim=1)

    return replay(log, lambda rows: torch.full((len(rows), depth), -1), advance).numpy()


def _tiles(count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Cut a frame into a grid of at least `count` tiles. Any spare ones repeat the first."""
    channels, height, width = shape
    side = math.ceil(math.sqrt(count / channels))
    if side > min(height, width):
        raise InputError(
            f"Frames of {height}×{width} pixels have no room for a history of {count} numbers. "
            "Set state=observation."
        )
    channel, row, column = np.indices(shape)
    return ((channel * side + row * side // height) * side + column * side // width) % count
