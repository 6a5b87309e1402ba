"""A ridge penalty for the policies on which LSPE diverges."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from lightning_modules.representation.lspe import Solution, Statistics

RIDGES = [1e-4 * 2**power for power in range(17)]  # to try, as shares of each feature's variance
SLACK = 0.1  # of the way from γ to 1, by which the spectral radius may still pass γ


def stabilised(solve: Callable[..., Solution], means: Statistics, gamma: float, plain: Solution) -> Solution:
    """Where `plain` diverges, double a ridge until errors shrink by about γ, as the true operator's do.

    A constant feature has no variance and so no penalty: values are pulled to the log's own, and not to 0.
    The spectrum, the spectral radius and the effective share stay those of the features with no ridge.
    """
    variances = means.covariance.diagonal(dim1=1, dim2=2) - means.totals[..., 0].square()

    def with_ridge(ridges: Tensor, iterations: int) -> Solution:
        penalties = ridges.to(variances)[:, None] * variances.clamp(min=0)
        return solve(
            means._replace(covariance=means.covariance + penalties.diag_embed()), iterations=iterations
        )

    ridges, diverges = torch.zeros_like(plain.spectral_radius), plain.spectral_radius >= 1
    for ridge in RIDGES:
        if not diverges.any():
            break
        radius = with_ridge(torch.full_like(ridges, ridge), iterations=1).spectral_radius
        is_enough = diverges & (radius <= gamma + SLACK * (1 - gamma))
        ridges[is_enough], diverges = ridge, diverges & ~is_enough
    if not ridges.any():
        return plain
    solution = with_ridge(ridges, iterations=plain.values.shape[1])
    return replace(plain, values=solution.values, weights=solution.weights, ridges=ridges)
