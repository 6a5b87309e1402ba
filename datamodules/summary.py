"""What `inspect` says about a log."""

import math
from typing import Any

import numpy as np

from datamodules.checks import log_warnings
from datamodules.log import Log
from datamodules.spaces import ActionSpace, Discrete


def summarise(log: Log) -> dict[str, Any]:
    """A document of strict JSON types. Returns are undiscounted, as far as each episode was logged."""
    terminated = int(log.terminated.sum())
    return {
        "format": log.format,
        "episodes": log.episodes,
        "steps": log.steps,
        "terminated": terminated,
        "truncated": log.episodes - terminated,
        "final_observations": int(log.complete.sum()),
        "episode_lengths": _statistics(log.lengths),
        "reward_sum": float(log.rewards.sum(dtype=np.float64)),
        "returns": _statistics(log.returns(1.0)),
        "observation_shape": list(log.observation_shape),
        "observation_type": log.observations.dtype.name,
        "action_space": _describe(log.action_space),
        "has_probabilities": log.log_probs is not None,
        "warnings": log_warnings(log),
        "fingerprint": log.fingerprint,
    }


def _statistics(values: np.ndarray) -> dict[str, float]:
    return {name: getattr(values, name)().item() for name in ("mean", "std", "min", "max")}


def _describe(space: ActionSpace) -> dict[str, Any]:
    if isinstance(space, Discrete):
        return {"type": "discrete", "count": int(space.count)}
    low, high = ([float(x) if math.isfinite(x) else None for x in bounds] for bounds in (space.low, space.high))
    return {"type": "continuous", "size": space.size, "low": low, "high": high}
