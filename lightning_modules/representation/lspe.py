"""Least-squares policy evaluation from sufficient statistics, in float64.

θ₀ = 0 and θₖ = Σ⁺(b + γ·C·θₖ₋₁), so θₖᵀφ stands for Q with k steps left.
Nedić and Bertsekas, "Least Squares Policy Evaluation Algorithms with Linear Function Approximation", 2003.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

NEWTON_STEPS = 30
TINY = 1e-100  # stands in for a variance of 0


class Statistics(NamedTuple):
    """Sums over transitions, with a leading axis of policies. It has length 1 where they share features."""

    covariance: Tensor  # Σ = φφᵀ, uncentred
    cross: Tensor  # C = φφ′ᵀ, with φ′ the policy's expected next features, and 0 after an ending
    rewards: Tensor  # b = φ·r, as a column
    totals: Tensor  # φ, as a column

    @classmethod
    def of(cls, features: Tensor, next_features: Tensor, rewards: Tensor) -> "Statistics":
        """Return the sums for features of shape (policies, batch, width)."""
        features = features.double()
        products = (features.mT @ other.double() for other in (features, next_features, rewards[:, None]))
        return cls._make([*products, features.sum(dim=1)[..., None]])


@dataclass(frozen=True)
class Solution:
    """What LSPE found, on the CPU in float64. Each field has a row for each policy."""

    values: Tensor  # (policies, iterations): from the start states, after iteration 1, 2, …
    spectrum: Tensor  # (policies, width): Σ's eigenvalues, largest first
    spectral_radius: Tensor  # (policies,) of γ·Σ⁺C: from 1 up the iteration diverges
    weights: Tensor  # (policies, width): the last θ
    effective_share: Tensor  # (policies,): the last value's effective sample size, over the transitions
    ridges: Tensor  # (policies,): above 0 where a ridge stopped divergence, and gave the values


def solve(
    means: Statistics,
    starts: Tensor,
    gamma: float,
    iterations: int,
    cutoff: float,
    bound: float | None = None,
) -> Solution:
    """Run LSPE's iterations for all the policies at once.

    Args:
        means: The statistics, divided by the number of transitions.
        starts: (policies, width): the mean of φ(s₀,π).
        cutoff: Directions in which Σ is below this share of its largest eigenvalue are left out.
        bound: Each regression keeps ‖θ‖ within it.
    """
    policies = len(starts)
    covariance, cross, rewards, totals = (each.cpu().expand(policies, -1, -1) for each in means)
    is_finite = (covariance + cross).isfinite().flatten(1).all(dim=1)
    covariance, cross = (each.where(is_finite[:, None, None], 0.0) for each in (covariance, cross))

    # In Σ's eigenvectors a regression is a division.
    spectrum, basis = torch.linalg.eigh(covariance)
    kept = (spectrum > cutoff * spectrum[:, -1:])[..., None]
    variances = spectrum[..., None].maximum(cutoff * spectrum[:, -1:, None]).clamp(min=TINY)
    within = basis * kept.mT
    moves, starts = gamma * within.mT @ cross @ basis, starts.cpu()[:, None] @ basis
    share = _effective_share(moves / variances, starts, within.mT @ totals, variances, iterations)
    moves, rewards = moves * kept.mT, within.mT @ rewards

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
        share,
        torch.zeros_like(radius),
    )


def _effective_share(steps: Tensor, starts: Tensor, means: Tensor, variances: Tensor, count: int) -> Tensor:
    """Return (mean w)² / mean w², for the transitions' weights w = μᵀΣ⁺φ. μ sums the discounted features.

    All is in Σ's eigenvectors. A direction that was left out counts with the cutoff's variance, so a policy
    that goes there gets a share near 0.
    """
    # A power of [[steps, 0], [starts, 1]] has μ = Σₖ starts·stepsᵏ in its last row.
    block = functional.pad(torch.cat([steps, starts], dim=1), (0, 1))
    block[:, -1, -1] = 1
    visits = block.matrix_power(count)[:, -1, :-1, None]
    return ((visits * means / variances).sum(dim=1).square() / (visits.square() / variances).sum(dim=1))[:, 0]


def _regression(moments: Tensor, variances: Tensor, bound: float | None) -> Tensor:
    """Solve least squares. To keep ‖θ‖ within `bound`, add the smallest ridge penalty that does so."""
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
