"""Equations that every logged observation obeys, such as cos² + sin² = 1, and that rollouts must keep."""

import math

import torch
from torch import Tensor

MAX_ROWS = 8192
ROWS_PER_TERM = 20  # with fewer, an equation could hold by chance
EXACT = 1e-9  # the variance that rounding to float32, or to five digits, leaves
DAMPING = 1e-3


class Constraints:
    """The exact linear relations among some columns and their squares.

    The model was never trained on an observation that breaks one, so a rollout that does soon diverges.
    """

    def __init__(self, logged: Tensor, columns: Tensor) -> None:
        rows = logged[:: math.ceil(len(logged) / MAX_ROWS)].double()
        self.columns = columns[(rows[:, columns] % 1 != 0).any(dim=0)]
        rows = rows[:, self.columns]
        self.mean = rows.mean(dim=0)
        self.std = (rows - self.mean).square().mean(dim=0).sqrt().clamp(min=1e-12)
        terms = self._terms(rows)
        self.centre = terms.mean(dim=0)
        variances, directions = torch.linalg.eigh((terms - self.centre).T @ (terms - self.centre) / len(rows))
        is_shown = len(rows.sum(dim=1).unique()) >= ROWS_PER_TERM * terms.shape[1]
        self.equations = directions[:, (variances < EXACT) & is_shown]  # (terms, equations)

    def restored(self, observations: Tensor) -> Tensor:
        """Move each row towards the nearest that obeys the equations, by one Gauss-Newton step."""
        if not self.equations.numel():
            return observations
        terms = self._terms(observations[:, self.columns])
        linear, squared = self.equations.chunk(2)
        slopes = linear + 2 * terms[:, : len(linear), None] * squared
        gram = slopes.mT @ slopes + DAMPING * torch.eye(
            slopes.shape[2], dtype=slopes.dtype, device=slopes.device
        )
        gaps = ((terms - self.centre) @ self.equations)[..., None]
        steps = slopes @ torch.linalg.solve_ex(gram, gaps).result  # `solve` waits for a GPU
        return observations.index_add(1, self.columns, (steps[..., 0] * -self.std).to(observations))

    def _terms(self, rows: Tensor) -> Tensor:
        scaled = (rows - self.mean) / self.std
        return torch.cat([scaled, scaled.square()], dim=1)
