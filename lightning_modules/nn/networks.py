"""Networks that run many members at once, as batched matrix products."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Callable[[Tensor], Tensor]


def tanh(x: Tensor) -> Tensor:
    return torch.sigmoid(2 * x) * 2 - 1  # several times faster than torch.tanh on some CPUs


def normalised(x: Tensor) -> Tensor:
    return torch.layer_norm(x, x.shape[-1:], *_ones_and_zeros(x.shape[-1], x.dtype, x.device))


@cache
def _ones_and_zeros(size: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """A layer norm is twice as fast on a CPU with a weight and a bias, even ones that change nothing."""
    with torch.inference_mode(False):
        return torch.ones(size, dtype=dtype, device=device), torch.zeros(size, dtype=dtype, device=device)


def normalised_silu(x: Tensor) -> Tensor:
    return functional.silu(normalised(x))


def normalised_relu(x: Tensor) -> Tensor:
    return normalised(x).relu_()


def steep_silu(x: Tensor) -> Tensor:
    return functional.silu(2 * x)


def draw_category(logits: Tensor) -> Tensor:
    """Draw a column for each row of logits, by the Gumbel-max trick."""
    return (logits - torch.empty_like(logits).exponential_().log()).argmax(dim=1)


class StackedLinear(nn.Module):
    """A linear layer for each member, from ([members,] batch, inputs) to (members, batch, outputs).

    Members start alike, so that a policy's estimate does not depend on its place in the stack.
    """

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain / math.sqrt(max(inputs, 1))
        self.weight = nn.Parameter(torch.empty(inputs, outputs).uniform_(-bound, bound).repeat(members, 1, 1))
        self.bias = nn.Parameter(torch.empty(1, outputs).uniform_(-bound, bound).repeat(members, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if weight.shape[2] == 1:  # a CPU's matrix product is three times slower at this
            return (x * weight.mT).sum(dim=2, keepdim=True) + self.bias
        return torch.baddbmm(self.bias, x.expand(len(weight), -1, -1), weight)


class StackedMlp(nn.Module):
    """An MLP for each member. It takes one activation for all its hidden layers, or one for each."""

    def __init__(
        self,
        members: int,
        sizes: Sequence[int],
        activation: Activation | Sequence[Activation],
        last_gain: float = 1.0,
    ):
        super().__init__()
        self.hidden = nn.ModuleList(StackedLinear(members, *pair) for pair in pairwise(sizes[:-1]))
        self.last = StackedLinear(members, sizes[-2], sizes[-1], last_gain)
        self.activations = [activation] * len(self.hidden) if callable(activation) else activation

    def forward(self, x: Tensor) -> Tensor:
        for layer, activation in zip(self.hidden, self.activations, strict=True):
            x = activation(layer(x))
        return self.last(x)

    def of_member(self, x: Tensor, member: int) -> Tensor:
        """Run one member alone, from (batch, inputs) to (batch, outputs)."""
        for layer, activation in zip([*self.hidden, self.last], [*self.activations, None], strict=True):
            weight, bias = layer.parameters()
            x = torch.addmm(bias[member], x, weight[member])
            x = activation(x) if activation else x
        return x


@torch.no_grad()
def move_towards(target: nn.Module, source: nn.Module, rate: float) -> None:
    """Move a target network's weights by Polyak averaging."""
    torch._foreach_lerp_(list(target.parameters()), list(source.parameters()), rate)


@torch.no_grad()
def copy_members(target: nn.Module, source: nn.Module, members: slice) -> None:
    """Fill a stack with some members of another, repeated as often as they fit."""
    for weight, original in zip(target.parameters(), source.parameters(), strict=True):
        chosen = original[members]
        weight.view(-1, *chosen.shape).copy_(chosen)
