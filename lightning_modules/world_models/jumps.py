"""Models the columns that jump: shocks, resets, angles that wrap, and counts that sometimes rise.

Student's likelihood takes jumps for outliers. So a dynamics network learns neither what causes them nor
where they lead, and its noise would give every policy the log's own rate of them.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.distributions import StudentT

from lightning_modules.nn.mixtures import Mixtures
from lightning_modules.nn.soap import Soap, preconditioned
from lightning_modules.world_models.dynamics import BestWeights
from lightning_modules.world_models.dynamics_network import STUDENT_FREEDOM

MIN_UNEXPLAINED = 0.02  # of the variance of a column's changes
# The distance of its standardised errors from a Gaussian (Wasserstein). Uneven noise can pass the first.
MAY_JUMP, SURELY_JUMPS = 0.08, 0.35
MIN_HELD_OUT = 50  # steps
MIN_GAIN = 0.05  # in log-likelihood for each step. Student's loses 0.03 on Gaussian noise
STEPS, CHECK_EVERY, BATCH_SIZE, LEARNING_RATE = 800, 40, 512, 1e-2


class Changes(NamedTuple):
    """Logged changes and a network's predictions, as standardised (steps, continuous columns)."""

    logged: Tensor
    predicted: Tensor
    log_variance: Tensor
    is_known: Tensor  # not blank

    def jumping_columns(self, distance: float) -> list[int]:
        """Return the columns in which the network's errors are large and this far from Gaussian."""
        pairs = enumerate(zip((self.logged - self.predicted).T, self.is_known.T, strict=True))
        return [column for column, (errors, is_known) in pairs if _has_jumps(errors[is_known], distance)]

    def of(self, columns: list[int]) -> "Changes":
        return Changes(*(each[:, columns] for each in self))


class Jumps(NamedTuple):
    """Mixtures that draw some columns' changes in place of the dynamics network."""

    columns: Tensor
    mixtures: Mixtures
    quantiles: Tensor  # of each logged change in its mixture

    @classmethod
    def find(cls, inputs: Tensor, changes: Changes, is_held_out: Tensor) -> Self | None:
        """Fit a mixture to each column that may jump. Keep those that beat the network on held-out steps."""
        tried = changes.jumping_columns(MAY_JUMP)
        if not tried or is_held_out.sum() < MIN_HELD_OUT:
            return None
        changes = changes.of(tried)
        mixtures = _fitted(inputs, changes, is_held_out)
        own = StudentT(STUDENT_FREEDOM, changes.predicted, (changes.log_variance / 2).exp(), False)
        gains = mixtures.log_density(inputs, changes.logged) - own.log_prob(changes.logged)
        wins = gains.where(changes.is_known, math.nan)[is_held_out].nanmean(dim=0) > MIN_GAIN
        if not wins.any():
            return None
        quantiles = mixtures.cdf(inputs, changes.logged).where(changes.is_known, torch.rand_like(own.loc))
        ranks = quantiles[:, wins].argsort(dim=0).argsort(dim=0)
        columns = ranks.new_tensor(tried)[wins]
        return cls(columns, mixtures.keep(wins), (ranks + 0.5).to(inputs) / len(ranks))

    def draw(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """Draw changes at the quantiles of these logged steps, so that columns stay correlated."""
        return self.mixtures.draw(inputs, self.quantiles.index_select(0, rows))


def _has_jumps(errors: Tensor, distance: float) -> bool:
    if not errors.square().mean() > MIN_UNEXPLAINED:
        return False
    gaussian = torch.special.ndtri((torch.arange(len(errors)).to(errors) + 0.5) / len(errors))
    ordered = (errors.sort().values - errors.mean()) / errors.std(correction=0)
    return bool((ordered - gaussian).abs().mean() > distance)


def _fitted(inputs: Tensor, changes: Changes, is_held_out: Tensor) -> Mixtures:
    """Return each column's mixture with the weights that did best on the held-out steps."""

    def losses(rows: Tensor) -> Tensor:
        log_densities = mixtures.log_density(inputs[rows], changes.logged[rows])
        return -2 * (log_densities * changes.is_known[rows]).mean(dim=0)

    with torch.inference_mode(False), torch.enable_grad():
        mixtures = Mixtures(inputs.shape[1], changes.logged).to(inputs)
        best = BestWeights(mixtures, changes.logged.shape[1]).to(inputs)
        optimiser = Soap(preconditioned([{"params": mixtures.parameters()}], weight_decay=0.03), fused=True)
        seen, unseen = (~is_held_out).nonzero()[:, 0], is_held_out.nonzero()[:, 0]
        for step in range(1, STEPS + 1):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * math.cos(step / STEPS * math.pi / 2) ** 2
            losses(seen[torch.randint(len(seen), (BATCH_SIZE,), device=seen.device)]).sum().backward()
            optimiser.step()
            optimiser.zero_grad()
            if step % CHECK_EVERY == 0:
                with torch.no_grad():
                    best.offer(mixtures, losses(unseen))
    return best.network
