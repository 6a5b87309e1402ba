"""Finds the limits on single columns at which episodes end, as when a walker gets too low."""

import math

import torch
from torch import Tensor

MIN_ENDINGS = 10
MIN_CROSSINGS = 2  # of a limit that no other explains: one might be chance
MAX_UNEXPLAINED = 0.02  # of the endings
MAX_LIMITS = 8
LOST_BEYOND = 2.0  # standard deviations past the range of the observations that went on


def ending_limits(going_on: Tensor, ended: Tensor) -> tuple[Tensor, Tensor] | None:
    """Return each column's lowest and highest value at which an episode goes on, if such limits end them.

    A few limits must part nearly all the observations that `ended` an episode from all those `going_on`.
    They are sharp where a classifier blurs, and hold whatever the other columns are. The log does not show
    the limits that its policy never met, so any other column ends an episode far beyond its logged range.
    """
    if len(ended) < MIN_ENDINGS or not len(going_on):
        return None
    going_on, ended = (torch.cat([-each, each], dim=1) for each in (going_on, ended))  # all are upper limits
    highest, stds = going_on.amax(dim=0), going_on.std(dim=0, correction=0)
    limits, left = highest + LOST_BEYOND * stds.where(stds > 0, math.inf), ended
    for _ in range(MAX_LIMITS):
        crossings, column = (left > highest).sum(dim=0).max(dim=0)
        if crossings < MIN_CROSSINGS:
            break
        nearest = ended[:, column].where(ended[:, column] > highest[column], math.inf).min()
        limits[column] = (highest[column] + nearest) / 2
        left = left[left[:, column] <= highest[column]]
    low, high = limits.chunk(2)
    return None if len(left) > MAX_UNEXPLAINED * len(ended) else (-low, high)
