"""Behaviour cloning."""

from collections.abc import Sequence

from torch import Tensor

from datamodules.batches.transitions import Batch
from lightning_modules.offline.learner import Learner
from lightning_modules.world_models.dynamics import Optimiser

EDGE = 1e-3  # of the range: an action on a bound lies infinitely far out before tanh


class BehaviourCloning(Learner):
    """Maximises mean log π(a|s) over the log."""

    def __init__(
        self,
        steps: int | None = None,
        batch_size: int = 256,
        learning_rate: float = 3e-3,
        widths: Sequence[int] = (128, 128),
        snapshots: int = 5,
        optimiser: Optimiser = "adam",
    ) -> None:
        super().__init__(steps, batch_size, learning_rate, widths, snapshots, optimiser)
        self.save_hyperparameters()

    def default_steps(self) -> int:
        return 10_000

    def loss(self, batch: Batch) -> Tensor:
        low, high = self.actor.low, self.actor.high
        actions = batch.actions.clamp(low.lerp(high, EDGE), high.lerp(low, EDGE))
        return -self.actor(batch.observations.float()).log_prob(actions).mean()
