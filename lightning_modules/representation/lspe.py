"""Least-squares policy evaluation from sufficient statistics, in float64.

θ₀ = 0 and θₖ = Σ⁺(b + γ·C·θₖ₋₁), so θₖᵀφ stands for Q with k steps left.
Nedić and Bertsekas, "Least Squares Policy Evaluation Algorithms with Linear Function Approximation", 2003.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

NEWTON_STEPS = 30


class Statistics(NamedTuple):
    """Sums over transitions, with a leading axis of policies. It has length 1 where they share features."""

    covariance: Tensor  # Σ = φφᵀ, uncentred
    cross: Tensor  # C = φφ′ᵀ, with φ′ the policy's expected next features, and 0 after an ending
    rewards: Tensor  # b = φ·r, as a column

    @classmethod
    def of(cls, features: Tensor, next_features: Tensor, rewards: Tensor) -> "Statistics":
        """From features of shape (policies, batch, width)."""
        features = features.double()
        return cls(*(features.mT @ other.double() for other in (features, next_features, rewards[:, None])))


@dataclass(frozen=True)
class Solution:
    """What LSPE found, on the CPU in float64. Each field has a row for each policy."""

    values: Tensor  # (policies, iterations): from the start states, after iteration 1, 2, …
    spectrum: Tensor  # (policies, width): Σ's eigenvalues, largest first
    spectral_radius: Tensor  # (policies,) of γ·Σ⁺C: from 1 up the iteration diverges
    weights: Tensor  # (policies, width): the last θ


def solve(
    means: Statistics,
    starts: Tensor,
    gamma: float,
    iterations: int,
    cutoff: float,
    bound: float | None = None,
) -> Solution:
    """
    Args:
        means: The statistics, divided by the number of transitions.
        starts: (policies, width): the mean of φ(s₀,π).
        cutoff: Directions in which Σ is below this share of its largest eigenvalue are left out.
        bound: Each regression keeps ‖θ‖ within it.
    """
    policies = len(starts)
    covariance, cross, rewards = (each.cpu().expand(policies, -1, -1) for each in means)
    is_finite = (covariance + cross).isfinite().flatten(1).all(dim=1)
    covariance, cross = (each.where(is_finite[:, None, None], 0.0) for each in (covariance, cross))

    # In Σ's eigenvectors a regression is a division.
    spectrum, basis = torch.linalg.eigh(covariance)
    kept = (spectrum > cutoff * spectrum[:, -1:])[..., None]
    variances, basis = spectrum[..., None].where(kept, 1.0), basis * kept.mT
    moves, rewards, starts = (
        gamma * basis.mT @ cross @ basis,
        basis.mT @ rewards,
        starts.cpu()[:, None] @ basis,
    )

    weights, values = torch.zeros_like(rewards), rewards.new_empty(policies, iterations)
    for iteration in range(iterations):
        weights = _regression(torch.baddbmm(rewards, moves, weights), variances, bound)
        values[:, iteration] = (starts @ weights)[:, 0, 0]
    radius = torch.linalg.eigvals(moves / (variances * variances.mT).sqrt()).abs().amax(dim=1)
    return Solution(
        values.where(is_finite[:, None], math.nan),
        spectrum.flip(1).clamp(min=0),
        radius.where(is_finite, math.nan),
        (basis @ weights)[..., 0],
    )


def _regression(moments: Tensor, variances: Tensor, bound: float | None) -> Tensor:
    """Within a ball, least squares is ridge regression with the least penalty that gets there."""
    weights = moments / variances
    if bound is None:
        return weights
    penalty = torch.zeros_like(moments[:, :1])
    for _ in range(NEWTON_STEPS):  # on 1/‖θ‖, which is nearly linear in the penalty
        squares = weights.square().sum(dim=1, keepdim=True)
        excess = squares.sqrt() / bound - 1
        if not (excess > 1e-9).any():
            break
        slope = (weights.square() / (variances + penalty)).sum(dim=1, keepdim=True)
        penalty += (excess * squares / slope).where(excess > 0, 0.0)
        weights = moments / (variances + penalty)
    return weights
