"""Keeps a state's small constant tensors on each device, since every copy to a GPU waits for it."""

from functools import lru_cache

import torch
from torch import Tensor


@lru_cache
def constant_on(constant: Tensor, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # training may use it later
        return constant.to(device)
