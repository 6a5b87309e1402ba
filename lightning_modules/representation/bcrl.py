"""Bellman-complete representation learning."""

import copy
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from datamodules.batches.transitions import Batch
from lightning_modules.nn.networks import move_towards, tanh
from lightning_modules.representation.base import LSPE
from lightning_modules.representation.losses import (
    double_sampling_correction,
    log_determinant,
    squared_distance,
)
from lightning_modules.representation.networks import Heads, PolicyFeatures
from lightning_modules.stage import require

JITTER = 1e-6
PIXELS_PER_SHIFT = 32


class BCRL(LSPE):
    """Learns features φ for each policy, with a matrix M and a vector ρ, that minimise

        mean ‖M·φ(s,a) − γ·m·φ(s′,π)‖² + mean (ρᵀφ(s,a) − r)² − λ·logdet mean φφᵀ,

    and then runs LSPE on them. Chang, Wang, Kallus and Sun, "Learning Bellman Complete Representations for
    Offline Policy Evaluation", 2022.

    Args:
        widths: Of each policy's layers. The last is the number of features, to which a constant is added.
        activation: Of the features.
        completeness_weight: Of the first term. 0 leaves it out.
        logdet_weight: λ. 0 leaves its term out.
        target_rate: φ(s′,π) comes from a copy of φ that moves this share of the way at each step. With null
            it comes from φ itself, with gradient.
        double_sampling: With no target network, take the variance of φ(s′,π) off the first term. A second
            network estimates it. With a target network that variance has no gradient.
        m_bound: On M's spectral norm.
        rho_bound: On ‖ρ‖, for standardised rewards.
        shared_trunk: The policies share one encoder of images. If false, each has its own.
        iterations: Of LSPE. By default 1,000, or more for a discount above 0.99. A horizon takes its place.
        cutoff: LSPE leaves out the directions where Σ is below this share of its largest eigenvalue.
        theta_bound: On ‖θ‖, in the log's reward units.
        images: The fields of `ImageSettings`, for a log of images.
        stabilise: Where LSPE diverges, and there is no horizon, add a ridge penalty and a warning.
    """

    image_batch_size = 128

    def __init__(
        self,
        steps: int | None = None,
        batch_size: int = 256,
        learning_rate: float = 3e-3,
        widths: Sequence[int] = (128, 128, 64),
        activation: Literal["tanh", "relu"] = "tanh",
        completeness_weight: float = 1.0,
        logdet_weight: float = 3e-3,
        target_rate: float | None = 0.01,
        double_sampling: bool = True,
        m_bound: float | None = None,
        rho_bound: float | None = None,
        shared_trunk: bool = True,
        iterations: int | None = None,
        cutoff: float = 1e-9,
        theta_bound: float | None = None,
        images: dict[str, Any] | None = None,
        stabilise: bool = True,
    ) -> None:
        super().__init__(steps, batch_size, learning_rate, iterations, cutoff, theta_bound, images, stabilise)
        require(min(widths, default=0) >= 1, "widths", widths, "one or more widths, each 1 or more")
        require(completeness_weight >= 0, "completeness_weight", completeness_weight, "0 or more")
        require(logdet_weight >= 0, "logdet_weight", logdet_weight, "0 or more")
        is_rate = target_rate is None or 0 < target_rate <= 1
        require(is_rate, "target_rate", target_rate, "null or a number in (0, 1]")
        for name, bound in (("m_bound", m_bound), ("rho_bound", rho_bound)):
            require(bound is None or bound > 0, name, bound, "a number above 0")
        self.save_hyperparameters()
        self.widths, self.activation, self.shared_trunk = widths, activation, shared_trunk
        self.completeness_weight, self.logdet_weight = completeness_weight, logdet_weight
        self.target_rate, self.double_sampling = target_rate, double_sampling
        self.m_bound, self.rho_bound = m_bound, rho_bound

    def network(self) -> PolicyFeatures:
        encoders = len(self.spec.policies) if self.sees_images and not self.shared_trunk else 1
        last = tanh if self.activation == "tanh" else torch.relu
        return PolicyFeatures(self.spec, self.images, self.widths, last, encoders)

    def build(self) -> None:
        super().build()
        policies, width = len(self.spec.policies), self.phi.width
        self.m = nn.Parameter(self.spec.gamma * torch.eye(width).repeat(policies, 1, 1))
        self.rho = nn.Parameter(torch.zeros(policies, width, 1))
        self.target = copy.deepcopy(self.phi).requires_grad_(False) if self.target_rate else None
        corrects = self.double_sampling and not self.target_rate
        self.g = Heads(self.spec, self.phi.inputs, [*self.widths, width], None) if corrects else None

    def default_shift(self, side: int) -> int:
        """A small shift smooths φ where the log is thin. Unlike FQE's Q, θ is fitted on unshifted images."""
        return side // PIXELS_PER_SHIFT

    @torch.no_grad()
    def before_step(self) -> None:
        if self.target and self.target_rate:
            move_towards(self.target, self.phi, self.target_rate)
        if self.m_bound and self.m.isfinite().all():
            left, values, right = torch.linalg.svd(self.m)
            self.m.copy_(left * values.clamp(max=self.m_bound)[:, None] @ right)
        if self.rho_bound:
            self.rho.renorm_(2, 0, self.rho_bound)

    def loss(self, batch: Batch) -> Tensor:
        batch = self.shifted(batch)
        states = self.phi.states(batch.observations)
        features = self.phi(states, batch.actions)
        losses = self.reward_loss((features @ self.rho)[..., 0], batch)
        if self.completeness_weight:
            losses = losses + self.completeness_weight * self._incompleteness(states, features, batch)
        if self.logdet_weight:
            losses = losses - self.logdet_weight * log_determinant(features, JITTER).float()
        return losses.sum()

    def _incompleteness(self, states: Tensor, features: Tensor, batch: Batch) -> Tensor:
        phi, choices = self.target or self.phi, self.problem.next_choices(batch.steps, self.steps_done)
        following = self.spec.gamma * phi.expected(phi.states(batch.next_observations), choices)
        following = following.masked_fill(batch.terminated[:, None], 0.0)
        predicted = features @ self.m.mT
        distance = squared_distance(predicted, following)
        if self.g is None:
            return distance
        # g learns what M·φ misses, so the correction starts out cautious.
        actions = self.phi.inputs.of_actions(batch.actions)[None]
        expected = predicted.detach() + self.g(states.detach(), actions)
        return distance + double_sampling_correction(expected, following)
