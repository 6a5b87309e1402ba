"""Model-based offline policy optimisation."""

from typing import Any

from torch import Tensor
from torch.nn.functional import silu

from lightning_modules.offline.ensemble import Ensemble
from lightning_modules.offline.objectives import largest_deviation
from lightning_modules.offline.sac import PenalisedSAC


class MopoEnsemble(Ensemble):
    """No tanh layer, half the weight penalty, and an uncertainty in the log's units."""

    representation = staticmethod(silu)
    weight_penalty = 0.5

    def __init__(self, raw_targets: bool, settings: tuple[Any, ...]) -> None:
        super().__init__(*settings)
        self.raw_targets = raw_targets

    def build(self) -> None:
        super().build()
        if self.raw_targets:
            self.centre.zero_()
            self.scale.fill_(1)

    def uncertainty(self, means: Tensor, log_variances: Tensor) -> Tensor:
        return largest_deviation(log_variances + 2 * self.scale.log())


class MOPO(PenalisedSAC):
    """SAC with rewards r − λ·max over members of ‖predicted std‖. Its rollouts are meant to be short.

    Yu et al., "MOPO: Model-based Offline Policy Optimization", 2020.

    Args:
        raw_targets: Predict in the log's units, as the authors' code does. Standardised targets train faster.
    """

    def __init__(self, raw_targets: bool = True, **settings: Any) -> None:
        self.raw_targets = raw_targets
        super().__init__(**settings)

    def new_model(self) -> Ensemble:
        return MopoEnsemble(self.raw_targets, self.model_settings)

    @property
    def penalty_weight(self) -> float:
        return self.penalty
