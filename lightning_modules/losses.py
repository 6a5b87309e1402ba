"""Objectives as functions of tensors. Leading dimensions are members of a stack, and are kept."""

import torch
from torch import Tensor


def check_shapes(*tensors: Tensor) -> None:
    """Broadcasting (batch, 1) against (batch,) would give a plausible wrong loss."""
    if len({tensor.shape[-1:] for tensor in tensors}) != 1:
        raise ValueError(f"Last dimensions differ: {[tuple(tensor.shape) for tensor in tensors]}")


def bellman_target(rewards: Tensor, next_values: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    """r + γ·m·V(s′), with m = 0 only where the episode terminated."""
    check_shapes(rewards, next_values, terminated)
    return rewards + gamma * next_values.masked_fill(terminated, 0.0)


def beta_nll(mean: Tensor, log_variance: Tensor, target: Tensor, beta: float = 0.5) -> Tensor:
    """Gaussian negative log-likelihood, entry by entry, without the ½ and the constant, weighted by σ^(2β).

    The weight takes no gradient. It keeps the fit from neglecting the entries that it finds hard.
    """
    check_shapes(mean, log_variance, target)
    nll = (mean - target).square() * torch.exp(-log_variance) + log_variance
    return nll * torch.exp(beta * log_variance.detach())


def flow_imbalance(logged: Tensor, following: Tensor, starting: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    """mean φ(s,a) − γ·mean m·φ(s′,a′) − (1−γ)·mean φ(s₀,a₀), from features of shape (..., batch, width).

    Its squared norm is RepB-SDE's IPM² under the dot-product kernel.
    """
    check_shapes(logged, following, starting)
    following = following.masked_fill(terminated[:, None], 0.0)
    return logged.mean(dim=-2) - gamma * following.mean(dim=-2) - (1 - gamma) * starting.mean(dim=-2)


def dice_lagrangian(ratios: Tensor, residuals: Tensor, start_values: Tensor, gamma: float) -> Tensor:
    """(1−γ)·mean ν(s₀,a₀) + mean[ζ·residual − ζ²/2]: ν descends it and ζ ascends it."""
    check_shapes(ratios, residuals)
    return (1 - gamma) * start_values.mean(dim=-1) + (ratios * residuals - ratios.square() / 2).mean(dim=-1)


def ascending(x: Tensor) -> Tensor:
    """x with its gradient negated, so that one backward pass serves both players of a saddle point."""
    return 2 * x.detach() - x
