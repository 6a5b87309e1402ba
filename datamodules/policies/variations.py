"""The greedy, ε-greedy and noisy forms of any policy, and the uniform policy."""

import math
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Independent, TransformedDistribution, Uniform
from torch.nn.functional import one_hot

from datamodules.deferred import check
from datamodules.errors import InputError
from datamodules.log import Log
from datamodules.policies.binding import Declared, Restored, Wrapper
from datamodules.policies.boxed_normal import BoxedNormal, ClippedNormal
from datamodules.policies.candidate import Policy, discrete_probabilities
from datamodules.policies.epsilon_uniform import EpsilonUniform
from datamodules.spaces import ActionSpace, Box, Discrete


class Varied(Wrapper):
    """`policy`, first made greedy, then given noise, then ε. `space` is the log's, if it is known."""

    def __init__(
        self, policy: Policy, space: ActionSpace | None, greedy: bool, epsilon: float, noise: float
    ) -> None:
        super().__init__(policy)
        if not 0 <= epsilon <= 1:
            raise InputError(f"epsilon is {epsilon!r}. Give a chance from 0 to 1.")
        if not 0 <= noise < math.inf:
            raise InputError(f"noise is {noise!r}. Give a standard deviation, 0 or more.")
        if noise and isinstance(space, Discrete):
            raise InputError("noise is for continuous actions, and the log's are discrete. Use epsilon.")
        self.space = space
        self.greedy, self.epsilon, self.noise = greedy, epsilon, noise

    def for_log(self, log: Log) -> Self:
        varied = super().for_log(log)
        if isinstance(log.action_space, Discrete) or (self.epsilon and self.space is None):
            varied.space = log.action_space
        return varied

    def after(self, output: Any, allowed: Tensor | None) -> Distribution | Tensor:
        is_greedy = self.greedy and isinstance(output, Distribution)
        acted = _greedy_action(output, allowed) if is_greedy else output
        acted = self._noisy(acted) if self.noise else acted
        if not self.epsilon:
            return acted
        probs = discrete_probabilities(output)
        if probs is None and self._is_continuous(acted):
            return self._sometimes_uniform(acted)
        if isinstance(acted, Tensor):
            probs = self._one_hot(acted, probs)
        assert probs is not None
        choices = torch.ones_like(probs) if allowed is None else allowed.to(probs).reshape(probs.shape)
        mixed = (1 - self.epsilon) * probs + choices * (self.epsilon / choices.sum(dim=-1, keepdim=True))
        return Categorical(probs=mixed, validate_args=False)

    def _is_continuous(self, acted: Distribution | Tensor) -> bool:
        if isinstance(acted, Distribution) or isinstance(self.space, Box):
            return True
        return self.space is None and acted.is_floating_point() and bool(self._own_bounds())

    def _own_bounds(self) -> list[Tensor]:
        own = [getattr(_innermost(self.policy), name, None) for name in ("low", "high")]
        bounds = [bound for bound in own if isinstance(bound, Tensor)]
        return bounds if len(bounds) == 2 else []

    def _bounds(self, size: int) -> list[Tensor]:
        """Return the policy's own bounds, or else the log's."""
        box = self.space if isinstance(self.space, Box) else Box.unbounded(size)
        return self._own_bounds() or [torch.tensor(box.low), torch.tensor(box.high)]

    def _sometimes_uniform(self, acted: Distribution | Tensor) -> Distribution:
        low, high = self._bounds(1)
        fault = (
            "epsilon draws within the actions' bounds, which neither it nor the log states. "
            "Give the policy the tensors `low` and `high` as attributes, or use noise."
        )
        check((high - low).isfinite(), lambda: InputError(fault))
        return EpsilonUniform(acted, self.epsilon, low, high)

    def _one_hot(self, actions: Tensor, probs: Tensor | None) -> Tensor:
        count = (
            self.space.count if isinstance(self.space, Discrete) else getattr(self.policy, "action_count", 0)
        )
        count = count if probs is None else probs.shape[-1]
        if not count:
            raise InputError("epsilon needs the number of actions. Give load_policy the log.")
        choices = actions.long().clamp(0, count - 1)
        fault = f"It does not pick one action from 0 to {count - 1}. Check that it fits the log."
        check((choices == actions) & (actions.numel() == len(actions)), lambda: InputError(fault))
        return one_hot(choices.reshape(-1), count).float()

    def _noisy(self, actions: Distribution | Tensor) -> Distribution:
        if isinstance(actions, Distribution):
            raise InputError("It samples already. Add ',greedy' to put the noise in the place of its own.")
        if not actions.is_floating_point():
            raise InputError("Its actions are discrete, and noise is for continuous ones. Use epsilon.")
        mean = actions.reshape(len(actions), -1)
        bounds = (bound.to(mean) for bound in self._bounds(mean.shape[1]))
        return ClippedNormal(mean, mean.new_full((), self.noise), *bounds)


def _innermost(policy: Any) -> Any:
    return _innermost(policy.policy) if isinstance(policy, Declared | Restored) else policy


def _greedy_action(distribution: Distribution, allowed: Tensor | None = None) -> Tensor:
    """Return the likeliest allowed action, or the action that a draw without noise becomes."""
    if isinstance(distribution, Independent):
        return _greedy_action(distribution.base_dist)
    if isinstance(distribution, EpsilonUniform):
        usual = distribution.usual
        return usual if isinstance(usual, Tensor) else _greedy_action(usual)
    if isinstance(distribution, BoxedNormal):
        return distribution.place(distribution.normal.loc)
    if isinstance(distribution, TransformedDistribution):
        action = _greedy_action(distribution.base_dist)
        for transform in distribution.transforms:
            action = transform(action)
        return action
    if (probs := discrete_probabilities(distribution)) is not None:
        fault = "It gives NaN or infinity. Check its weights and its inputs' units."
        check(probs.isfinite(), lambda: InputError(fault))
        if allowed is not None:  # a policy that is sure of a barred action keeps it, and gets a finding
            within = probs * allowed.to(probs).reshape(probs.shape)
            probs = within.where(within.any(dim=-1, keepdim=True), probs)
        return probs.argmax(dim=-1)
    return distribution.mode


class UniformChoice:
    """Draws evenly among the discrete actions that are allowed."""

    takes_allowed = True

    def __init__(self, count: int) -> None:
        self.count = count

    def __call__(self, observations: Tensor, allowed: Tensor | None = None) -> Categorical:
        logits = torch.zeros(len(observations), self.count)
        return Categorical(logits=logits if allowed is None else logits.masked_fill(~allowed, -math.inf))


def uniform_policy(space: ActionSpace) -> Policy:
    if isinstance(space, Discrete):
        return UniformChoice(space.count)
    low, high = torch.tensor(space.low), torch.tensor(space.high)
    if not (high - low).isfinite().all():
        raise InputError(
            "The log does not state its actions' bounds, so no uniform policy is defined. "
            "Return a torch.distributions.Uniform from a Python file, and give FILE.py:NAME."
        )
    return lambda observations: Independent(Uniform(low.expand(len(observations), -1), high), 1)
