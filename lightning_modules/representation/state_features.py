"""LSPE on features of the state that all policies share: random ones, and a base for learnt ones."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batches.transitions import Batch
from lightning_modules.estimators.image_stage import shifted
from lightning_modules.nn.networks import move_towards
from lightning_modules.representation.base import LSPE
from lightning_modules.representation.networks import ProductFeatures
from lightning_modules.stage import require

PIXELS_PER_SHIFT = 21  # 4 pixels of 84, as in DrQ-v2


class RandomFeatures(LSPE):
    """LSPE on an encoder that is never trained: the floor for a learnt representation.

    Args:
        iterations: Of LSPE. By default 1,000, or more for a discount above 0.99. A horizon takes its place.
        cutoff: LSPE leaves out the directions where Σ is below this share of its largest eigenvalue.
        theta_bound: On ‖θ‖, in the log's reward units.
        images: The fields of `ImageSettings`, for a log of images.
        stabilise: Where LSPE diverges, and there is no horizon, add a ridge penalty and a warning.
    """

    def __init__(
        self,
        iterations: int | None = None,
        cutoff: float = 1e-9,
        theta_bound: float | None = None,
        images: dict[str, Any] | None = None,
        stabilise: bool = True,
    ) -> None:
        super().__init__(None, 256, 1e-3, iterations, cutoff, theta_bound, images, stabilise)
        self.save_hyperparameters()

    def default_steps(self) -> int:
        return 0


class SelfSupervised(LSPE):
    """Trains the encoder on augmented observations, against a target encoder. A subclass gives the loss.

    The published methods train beside a critic. BCRL's reward term stands in for it here.
    """

    phi: ProductFeatures

    def __init__(self, target_rate: float, reward_weight: float, noise: float, *lspe_settings: Any) -> None:
        super().__init__(*lspe_settings)
        require(0 < target_rate <= 1, "target_rate", target_rate, "a number in (0, 1]")
        require(reward_weight >= 0, "reward_weight", reward_weight, "0 or more")
        require(noise >= 0, "noise", noise, "0 or more")
        self.target_rate, self.reward_weight, self.noise = target_rate, reward_weight, noise

    def self_supervised_loss(self, states: Tensor, batch: Batch) -> Tensor:
        """Return the method's own loss. `states` encode the batch's augmented observations."""
        raise NotImplementedError

    def build(self) -> None:
        super().build()
        self.target = copy.deepcopy(self.phi).requires_grad_(False)
        self.rho = nn.Parameter(torch.zeros(self.phi.width))

    def default_shift(self, side: int) -> int:
        return max(1, side // PIXELS_PER_SHIFT)

    def before_step(self) -> None:
        move_towards(self.target, self.phi, self.target_rate)

    def loss(self, batch: Batch) -> Tensor:
        states = self.encode_augmented(self.phi, batch.observations)
        rewards = self.phi(states[None], batch.actions) @ self.rho
        own = self.self_supervised_loss(states, batch)
        return own + self.reward_weight * self.reward_loss(rewards, batch)[0]

    def encode_augmented(self, phi: ProductFeatures, observations: Tensor) -> Tensor:
        """Return (batch, size): the encoding of a shifted image, or of a vector with noise."""
        if self.sees_images:
            return phi.states(shifted(observations, self.shift))[0]
        inputs = phi.inputs.of_observations(observations)
        return phi.of_inputs(inputs + self.noise * torch.randn_like(inputs))[0]
