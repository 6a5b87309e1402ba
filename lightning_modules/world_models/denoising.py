"""A dynamics network that learns to undo errors in its inputs, so that long rollouts stay near the log."""

import torch
from torch import Tensor, nn

from datamodules.batches.transitions import Batch
from datamodules.spec import Spec
from datamodules.state.layout import StateLayout
from lightning_modules.nn.mechanics import MechanicsLayers
from lightning_modules.nn.networks import StackedLinear
from lightning_modules.world_models.dynamics_network import DynamicsNetwork, Prediction

DEPTH = 5  # hidden layers
MAX_NOISE = 2.0  # at a level of 1, in mean absolute errors of the network's own step
CLEAN_SHARE = 1 / 3  # of a batch gets no noise
FIRST_ERROR, ERROR_RATE = 0.3, 0.05  # of the running mean of those errors, in standardised units


class DenoisingNetwork(DynamicsNetwork):
    """Predicts the true next observation from a state with noise on it, and is told how much noise that is.

    A rollout's own errors take it to states that no real system is in, such as a hand apart from its arm,
    where a plain network goes astray. This one steps back towards the logged states, the more so the higher
    its `level`. That also damps real differences, so the level has to be tested. At 0 it is a plain model.
    Training on such noise follows Sanchez-Gonzalez et al., "Learning to Simulate Complex Physics with Graph
    Networks", 2020. A linear shortcut from inputs to outputs carries trends on beyond the log.
    """

    beta = 0.25  # at 0 it neglects the hard steps, and at 0.5 it fits the rest less closely

    def __init__(self, spec: Spec, members: int, width: int, level: float = 0.0) -> None:
        super().__init__(spec, members, width, "state_action", "student")
        inputs, self.level = self.features.observation_size + self.features.action_size + 1, level
        self.encoder = MechanicsLayers(members, inputs, self.arrival.observation_size, width, DEPTH)
        self.decoder = StackedLinear(members, width, sum(self.sizes))
        self.shortcut = StackedLinear(members, inputs, len(self.continuous), gain=0.01)
        self.error_sizes = nn.Buffer(torch.full((len(self.continuous),), FIRST_ERROR))
        self.denoises = nn.Buffer(torch.tensor(True))  # if not, it trains on as a plain model

    def forward(self, observations: Tensor, actions: Tensor, levels: Tensor | None = None) -> Prediction:
        seen = self.features.of_observations(observations)
        levels = seen.new_full((len(seen), 1), self.level) if levels is None else levels
        inputs = torch.cat([seen, self.features.of_actions(actions), 2 * levels], dim=1)
        predicted = self.decode(self.encoder(inputs), actions)
        return predicted._replace(change=predicted.change + self.shortcut(inputs))

    @property
    def errors_are_noise(self) -> bool:
        return not self.denoises

    def disagreement(self, batch: Batch) -> Tensor:
        """Return the members' spread over their error: near 0 if that error is the system's own noise."""
        changes, shown = self(batch.observations, batch.actions).change, self.shows_arrival(batch)
        spread, errors = changes - changes.mean(dim=0), changes - self.changes(batch)
        return spread[:, shown].abs().sum() / errors[:, shown].abs().sum()

    def denoising_errors(self, batch: Batch, layout: StateLayout) -> Tensor:
        """Return `errors`, with a random level of noise on each state. It also updates `error_sizes`."""
        states = batch.observations.reshape(len(batch.steps), -1)
        levels = ((torch.rand_like(batch.rewards[:, None]) - CLEAN_SHARE) / (1 - CLEAN_SHARE)).clamp(min=0)
        sizes = MAX_NOISE * levels * self.error_sizes * self.change_scale.std * self.denoises
        noise = sizes * torch.randn_like(sizes)
        for first in layout.earlier_changes:  # as in a rollout, an earlier step's error is still in the state
            earlier = sizes * torch.randn_like(sizes)
            states, noise = states.index_add(1, first + self.continuous, earlier.to(states)), noise + earlier
        states = states.index_add(1, self.continuous, noise.to(states))
        batch = batch._replace(observations=states, next_observations=batch.next_observations.flatten(1))
        predicted = self(states, batch.actions, levels)

        is_clean = (levels == 0) & self.shows_arrival(batch)[:, None]
        misses = (predicted.change.detach() - self.changes(batch)).abs().mean(dim=0)
        self.error_sizes.lerp_((misses * is_clean).sum(dim=0) / is_clean.sum().clamp(min=1), ERROR_RATE)
        return self.errors(predicted, batch)
