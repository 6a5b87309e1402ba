"""One interface to any policy, for sampling and scoring actions, with errors if it does not fit the log."""

import copy
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.functional import one_hot

from datamodules.deferred import check, finite
from datamodules.errors import InputError
from datamodules.findings import Finding
from datamodules.policies.boxed_normal import ClippedNormal
from datamodules.policies.densities import log_density
from datamodules.policies.epsilon_uniform import EpsilonUniform
from datamodules.policies.memory import Packing, call_policy, has_memory, keeps_hidden_state
from datamodules.spaces import ActionSpace, Box, Discrete

Policy = Callable[[Tensor], Distribution | Tensor]
"""From a batch of observations to a distribution over actions, or to the actions if it is deterministic."""

EndingRule = Callable[[Tensor], Tensor]
"""From a batch of next observations to whether each one ends its episode."""

BOUND_MARGIN = 1e-6  # of the half-range: how far `move_inside` moves an action
MAX_CLIPPED_SHARE = 1e-4  # of actions: importance sampling then misses 1% of 100-step episodes
DENSITY_ROWS = 8192


def move_inside(actions: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Move actions off the bounds, where a squashed policy has no density."""
    margin = (BOUND_MARGIN * (high - low) / 2).nan_to_num(posinf=0.0)
    return actions.clamp(torch.nextafter(low + margin, high), torch.nextafter(high - margin, low))


def discrete_probabilities(output: Distribution | Tensor) -> Tensor | None:
    """Return each action's probability, along the last axis, or None unless they are discrete."""
    if isinstance(output, torch.distributions.Bernoulli):
        return torch.stack([1 - output.probs, output.probs], dim=-1).float()
    is_discrete = isinstance(output, Distribution) and output.has_enumerate_support
    return output.probs.float() if is_discrete and hasattr(output, "probs") else None


class PolicyInputs(NamedTuple):
    observations: Tensor
    allowed: Tensor | None = None  # (batch, actions) bool, if the log bars some actions
    memory: Tensor | None = None  # (batch, size), if the policy has one


class Candidate:
    """A named policy, held to an action space. Results come back on the observations' device.

    The policy itself is called on the device of its weights, or on the CPU if it is a plain function.
    Its methods take whatever `read` turns into the policy's inputs: observations, or a problem's states.
    """

    def __init__(self, name: str, policy: Policy, space: ActionSpace) -> None:
        if not callable(policy):
            raise InputError(
                f"Policy '{name}' is a {type(policy).__name__}, which cannot be called. "
                "Give a function from a batch of observations to a distribution or to actions."
            )
        if layer := _layer_in_training(getattr(policy, "__self__", policy)):
            raise InputError(
                f"Policy '{name}' has a {layer} in training mode, which changes how it acts. "
                "Call eval() on its network first."
            )
        self.name, self.policy, self.space = name, policy, space
        self.has_memory = has_memory(policy)
        self.read: Callable[[Tensor], PolicyInputs] = PolicyInputs

    def on(self, device: torch.device) -> "Candidate":
        """Return it with a copy of its weights on `device`, if it declares `is_portable`, or else itself."""
        if not getattr(self.policy, "is_portable", False) or self._device() == device:
            return self
        moved = copy.copy(self)
        moved.policy = copy.deepcopy(self.policy).to(device)  # type: ignore[attr-defined]
        return moved

    @torch.no_grad()
    def first_memory(self, observations: Tensor) -> Tensor:
        """Return the memory with which the policy starts an episode, as (batch, size)."""
        with self._explaining_failures(observations):
            state = self.policy.initial_state(observations.to(self._device(), copy=True))  # type: ignore[attr-defined]
            self.packing = Packing(state, len(observations))
            return self.packing.pack(state, len(observations)).to(observations.device)

    @torch.no_grad()
    def next_memory(self, inputs: PolicyInputs, actions: Tensor, rewards: Tensor) -> Tensor:
        """Return the memory after a step with these actions and rewards, as (batch, size)."""
        state, device = self._answer(inputs)[1], self._device()
        with self._explaining_failures(inputs.observations):
            if update := getattr(self.policy, "update", None):
                state = update(
                    state, actions.to(device, copy=True), rewards.to(device, torch.float32, copy=True)
                )
            return self.packing.pack(state, len(actions)).to(actions.device)

    def check_repeatable(self, probe: Tensor, other: Tensor) -> None:
        """Refuse a policy that keeps state between calls and does not declare it."""

        def answer(inputs: Tensor) -> Tensor:
            torch.default_generator.manual_seed(0)
            return self.probabilities(inputs) if isinstance(self.space, Discrete) else self.sample(inputs)

        if keeps_hidden_state(answer, probe, other):
            raise InputError(
                f"Policy '{self.name}' answers the same observations differently as it is called, so it "
                "keeps hidden state. Declare it: give an object with initial_state(observations) -> state "
                "and __call__(observations, state) -> (actions, state), which keeps nothing on itself."
            )
        if self.has_memory:
            (actions, state), (again, other_state) = (self._answer(self.read(probe)) for _ in range(2))
            memories = [self.packing.pack(each, len(probe)).nan_to_num() for each in (state, other_state)]
            if isinstance(actions, Tensor) and not (actions.equal(again) or torch.equal(*memories)):
                raise InputError(
                    f"Policy '{self.name}' draws its action and its next state together, so a log cannot be "
                    "replayed through it. Return a distribution, and take the action that was drawn in "
                    "update(state, actions, rewards)."
                )

    def is_deterministic(self, observations: Tensor) -> bool:
        return isinstance(self._call(observations), Tensor)

    def why_no_density(self, observations: Tensor) -> str | None:
        """Return why `log_prob` cannot weigh logged actions at these observations, or None if it can."""
        if isinstance(self.space, Discrete):
            return None
        sample = observations[:: math.ceil(len(observations) / DENSITY_ROWS)]
        return _why_no_density(self._call(sample), MAX_CLIPPED_SHARE)

    def sample(self, observations: Tensor) -> Tensor:
        """Draw one action for each observation: (batch,) integers, or (batch, size) floats."""
        return self.samples(observations, 1)[0]

    def samples(self, observations: Tensor, count: int) -> Tensor:
        """Draw `count` actions for each observation, along a new first axis."""
        if isinstance(self.space, Discrete):
            return torch.multinomial(self.probabilities(observations), count, replacement=True).T
        output = self._call(observations)
        drawn = output.expand(count, *output.shape) if isinstance(output, Tensor) else output.sample((count,))
        return self._as_vectors(drawn, len(observations)).to(observations.device)

    def probabilities(self, observations: Tensor) -> Tensor:
        """Return each discrete action's probability, as (batch, count)."""
        assert isinstance(self.space, Discrete)
        output, batch, count = self._call(observations), len(observations), self.space.count
        if isinstance(output, Tensor):
            return one_hot(self._as_choices(output, batch, count), count).float().to(observations.device)
        if (probs := discrete_probabilities(output)) is None:
            raise self._misfit(f"returns a {type(output).__name__}", "Return a Categorical.")
        if tuple(probs.shape) not in ((batch, count), (batch, 1, count)):
            raise self._misfit(
                f"gives probabilities of shape {tuple(probs.shape)} for {batch} observations",
                f"Return shape ({batch}, {count}), or declare the log's number of actions with action_count.",
            )
        return self._finite(probs).reshape(batch, count).to(observations.device)

    def log_prob(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Return each action's log-probability or log-density, which is −∞ if the policy never takes it."""
        if isinstance(self.space, Discrete):
            return self.probabilities(observations).gather(1, actions[:, None])[:, 0].log()
        output = self._call(observations)
        if reason := _why_no_density(output, 100 * MAX_CLIPPED_SHARE):  # one batch may be far from the mean
            raise InputError(f"Policy '{self.name}': {reason}")
        assert isinstance(output, Distribution)
        return log_density(output, actions).to(observations.device)

    def _call(self, observations: Tensor) -> Distribution | Tensor:
        return self._answer(self.read(observations))[0]

    @torch.no_grad()
    def _answer(self, inputs: PolicyInputs) -> tuple[Any, Any]:
        """Return the policy's actions or distribution, and its next state if it has memory."""
        # Copies, since the policy may write into them.
        observations, allowed, memory = (x if x is None else x.to(self._device(), copy=True) for x in inputs)
        with self._explaining_failures(inputs.observations):
            given = (observations,) if memory is None else (observations, self.packing.unpack(memory))
            output, state = call_policy(self.policy, *given, allowed=allowed)
        if not isinstance(output, Distribution | Tensor):
            raise self._misfit(
                f"returns a {type(output).__name__}", "Return a torch distribution or a tensor of actions."
            )
        return output, state

    def _device(self) -> torch.device:
        network = getattr(self.policy, "__self__", self.policy)
        if not isinstance(network, torch.nn.Module):
            return torch.device("cpu")
        weights = chain(network.parameters(), network.buffers())
        return next((weight.device for weight in weights), torch.device("cpu"))

    @contextmanager
    def _explaining_failures(self, observations: Tensor) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"Policy '{self.name}': {error}") from error
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".:")
            raise InputError(
                f"Policy '{self.name}' failed on {observations.dtype} observations of shape "
                f"{tuple(observations.shape)}: {type(error).__name__}: {cause}. "
                "Check that it was made for this log's observations, and that it takes a batch."
            ) from error

    def _as_vectors(self, drawn: Tensor, batch: int) -> Tensor:
        assert isinstance(self.space, Box)
        size, shape = self.space.size, tuple(drawn.shape[1:])
        if shape != (batch, size) and not (size == 1 and shape == (batch,)):
            raise self._misfit(
                f"gives actions of shape {shape} for {batch} observations", f"Return shape ({batch}, {size})."
            )
        if not drawn.is_floating_point():
            raise self._misfit("gives whole-number actions", "Return floats, or a distribution over them.")
        return self._finite(drawn).reshape(-1, batch, size).float()

    def _as_choices(self, actions: Tensor, batch: int, count: int) -> Tensor:
        if tuple(actions.shape) not in ((batch,), (batch, 1)):
            raise self._misfit(
                f"gives a tensor of shape {tuple(actions.shape)} for {batch} observations",
                f"Return {batch} action numbers or a Categorical, or say what it returns: add "
                "',output=logits', ',output=probabilities' or ',output=q_values' to its source.",
            )
        given = self._finite(actions).reshape(batch)
        choices = given.long().clamp(0, count - 1)
        fix = f"Pick from 0 to {count - 1}, or declare the log's number of actions with action_count."
        fits = choices == given
        check(fits, lambda: self._misfit(f"picks the action {given[~fits][0].item():g}", fix))
        return choices

    def _finite(self, values: Tensor) -> Tensor:
        fault = f"Policy '{self.name}' gives NaN or infinity. Check its weights and its inputs' units."
        return finite(values, lambda: InputError(fault))

    def _misfit(self, fault: str, fix: str) -> InputError:
        return InputError(f"Policy '{self.name}' {fault}, but the log has {self.space}. {fix}")


def _layer_in_training(network: object) -> str | None:
    layers = network.modules() if isinstance(network, torch.nn.Module) else ()
    kinds = (type(layer).__name__ for layer in layers if layer.training)
    return next((kind for kind in kinds if re.fullmatch(r"\w*(Dropout|BatchNorm)(\dd)?", kind)), None)


def _why_no_density(output: Distribution | Tensor, max_share: float) -> str | None:
    """Return a finding if the policy puts mass on single actions, which importance weights would drop."""
    if isinstance(output, EpsilonUniform):
        return _why_no_density(output.usual, max_share)
    if isinstance(output, Tensor):
        return Finding("deterministic_policy")
    if isinstance(output, ClippedNormal) and (share := output.clipped_share.mean()) > max_share:
        return Finding("clipped_actions", share=share)
    return None
