"""Hidden layers that suit the dynamics of jointed bodies."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from lightning_modules.nn.networks import StackedLinear

HINGES, HINGE_SLOPE, HINGE_OFFSET = 3, 3.0, 5.0  # for each column. Their bends start within about ±2
FIRST_GAIN = 2.0  # so that the sines start out curved
SUMMARY_SIZE, SUMMARY_GAIN = 24, 1.7  # that gain keeps the inputs' variance


class MechanicsLayers(nn.Module):
    """An MLP's hidden layers for each member, from standardised inputs. It adds three things to a plain one:

    - Each of the first `hinged` inputs also enters through a few learned hinges, since a joint's limit is a
      sharp bend in one column (Gorishniy et al., "On Embeddings for Numerical Features", 2022).
    - Half of the first layer's units are sines, since a limb's position is a sine of a sum of angles.
    - Every later layer reads a linear summary of the inputs again, and so need not carry them itself.
    """

    def __init__(self, members: int, inputs: int, hinged: int, width: int, depth: int) -> None:
        super().__init__()
        self.hinged, shape = hinged, (members, 1, HINGES * hinged)
        self.slopes = nn.Parameter(HINGE_SLOPE * torch.randn(shape))
        self.offsets = nn.Parameter(torch.empty(shape).uniform_(-HINGE_OFFSET, HINGE_OFFSET))
        self.first = StackedLinear(members, inputs + HINGES * hinged, width, FIRST_GAIN)
        self.summary = StackedLinear(members, inputs, SUMMARY_SIZE, SUMMARY_GAIN)
        self.later = nn.ModuleList(
            StackedLinear(members, width + SUMMARY_SIZE, width) for _ in range(depth - 1)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """From ([members,] batch, inputs) to (members, batch, width)."""
        inputs = inputs.expand(len(self.slopes), -1, -1)
        hinges = silu(torch.addcmul(self.offsets, self.slopes, inputs[..., : self.hinged].tile(HINGES)))
        waves, ramps = self.first(torch.cat([inputs, hinges], dim=2)).chunk(2, dim=2)
        hidden, summary = [waves.sin(), silu(ramps)], self.summary(inputs)
        for layer in self.later:
            hidden = [silu(layer(torch.cat([*hidden, summary], dim=2)))]
        return hidden[0]
