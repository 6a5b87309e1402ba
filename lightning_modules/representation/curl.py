"""Contrastive features, then LSPE."""

from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batches.transitions import Batch
from lightning_modules.ranks import joined_over_ranks
from lightning_modules.representation.losses import info_nce
from lightning_modules.representation.state_features import SelfSupervised


class CURL(SelfSupervised):
    """Trains an encoder to match two views of one observation, among those of a batch.

    Srinivas, Laskin and Abbeel, "CURL: Contrastive Unsupervised Representations for Reinforcement
    Learning", 2020.

    Args:
        target_rate: The share of the way that the target encoder moves at each step.
        reward_weight: Of the error of a reward that is linear in φ. 0 leaves it out.
        noise: In place of a shift, a vector gets this much noise, as a share of its standard deviation.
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
        target_rate: float = 0.025,
        reward_weight: float = 1.0,
        noise: float = 0.1,
        iterations: int | None = None,
        cutoff: float = 1e-9,
        theta_bound: float | None = None,
        images: dict[str, Any] | None = None,
        stabilise: bool = True,
    ) -> None:
        lspe_settings = (steps, batch_size, learning_rate, iterations, cutoff, theta_bound, images, stabilise)
        super().__init__(target_rate, reward_weight, noise, *lspe_settings)
        self.save_hyperparameters()

    def build(self) -> None:
        super().build()
        self.bilinear = nn.Parameter(torch.eye(self.phi.size) / self.phi.size**0.5)

    def self_supervised_loss(self, states: Tensor, batch: Batch) -> Tensor:
        keys = self.encode_augmented(self.target, batch.observations)
        return info_nce(joined_over_ranks(states, 0), joined_over_ranks(keys, 0), self.bilinear)
