"""The one network behind every policy file: a multi-layer perceptron and a head that reads its output."""

import hashlib
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal
from torch.nn import functional

from datamodules.errors import InputError, unknown
from datamodules.policies.epsilon_uniform import EpsilonUniform
from datamodules.policies.images import ImageEncoder
from datamodules.policies.tanh_normal import TanhNormal, squash

Array = Tensor | np.ndarray | Sequence[float]

DISCRETE_HEADS = ("categorical", "greedy")
HEADS = (*DISCRETE_HEADS, "gaussian", "tanh_gaussian", "deterministic")
ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "elu": functional.elu, "silu": functional.silu}


class NetworkPolicy(nn.Module):
    """A policy made from given weights. It copies and freezes them, and draws no random number to do so.

    Args:
        layers: A (weight, bias) pair for each layer; a weight has the shape (outputs, inputs).
        head: What the last layer gives. `categorical`: logits. `greedy`: scores, of which the highest
            wins. `gaussian` and `tanh_gaussian`: the means, then the log standard deviations.
            `deterministic`: the action.
        activation: Applied after every layer but the last.
        epsilon: The chance of a uniform draw among all the actions. Continuous ones need bounds for it.
        log_std_range: Log standard deviations are clamped to it.
        state_numbers: Observations are whole numbers, which the network reads as one-hot vectors.
        observation_mean, observation_std: Standardise the observations.
        low, high: Bounds that tanh squashes actions into: ±1 by default for `tanh_gaussian`, and none
            for `deterministic`.
        encoder: For a policy on pixels: it turns images into the vectors that the layers read.
    """

    is_portable = True  # a copy on another device acts the same
    observation_mean: Tensor | None
    observation_std: Tensor | None
    low: Tensor | None
    high: Tensor | None

    def __init__(
        self,
        layers: Sequence[tuple[Array, Array]],
        head: str,
        *,
        activation: str = "relu",
        epsilon: float = 0.0,
        log_std_range: Sequence[float] = (-20.0, 2.0),
        state_numbers: bool = False,
        observation_mean: Array | None = None,
        observation_std: Array | None = None,
        low: Array | None = None,
        high: Array | None = None,
        encoder: ImageEncoder | None = None,
    ) -> None:
        super().__init__()
        self.encoder = encoder and ImageEncoder(encoder.state_dict())
        self.head, self.activation, self.state_numbers = head, activation, bool(state_numbers)
        self.epsilon = float(epsilon)
        self.min_log_std, self.max_log_std = map(float, log_std_range)
        self.weights = nn.ParameterList(_copy(weight) for weight, _ in layers).requires_grad_(False)
        self.biases = nn.ParameterList(_copy(bias) for _, bias in layers).requires_grad_(False)
        self._check_layers()
        if head == "tanh_gaussian" and low is None and high is None:
            low, high = [-1.0] * self.action_size, [1.0] * self.action_size
        vectors = {"observation_mean": observation_mean, "observation_std": observation_std}
        for name, vector in (vectors | {"low": low, "high": high}).items():
            self.register_buffer(name, None if vector is None else _copy(vector))
        self._check_vectors()
        self._check_settings()

    @classmethod
    def from_state(cls, settings: dict[str, Any], state: dict[str, Tensor]) -> "NetworkPolicy":
        """Return the policy that has these `settings` and this `state_dict`."""
        rest: dict[str, Any] = dict(state)
        depth = sum(name.startswith("weights.") for name in state)
        layers = [(rest.pop(f"weights.{index}"), rest.pop(f"biases.{index}")) for index in range(depth)]
        encoder = {
            name.removeprefix("encoder."): rest.pop(name) for name in state if name.startswith("encoder.")
        }
        rest["encoder"] = ImageEncoder(encoder) if encoder else None
        return cls(layers, **rest | settings)

    def but(self, **settings: Any) -> "NetworkPolicy":
        """Return a copy with other settings, such as `but(head="greedy", epsilon=0.2)`."""
        return self.from_state(self.settings | settings, self.state_dict())

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "head": self.head,
            "activation": self.activation,
            "epsilon": self.epsilon,
            "log_std_range": [self.min_log_std, self.max_log_std],
            "state_numbers": self.state_numbers,
        }

    @property
    def observation_size(self) -> int:
        return self.weights[0].shape[1]

    @property
    def action_size(self) -> int:
        """The number of discrete actions, or the size of a continuous one."""
        return len(self.biases[-1]) // (2 if self.head.endswith("gaussian") else 1)

    @property
    def fingerprint(self) -> str:
        """A hash of all that decides how the policy acts."""
        hasher = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode())
        for name, tensor in sorted(self.state_dict().items()):
            hasher.update(f"{name}{tuple(tensor.shape)}".encode())
            hasher.update(tensor.cpu().numpy().astype("<f4").tobytes())
        return hasher.hexdigest()

    def forward(self, observations: Tensor) -> Distribution | Tensor:
        output = self._inputs(observations if self.encoder is None else self.encoder(observations))
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            output = ACTIVATIONS[self.activation](output) if index else output
            output = functional.linear(output, weight, bias)
        if self.head in DISCRETE_HEADS:
            return self._choice(output)
        if self.epsilon and self.low is not None and self.high is not None:
            return EpsilonUniform(self._vector(output), self.epsilon, self.low, self.high)
        return self._vector(output)

    def _inputs(self, observations: Tensor) -> Tensor:
        inputs = observations.flatten(1) if observations.ndim > 1 else observations[:, None]
        size = 1 if self.state_numbers else self.observation_size
        if inputs.shape[1] != size:
            raise ValueError(f"it takes observations of size {size}, not {inputs.shape[1]}")
        if self.state_numbers:
            inputs = functional.one_hot(inputs[:, 0].long(), self.observation_size)
        inputs = inputs.to(self.weights[0].dtype)
        if self.observation_mean is not None:
            inputs = inputs - self.observation_mean
        return inputs if self.observation_std is None else inputs / self.observation_std

    def _choice(self, scores: Tensor) -> Distribution | Tensor:
        greedy, count = self.head == "greedy", scores.shape[1]
        if not self.epsilon:
            return scores.argmax(1) if greedy else Categorical(logits=scores, validate_args=False)
        probs = functional.one_hot(scores.argmax(1), count) if greedy else scores.softmax(1)
        return Categorical(probs=(1 - self.epsilon) * probs + self.epsilon / count, validate_args=False)

    def _vector(self, output: Tensor) -> Distribution | Tensor:
        low, high = self.low, self.high
        if self.head == "deterministic":
            return output if low is None or high is None else squash(output, low, high)
        mean, log_std = output.chunk(2, dim=1)
        std = log_std.clamp(self.min_log_std, self.max_log_std).exp()
        if low is None or high is None:
            return Independent(Normal(mean, std, validate_args=False), 1, validate_args=False)
        return TanhNormal(mean, std, low, high)

    def _check_layers(self) -> None:
        if not self.weights:
            raise InputError("The network has no layers. Give at least one weight and bias.")
        if self.encoder and self.weights[0].shape[-1:] != ((size := self.encoder.output_size),):
            raise InputError(f"The encoder gives {size} numbers. Give the first layer as many inputs.")
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            inputs = self.biases[index - 1].shape if index else weight.shape[-1:]
            if bias.ndim != 1 or weight.ndim != 2 or weight.shape != (*bias.shape, *inputs):
                raise InputError(
                    f"Layer {index} has a weight of shape {tuple(weight.shape)} and a bias of shape "
                    f"{tuple(bias.shape)}. Give a weight of shape (outputs, {math.prod(inputs)}) "
                    "and a bias for each output."
                )

    def _check_vectors(self) -> None:
        for name, tensor in self.state_dict().items():
            if not tensor.isfinite().all():
                raise InputError(f"'{name}' holds NaN or infinity. Give finite numbers.")
        for name, vector in self.named_buffers(recurse=False):
            size = self.observation_size if name.startswith("observation") else self.action_size
            if vector.shape != (size,):
                raise InputError(f"'{name}' has the shape {tuple(vector.shape)}. Give {size} numbers.")
        if self.observation_std is not None and (self.observation_std <= 0).any():
            raise InputError("'observation_std' has an entry of 0 or less. Give 1 for a constant input.")
        if self.low is None and self.high is None:
            return
        if self.low is None or self.high is None or (self.low >= self.high).any():
            raise InputError("The bounds enclose nothing. Give both 'low' and a 'high' above it.")

    def _check_settings(self) -> None:
        if self.head not in HEADS:
            raise unknown("head", str(self.head), HEADS)
        if self.activation not in ACTIVATIONS:
            raise unknown("activation", str(self.activation), ACTIVATIONS)
        if self.head.endswith("gaussian") and len(self.biases[-1]) % 2:
            raise InputError("The last layer has an odd size. Give the means, then as many log deviations.")
        if self.low is not None and self.head not in ("tanh_gaussian", "deterministic"):
            raise InputError(f"A {self.head} head has no bounds. Drop them, or use 'tanh_gaussian'.")
        is_unbounded = self.head not in DISCRETE_HEADS and self.low is None
        if not 0 <= self.epsilon <= 1 or (self.epsilon and is_unbounded):
            raise InputError(
                f"'epsilon' is {self.epsilon} for a {self.head} head. "
                "Give 0 to 1, or 0 for continuous actions without bounds."
            )
        if not self.min_log_std <= self.max_log_std:
            raise InputError("'log_std_range' is empty. Give the lower end first.")


def _copy(array: Array) -> Tensor:
    tensor = array.detach() if isinstance(array, Tensor) else torch.from_numpy(np.array(array, np.float32))
    return tensor.to("cpu", torch.float32, copy=True).contiguous()
