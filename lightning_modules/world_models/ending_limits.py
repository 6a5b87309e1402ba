"""Finds the limits on single columns at which episodes end, as when a walker gets too low."""

import math

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

MIN_ENDINGS = 10
MAX_LIMITS = 8
LOST_BEYOND = 2.0  # standard deviations past the range of the observations that went on
MAX_WANDERING = 0.3  # the correlation of the step's number with a column's distance from its early mean


def ending_limits(going_on: Tensor, ended: Tensor, times: Tensor) -> tuple[Tensor, Tensor] | None:
    """Return each column's lowest and highest value at which an episode goes on, if such limits end them.

    A few limits must part all the observations that `ended` an episode from all those `going_on`, which came
    at these `times`. They are sharp where a classifier blurs, and hold whatever the other columns are.
    The log does not show the limits that its policy never met. So any other column ends an episode far beyond
    its logged range, unless it wanders off with time, as a distance or a clock does.
    """
    if len(ended) < MIN_ENDINGS or not len(going_on):
        return None
    distances = (going_on - going_on[times == times.min()].mean(dim=0)).abs()
    trends = cosine_similarity(
        distances - distances.mean(dim=0), times[:, None] - times.float().mean(), dim=0
    )
    wanders, stds = trends > MAX_WANDERING, going_on.std(dim=0, correction=0)
    margins = (LOST_BEYOND * stds).masked_fill(wanders | (stds == 0), math.inf)

    highest = torch.cat([-going_on.amin(dim=0), going_on.amax(dim=0)])  # negated, a low limit is a high one
    limits, ended = highest + margins.repeat(2), torch.cat([-ended, ended], dim=1)
    left = ended
    for _ in range(MAX_LIMITS):
        column = (left > highest).sum(dim=0).argmax()
        beyond = ended[:, column][ended[:, column] > highest[column]]
        if len(beyond):
            limits[column] = (highest[column] + beyond.min()) / 2
        if not len(left := left[left[:, column] <= highest[column]]):
            low, high = limits.chunk(2)
            return -low, high
    return None
