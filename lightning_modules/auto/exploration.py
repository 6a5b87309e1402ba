"""The part of a logger's clone that acts at random now and then, as in ε-greedy exploration."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

MIN_CHANCE = 0.02  # rarer exploration costs a clone too little to model. The chances are learned from here
GAIN = 4.0  # lets them move far within a short fit


class Exploration(nn.Module):
    """Learns how often a whole action is uniform over the logged range, from the code of its episode.

    A Gaussian would spread those actions' noise over all steps, and its clone could earn half as much.
    The chance reads no state, or it would grow wherever the clone fits poorly.

    It also learns how often a single column strays from the Gaussian. Where many do, the policy's noise is
    merely wide or skewed, and what looks like exploration is discounted.
    """

    def __init__(self, code_size: int) -> None:
        super().__init__()
        self.weights, self.is_found = nn.Parameter(torch.zeros(1 + code_size, 2)), False

    def chances(self, codes: Tensor) -> Tensor:
        of_random, of_stray = self._logits(codes)
        return of_random.sigmoid() * (1 - of_stray.sigmoid())

    def forward(self, gaussian: Tensor, uniform: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Return each action's log-likelihood, and the chance that it was random. Both are (actions, 1).

        `gaussian` and `uniform` hold the log-likelihood of each of its columns under those two laws.
        """
        of_random, of_stray = self._logits(codes.detach())
        columns = torch.logaddexp(logsigmoid(-of_stray) + gaussian.detach(), logsigmoid(of_stray) + uniform)
        if_usual = logsigmoid(-of_random) + columns.sum(dim=1, keepdim=True)
        if_random = logsigmoid(of_random) + uniform.sum(dim=1, keepdim=True)
        were_random = (if_random - if_usual).sigmoid() * (1 - of_stray.sigmoid())
        return if_usual.logaddexp(if_random), were_random.detach()

    def _logits(self, codes: Tensor) -> tuple[Tensor, ...]:
        learned = GAIN * (self.weights[0] + codes @ self.weights[1:])
        return (math.log(MIN_CHANCE / (1 - MIN_CHANCE)) + learned).chunk(2, dim=1)

    def get_extra_state(self) -> Tensor:  # a buffer would make rollouts on a GPU wait at each step
        return torch.tensor(self.is_found)

    def set_extra_state(self, state: Tensor) -> None:
        self.is_found = bool(state)
