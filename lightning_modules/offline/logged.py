"""The log, as SAC draws from it."""

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from datamodules.problem import Problem
from datamodules.spec import returns_to_go
from lightning_modules.offline.rollouts import packed

EARLY_DISCOUNT = 0.98  # by which a step's chance to be drawn as an early one falls with its time


class LoggedSteps:
    """Each logged step, packed as the imagined ones are, with its weight in cloning.

    That weight is the square of the step's rank, from 0 to 1, by its episode's return.
    """

    def __init__(self, problem: Problem, gamma: float) -> None:
        data, log = problem.data, problem.log
        each = data[torch.arange(len(data.rows), device=data.rows.device)]
        self.rows = packed(
            each.observations, each.actions, each.rewards, each.next_observations, each.terminated
        )
        ranks = rankdata(np.repeat(log.returns(1.0), log.lengths)) / log.steps
        self.cloning_weights = torch.tensor(ranks).square().to(data.rewards)
        self.lowest_return = returns_to_go(log, gamma).min()
        sums = (EARLY_DISCOUNT ** data.times[data.usable].double()).cumsum(dim=0)
        self.usable, self.early_chances = data.usable, sums / sums[-1]

    def with_early(self, steps: Tensor, share: float) -> Tensor:
        """Return these steps, with a share of each row replaced by steps from early in the episodes."""
        count = int(share * steps.shape[-1])
        draws = torch.rand(*steps.shape[:-1], count, dtype=torch.float64, device=steps.device)
        early = self.usable[torch.searchsorted(self.early_chances, draws)]
        return torch.cat([early, steps[..., count:]], dim=-1)
