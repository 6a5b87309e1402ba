"""A function of observation and action for each policy: FQE's Q, and DICE's ν and ζ."""

from collections.abc import Sequence

from torch import Tensor, nn

from datamodules.spec import Spec
from lightning_modules.features import Features, joined
from lightning_modules.networks import Activation, StackedMlp


class ActionValues(nn.Module):
    """It has an output for each discrete action, and takes a continuous action as an input."""

    def __init__(self, spec: Spec, widths: Sequence[int], activation: Activation, last_gain: float = 1.0):
        super().__init__()
        self.features = Features(spec)
        self.is_discrete = spec.action_count > 0
        inputs = self.features.observation_size + (0 if self.is_discrete else self.features.action_size)
        self.mlp = StackedMlp(len(spec.policies), [inputs, *widths, spec.action_count or 1], activation, last_gain)

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        """(policies, batch) at the logged actions."""
        if not self.is_discrete:
            return self.expected(observations, actions)
        outputs = self.mlp(self.features.of_observations(observations))
        return outputs.gather(2, actions.expand(len(outputs), -1)[..., None])[..., 0]

    def expected(self, observations: Tensor, choices: Tensor) -> Tensor:
        """(policies, batch) under each policy's choices: exactly if they are probabilities, else at its draw."""
        inputs = self.features.of_observations(observations)
        if self.is_discrete:
            return (self.mlp(inputs) * choices).sum(dim=2)
        return self.mlp(joined(inputs, self.features.of_actions(choices)))[..., 0]
