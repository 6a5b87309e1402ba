"""Statistics over seeds within tasks, and their intervals.

`strata` holds one vector for each task and dataset, with a value for each seed. Every stratum weighs the
same, however many seeds it has. Values may be infinite.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

Statistic = Callable[[Sequence[np.ndarray]], np.ndarray]  # reduces the last axis
_RESAMPLES = 2000


def mean(strata: Sequence[np.ndarray]) -> np.ndarray:
    return np.mean([seeds.mean(axis=-1) for seeds in strata], axis=0)


def interquartile_mean(strata: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mean of the middle half of the weight. A value that straddles a quartile counts in part."""
    values = np.concatenate(strata, axis=-1)
    counts = np.array([seeds.shape[-1] for seeds in strata])
    order = np.argsort(values, axis=-1)
    weights = np.repeat(1 / counts / len(strata), counts)[order]
    inside = np.diff(np.clip(np.cumsum(weights, axis=-1), 0.25, 0.75), axis=-1, prepend=0.25)
    # Rounding must not lend a sliver of weight to an infinite value beyond the quartile.
    middle = np.where(inside > 1e-9, np.take_along_axis(values, order, axis=-1), 0)
    return 2 * np.sum(middle * inside, axis=-1)


def interval(statistic: Statistic, strata: Sequence[np.ndarray]) -> tuple[float, float] | None:
    """Return a 95% percentile interval from resampling each stratum's seeds. None if each has only one."""
    if all(len(seeds) == 1 for seeds in strata):
        return None
    picks = _picks(*map(len, strata))
    draws = statistic([seeds[own] for seeds, own in zip(strata, picks, strict=True)])
    low, high = np.quantile(draws, [0.025, 0.975], method="inverted_cdf")
    return float(low), float(high)


@lru_cache(maxsize=16)
def _picks(*sizes: int) -> list[np.ndarray]:
    """Return each stratum's resampled places. Means over seeds are quicker in column-major order."""
    generator = np.random.default_rng(0)
    return [np.asfortranarray(generator.choice(size, (_RESAMPLES, size))) for size in sizes]
