"""Self-predictive features, then LSPE."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batches.sequences import windows_from
from datamodules.batches.transitions import Batch
from lightning_modules.nn.networks import StackedMlp, move_towards, normalised_relu, tanh
from lightning_modules.representation.losses import direction_distance
from lightning_modules.representation.state_features import SelfSupervised
from lightning_modules.stage import require

WEIGHT = 5
WIDTH = 128


class SPR(SelfSupervised):
    """Trains an encoder, and a model of its steps under the logged actions, to predict later encodings.

    Schwarzer et al., "Data-Efficient Reinforcement Learning with Self-Predictive Representations", 2021.

    Args:
        lookahead: How many steps it predicts.
        target_rate: The share of the way that the target encoder moves at each step.
        reward_weight: Of the error of a reward that is linear in φ. 0 leaves it out.
        noise: In place of a shift, a vector gets this much noise, as a share of its standard deviation.
        iterations: Of LSPE. By default 1,000, or more for a discount above 0.99. A horizon takes its place.
        cutoff: LSPE leaves out the directions where Σ is below this share of its largest eigenvalue.
        theta_bound: On ‖θ‖, in the log's reward units.
        images: The fields of `ImageSettings`, for a log of images.
        stabilise: Where LSPE diverges, and there is no horizon, add a ridge penalty and a warning.
    """

    def __init__(
        self,
        steps: int | None = None,
        batch_size: int = 256,
        learning_rate: float = 3e-3,
        lookahead: int = 5,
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
        require(lookahead >= 1, "lookahead", lookahead, "1 or more")
        self.save_hyperparameters()
        self.lookahead = lookahead

    def build(self) -> None:
        super().build()
        size = self.phi.size
        self.transition = StackedMlp(1, [size + self.phi.inputs.action_size, WIDTH, size], normalised_relu)
        self.projection, self.predictor = nn.Linear(size, size), nn.Linear(size, size)
        self.target_projection = copy.deepcopy(self.projection).requires_grad_(False)

    def default_steps(self) -> int:
        """On images, take half of BCRL's steps: each row has more to encode, so they cost as much."""
        return self.image_steps(share=0.5) if self.sees_images else super().default_steps()

    def before_step(self) -> None:
        super().before_step()
        move_towards(self.target_projection, self.projection, self.target_rate)

    def self_supervised_loss(self, states: Tensor, batch: Batch) -> Tensor:
        data = self.problem.data
        windows = windows_from(data, batch.steps, self.lookahead)
        predicted = []
        for actions in self.phi.inputs.of_actions(windows.actions[1:]):
            states = tanh(states + self.transition(torch.cat([states, actions], dim=1))[0])
            predicted.append(states)
        following = self.encode_augmented(self.target, data.observations[windows.rows[1:].flatten()])
        projected = self.predictor(self.projection(torch.cat(predicted)))
        distances = direction_distance(projected, self.target_projection(following))
        return WEIGHT * (distances * (windows.unbroken & windows.is_seen)[1:].flatten()).mean()
