"""The pieces of a log that are resampled or held out as a whole, since steps near each other are alike."""

import math

import numpy as np
import torch
from torch import Tensor

from datamodules.log import Log

MIN_BLOCKS, MAX_BLOCKS = 20, 512
MIN_STEPS_TO_HOLD_OUT = 200  # transitions


def blocks_of(log: Log) -> Tensor:
    """Each step's block, from 0: its episode, a part of a very long one, or a run of short ones."""
    longest = math.ceil(log.steps / MIN_BLOCKS)
    pieces = (log.times % longest == 0).cumsum() - 1
    count = int(pieces[-1]) + 1
    return torch.from_numpy(pieces * min(count, MAX_BLOCKS) // count)


def folds_of(log: Log, count: int, seed: int) -> Tensor:
    """Each step's fold. Neighbouring blocks go to different folds, so each fold spans the whole log."""
    blocks = blocks_of(log)
    return torch.from_numpy(dealt(int(blocks[-1]) + 1, count, seed))[blocks]


def dealt(items: int, folds: int, seed: int) -> np.ndarray:
    """Return each item's fold. Each run of `folds` neighbours gets every fold once, in a random order."""
    rounds = np.tile(np.arange(folds), (math.ceil(items / folds), 1))
    return np.random.default_rng(seed).permuted(rounds, axis=1).ravel()[:items]
