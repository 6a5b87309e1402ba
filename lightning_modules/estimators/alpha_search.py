"""Chooses RepB-SDE's balance weight from the log, within one fit."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from datamodules.batches.transitions import Batch
from lightning_modules.world_models.dynamics import TOLERANCE, Dynamics
from lightning_modules.world_models.dynamics_network import DynamicsNetwork

FIRST_ALPHA, ALPHA_FACTOR = 10.0, 10**-0.5  # the top of the paper's grid, and half of its step


class AlphaSearch(nn.Module):
    """Holds each balanced model's α, and a twin that trains on the same batches with no balance term.

    A model that fits the log worse than the twin starts again from it, with a lower α.
    """

    def __init__(self, dynamics: Dynamics, copies: int) -> None:
        super().__init__()
        self.twin, self.copies = dynamics.network(dynamics.ensemble), copies
        self.alphas = nn.Buffer(torch.full((copies * dynamics.ensemble,), FIRST_ALPHA))

    @torch.no_grad()
    def check(
        self,
        models: DynamicsNetwork,
        batch: Batch,
        moments: Mapping[Tensor, dict[str, Tensor]],
        is_last: bool,
    ) -> None:
        """`moments` is Adam's state. A model that fails the last check ends as the twin, so its α is 0."""
        balanced, plain = (torch.stack(each.misfits(batch)) for each in (models, self.twin))
        keeps_up = (balanced <= plain.repeat(1, self.copies) + TOLERANCE).all(dim=0)
        self.alphas.copy_(self.alphas.where(keeps_up, self.alphas * (0 if is_last else ALPHA_FACTOR)))
        for weight, twins in zip(models.parameters(), self.twin.parameters(), strict=True):
            # With the moments of a larger α it would lag, and fail again.
            names = ("exp_avg", "exp_avg_sq") if moments.get(weight) else ()
            pairs = [(weight, twins), *((moments[weight][name], moments[twins][name]) for name in names)]
            for own, other in pairs:
                own.copy_(own.where(keeps_up[:, None, None], other.repeat(self.copies, 1, 1)))
