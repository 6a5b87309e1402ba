"""The log-density of continuous actions under any torch distribution."""

import math

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, TransformedDistribution


def log_density(distribution: Distribution, actions: Tensor) -> Tensor:
    """Return one log-density for each row of `actions`, which is −∞ where the action cannot occur."""
    possible, batch = distribution.sample(), len(actions)
    given = actions.to(possible).reshape(possible.shape)
    inside = _in_support(distribution, given).reshape(batch, -1).all(dim=1)
    given = torch.where(inside.reshape(batch, *[1] * (given.ndim - 1)), given, possible)
    log_prob = distribution.log_prob(given).reshape(batch, -1).sum(dim=1).float()
    return log_prob.masked_fill(~inside | log_prob.isnan(), -math.inf)


def _in_support(distribution: Distribution, actions: Tensor) -> Tensor:
    """Flag the actions that can occur. A transformed distribution's `support` misses inner squashing."""
    if isinstance(distribution, Independent):
        return _in_support(distribution.base_dist, actions)
    if isinstance(distribution, TransformedDistribution):
        for transform in reversed(distribution.transforms):
            actions = transform.inv(actions)
        finite = actions.isfinite().reshape(len(actions), -1).all(dim=1)
        return finite & _in_support(distribution.base_dist, actions).reshape(len(actions), -1).all(dim=1)
    try:
        support = distribution.support
    except NotImplementedError:
        support = None
    return actions.isfinite() if support is None else support.check(actions)
