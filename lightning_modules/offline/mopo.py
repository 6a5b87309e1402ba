"""Model-based offline policy optimisation."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from datamodules.spec import Spec
from lightning_modules.offline.elites import EliteEnsemble
from lightning_modules.offline.sac import PenalisedSAC
from lightning_modules.world_models.dynamics_network import DynamicsNetwork


class MopoEnsemble(EliteEnsemble):
    """An ensemble with no tanh layer, whose uncertainty is in the log's units."""

    def __init__(self, raw_targets: bool, **ensemble: Any) -> None:
        super().__init__(**ensemble)
        self.raw_targets = raw_targets

    def network_spec(self) -> Spec:
        spec = super().network_spec()
        rewards, changes = (
            replace(each, mean=torch.zeros_like(each.mean), std=torch.ones_like(each.std))
            for each in (spec.rewards, spec.changes)
        )
        return replace(spec, rewards=rewards, changes=changes) if self.raw_targets else spec

    def network(self, members: int) -> DynamicsNetwork:
        network = super().network(members)
        network.squash = silu
        return network

    def uncertainty(self, means: Tensor, deviations: Tensor) -> Tensor:
        """Return the largest norm of a member's predicted standard deviations."""
        return deviations.square().sum(dim=-1).amax(dim=0).sqrt()


class MOPO(PenalisedSAC):
    """SAC with rewards r − λ·max over members of ‖predicted std‖.

    Yu et al., "MOPO: Model-based Offline Policy Optimization", 2020.

    Args:
        raw_targets: Predict in the log's units, as the authors' code does. Standardised targets train faster.
    """

    def __init__(self, raw_targets: bool = True, **settings: Any) -> None:
        self.raw_targets = raw_targets
        super().__init__(**settings)

    def new_model(self) -> EliteEnsemble:
        return MopoEnsemble(self.raw_targets, **self.model_settings)

    @property
    def penalty_weight(self) -> float:
        return self.penalty
