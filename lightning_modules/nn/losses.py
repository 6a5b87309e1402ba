"""Objectives as functions of tensors. Leading dimensions are members of a stack, and are kept."""

from collections.abc import Callable

import torch
from torch import Tensor

MAX_WEIGHED = 10.0  # a higher log-variance gets no more weight, or an outlier's would overflow


def check_shapes(*tensors: Tensor) -> None:
    """Refuse unequal last dimensions: broadcasting (batch, 1) against (batch,) gives a wrong loss."""
    if len({tensor.shape[-1:] for tensor in tensors}) != 1:
        raise ValueError(f"Last dimensions differ: {[tuple(tensor.shape) for tensor in tensors]}")


def bellman_target(rewards: Tensor, next_values: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    """Return r + γ·m·V(s′), with m = 0 only where the episode terminated."""
    check_shapes(rewards, next_values, terminated)
    return rewards + gamma * next_values.masked_fill(terminated, 0.0)


def beta_nll(
    mean: Tensor, log_variance: Tensor, target: Tensor, beta: float = 0.5, freedom: float | None = None
) -> Tensor:
    """Return twice the negative log-likelihood, entry by entry, without its constant, weighted by σ^(2β).

    The weight takes no gradient. It keeps the fit from neglecting the entries that it finds hard.
    The likelihood is Gaussian, or Student's with the given degrees of `freedom`.
    """
    check_shapes(mean, log_variance, target)
    misfit = (mean - target).square() * torch.exp(-log_variance)
    if freedom:
        misfit = (freedom + 1) * torch.log1p(misfit / freedom)
    return (misfit + log_variance) * torch.exp(beta * log_variance.detach().clamp(max=MAX_WEIGHED))


def flow_imbalance(
    logged: Tensor, following: Tensor, starting: Tensor, terminated: Tensor, gamma: float
) -> Tensor:
    """Return mean φ(s,a) − γ·mean m·φ(s′,a′) − (1−γ)·mean φ(s₀,a₀), from features (..., batch, width).

    Its squared norm is RepB-SDE's IPM² under the dot-product kernel.
    """
    check_shapes(logged, following, starting)
    following = following.masked_fill(terminated[:, None], 0.0)
    return logged.mean(dim=-2) - gamma * following.mean(dim=-2) - (1 - gamma) * starting.mean(dim=-2)


def dice_lagrangian(ratios: Tensor, residuals: Tensor, start_values: Tensor, gamma: float) -> Tensor:
    """Return (1−γ)·mean ν(s₀,a₀) + mean[ζ·residual − ζ²/2]: ν descends it and ζ ascends it."""
    check_shapes(ratios, residuals)
    return (1 - gamma) * start_values.mean(dim=-1) + (ratios * residuals - ratios.square() / 2).mean(dim=-1)


def ascending(x: Tensor) -> Tensor:
    """Return x with its gradient negated, so that one backward pass serves both players of a saddle point."""
    return 2 * x.detach() - x


def kernel_ipm_squared(
    logged: Tensor,
    following: Tensor,
    starting: Tensor,
    terminated: Tensor,
    gamma: float,
    kernel: Callable[[Tensor], Tensor],
) -> Tensor:
    """Return RepB-SDE's IPM² under any kernel: its six terms as cᵀKc over the three sets of features."""
    check_shapes(logged, following, starting)
    batch, starts = logged.shape[-2], starting.shape[-2]
    signed = [logged.new_full((batch,), 1 / batch), -gamma / batch * ~terminated]
    weights = torch.cat([*signed, logged.new_full((starts,), (gamma - 1) / starts)])
    return (kernel(torch.cat([logged, following, starting], dim=-2)) @ weights @ weights).clamp(min=0)


def rbf_kernel(points: Tensor) -> Tensor:
    """Return exp(−‖x − y‖²/2σ²) with σ² a quarter of the width, which suits features in [−1, 1]."""
    norms = points.square().sum(dim=-1, keepdim=True)
    return torch.exp((points @ points.mT - (norms + norms.mT) / 2) * (4 / points.shape[-1]))


def group_imbalance(features: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return ‖mean of the first group's features − mean of the second's‖², or 0 if either is empty."""
    check_shapes(first, second, features.mT)
    sizes = [group.sum(dim=-1, keepdim=True) for group in (first, second)]
    weights = (first / sizes[0].clamp(min=1) - second / sizes[1].clamp(min=1)) * (sizes[0] * sizes[1] > 0)
    return (weights[..., None] * features).sum(dim=-2).square().sum(dim=-1)
