"""Joins a batch's statistics across the ranks of a distributed fit, with gradient.

A term that is not a mean over rows, such as the IPM, would otherwise change with the batch of each rank.
"""

import torch
from torch import Tensor, distributed
from torch.distributed.nn.functional import all_reduce


def _count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def mean_over_ranks(local: Tensor) -> Tensor:
    return local if _count() == 1 else all_reduce(local) / _count()


def joined_over_ranks(local: Tensor, dim: int) -> Tensor:
    """Every rank's rows along `dim`. All ranks must have as many."""
    if _count() == 1:
        return local
    own = local if local.is_floating_point() else local.long()
    parts = [own if rank == distributed.get_rank() else torch.zeros_like(own) for rank in range(_count())]
    return all_reduce(torch.cat(parts, dim)).to(local.dtype)
