"""The terms of the model-based methods, as functions of tensors whose first dimension is the members."""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def softly_bounded(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return low + softplus(high - softplus(high - values) - low)


def disagreement(means: Tensor) -> Tensor:
    """RepB-SDE's uncertainty: the norm of the population standard deviation over members. (batch,)"""
    return (means - means.mean(dim=0)).square().mean(dim=0).sum(dim=-1).sqrt()  # torch.std is far slower


def largest_deviation(log_variances: Tensor) -> Tensor:
    """MOPO's uncertainty: the largest norm of a member's predicted standard deviations. (batch,)"""
    return torch.exp(log_variances).sum(dim=-1).amax(dim=0).sqrt()
