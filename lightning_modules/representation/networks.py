"""φ(s,a): the features that LSPE runs on. They hold a constant, so that Q has a constant term."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from datamodules.spec import Spec
from lightning_modules.nn.encoders import ImageSettings
from lightning_modules.nn.features import Features
from lightning_modules.nn.networks import Activation, StackedMlp, normalised, steep_silu, tanh

MAX_PRODUCTS = 320  # of a state's features with an action's
STATE_WIDTH = 128  # of the hidden layer that encodes a vector


class StateActionFeatures(nn.Module):
    """φ in two parts, `states` and then `expected`, so that one encoding serves many actions.

    Tensors have a leading axis of policies, of length 1 where they all share what it holds.
    """

    width: int

    def __init__(self, spec: Spec, images: ImageSettings) -> None:
        super().__init__()
        self.inputs, self.action_count = Features(spec, images), spec.action_count

    def states(self, observations: Tensor) -> Tensor:
        """Encode observations, as (policies, batch, size)."""
        raise NotImplementedError

    def expected(self, states: Tensor, choices: Tensor) -> Tensor:
        """Return (policies, batch, width): φ's mean under action probabilities, or φ at drawn actions."""
        raise NotImplementedError

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        """Return (policies, batch, width): φ at the logged actions."""
        choices = self.inputs.of_actions(actions) if self.action_count else actions
        return self.expected(states, choices[None])


class Heads(nn.Module):
    """For each policy, a vector for each discrete action, or one from a continuous action as an input."""

    def __init__(self, spec: Spec, inputs: Features, widths: Sequence[int], last: Activation | None) -> None:
        super().__init__()
        self.action_count, self.last = spec.action_count, last or nn.Identity()
        size = inputs.observation_size + (0 if spec.action_count else inputs.action_size)
        sizes = [size, *widths[:-1], widths[-1] * (spec.action_count or 1)]
        self.mlp = StackedMlp(len(spec.policies), sizes, steep_silu)

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        """Return (policies, batch, width), from action probabilities or standardised continuous actions."""
        if not self.action_count:
            return self.last(self.mlp(_side_by_side(states, actions)))
        outputs = self.last(self.mlp(states)).unflatten(2, (self.action_count, -1))
        return (outputs * actions[..., None]).sum(dim=2)


class PolicyFeatures(StateActionFeatures):
    """A network of state and action for each policy, on one encoder of images or on one each."""

    def __init__(
        self, spec: Spec, images: ImageSettings, widths: Sequence[int], last: Activation, encoders: int
    ) -> None:
        super().__init__(spec, images)
        self.others = nn.ModuleList(copy.deepcopy(self.inputs) for _ in range(encoders - 1))
        self.heads, self.width = Heads(spec, self.inputs, widths, last), widths[-1] + 1

    def states(self, observations: Tensor) -> Tensor:
        return torch.stack([each.of_observations(observations) for each in (self.inputs, *self.others)])

    def expected(self, states: Tensor, choices: Tensor) -> Tensor:
        actions = choices if self.action_count else self.inputs.of_actions(choices)
        return _with_one(self.heads(states, actions))


class ProductFeatures(StateActionFeatures):
    """Features z of the state alone, multiplied by the action's, so that the best action may depend on z.

    φ = (z, 1, (Rz, 1) ⊗ a, a²), with a one-hot or standardised. R is the identity, or a fixed random
    projection if there would be too many products.
    """

    def __init__(self, spec: Spec, images: ImageSettings, size: int) -> None:
        super().__init__(spec, images)
        self.size, actions = size, self.inputs.action_size
        sizes = [self.inputs.observation_size, STATE_WIDTH, size]
        self.mlp = None if self.inputs.encoder else StackedMlp(1, sizes, steep_silu)
        kept = max(1, MAX_PRODUCTS // actions)
        projection = torch.eye(size) if kept >= size else torch.randn(size, kept) / math.sqrt(size)
        self.projection = nn.Buffer(projection)
        self.width = size + 1 + (projection.shape[1] + 1) * actions + (0 if spec.action_count else actions)

    def states(self, observations: Tensor) -> Tensor:
        return self.of_inputs(self.inputs.of_observations(observations))

    def of_inputs(self, inputs: Tensor) -> Tensor:
        if self.mlp is None:
            return inputs[None]
        return tanh(normalised(self.mlp(inputs)))

    def expected(self, states: Tensor, choices: Tensor) -> Tensor:
        actions = choices if self.action_count else self.inputs.of_actions(choices)
        products = (_with_one(states @ self.projection)[..., None] * actions[..., None, :]).flatten(2)
        return _side_by_side(_with_one(states), products, *([] if self.action_count else [actions.square()]))


def _side_by_side(*parts: Tensor) -> Tensor:
    policies = max(len(part) for part in parts)
    return torch.cat([part.expand(policies, -1, -1) for part in parts], dim=2)


def _with_one(features: Tensor) -> Tensor:
    return functional.pad(features, (0, 1), value=1.0)
