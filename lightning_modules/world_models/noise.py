"""The noise of a dynamics network's step, drawn from its own errors on the log."""

import math

import torch
from torch import Tensor

from datamodules.batches.blocks import folds_of
from datamodules.batches.seeding import seeded
from datamodules.problem import Problem
from lightning_modules.nn.features import joined
from lightning_modules.world_models.dynamics_network import DynamicsNetwork, Prediction
from lightning_modules.world_models.jumps import SURELY_JUMPS, Changes, Jumps

MAX_NOISE_ROWS = 32_768
MAX_IMPUTING_ROWS, IMPUTING_RIDGE = 4096, 10.0
NOISE_CANDIDATES = 16  # of those rows, for each step's noise
MAX_LOG_VARIANCE_GAP = 0.5  # between steps that count as equally uncertain
MAX_REGIMES = 512


class Noise:
    """Resamples the model's standardised errors on the log, from steps of similar predicted variance.

    That keeps the noise's shape and the correlations between columns. Columns that jump have their own model.
    `is_held_out` marks the log's steps that the network was not trained on.
    """

    def __init__(self, model: DynamicsNetwork, problem: Problem, is_held_out: Tensor | None = None) -> None:
        usable = problem.data.usable
        batch = problem.data[usable[:: math.ceil(len(usable) / MAX_NOISE_ROWS)]]
        predicted, shown = model.consensus(batch.observations, batch.actions), model.shows_arrival(batch)
        logged, known = model.changes(batch), model.known_cells(batch)
        is_known = torch.ones_like(logged) if known is None else known[:, model.continuous]
        parts = logged, predicted.change[0], predicted.log_variance[0], is_known > 0
        changes = Changes(*(each[shown] for each in parts))
        errors, self.features = changes.logged - changes.predicted, model.features
        self.jumps, self.ignored_jumps = None, 0  # the latter counts columns
        self.is_silent = model.likelihood == "squared" or errors.numel() == 0
        if self.is_silent:
            return
        self.levels = changes.log_variance.mean(dim=1)
        self.errors = errors * (-changes.log_variance / 2).exp()
        self.largest, self.range = errors.abs().amax(dim=0), changes.logged.aminmax(dim=0)
        self.regimes = Regimes(changes.log_variance) if problem.spec.predicted.is_wide else None
        if known is not None:
            self.errors = imputed(self.errors, changes.is_known)
        if model.likelihood != "student":
            return
        if model.errors_are_noise:
            if is_held_out is None:
                is_held_out = folds_of(problem.log, 10, problem.seed).to(shown.device) == 0
            inputs = self._inputs(batch.observations, batch.actions)[shown]
            with seeded(problem.seed, "jumps"):
                self.jumps = Jumps.find(inputs, changes, is_held_out[batch.steps][shown])
        modelled = self.jumps.columns.tolist() if self.jumps else []
        self.ignored_jumps = len({*changes.jumping_columns(SURELY_JUMPS)} - {*modelled})

    def added_to(self, predicted: Prediction, observations: Tensor, actions: Tensor) -> Tensor:
        """Draw the standardised changes of the continuous columns, around one network's prediction."""
        change, log_variance = predicted.change[0], predicted.log_variance[0]
        if self.is_silent:
            return change
        rows = self._rows_like(log_variance)
        errors = self.errors.index_select(0, rows) * (log_variance / 2).exp()
        change = change + errors.clamp(-self.largest, self.largest)
        if self.jumps is None:
            return change
        columns, drawn = self.jumps.columns, self.jumps.draw(self._inputs(observations, actions), rows)
        return change.index_copy(1, columns, drawn.clamp(*(side[columns] for side in self.range)))

    def _rows_like(self, log_variance: Tensor) -> Tensor:
        """Take the first candidate that is alike, so that two models or policies mostly share their noise."""
        rows = torch.randint(
            len(self.levels), (len(log_variance), NOISE_CANDIDATES), device=log_variance.device
        )
        if self.regimes:
            rows = self.regimes.moved(rows, log_variance)
        gaps = (self.levels.take(rows) - log_variance.mean(dim=1, keepdim=True)).abs()
        chosen = gaps.clamp(min=MAX_LOG_VARIANCE_GAP).argmin(dim=1, keepdim=True)
        return rows.gather(1, chosen)[:, 0]

    def _inputs(self, observations: Tensor, actions: Tensor) -> Tensor:
        return joined(self.features.of_observations(observations), self.features.of_actions(actions))


class Regimes:
    """Groups logged steps by which columns are uncertain, as when a hand is free or holds a handle.

    With many columns, steps of one mean variance differ widely in that. An error that was a large surprise
    in a quiet column would be scaled into an impossible jump where that column is uncertain.
    """

    def __init__(self, log_variances: Tensor) -> None:
        shuffled = torch.randperm(len(log_variances), generator=torch.Generator().manual_seed(0))
        sample = log_variances[shuffled[:MAX_REGIMES]]
        are_alike = torch.cdist(sample, sample) < MAX_LOG_VARIANCE_GAP * math.sqrt(sample.shape[1])
        self.centres = sample[~are_alike.tril(-1).any(dim=1)]
        self.norms = self.centres.square().sum(dim=1)
        regimes = torch.cat([self._nearest(chunk) for chunk in log_variances.split(MAX_REGIMES)])
        self.rows, self.sizes = regimes.argsort(stable=True), regimes.bincount()
        self.firsts = self.sizes.cumsum(dim=0) - self.sizes

    def moved(self, rows: Tensor, log_variance: Tensor) -> Tensor:
        """Turn each step's random rows of the whole log into random rows of its own regime."""
        regimes = self._nearest(log_variance)[:, None]
        return self.rows[self.firsts[regimes] + rows % self.sizes[regimes]]

    def _nearest(self, log_variances: Tensor) -> Tensor:
        return torch.addmm(self.norms, log_variances, self.centres.T, alpha=-2).argmin(dim=1)


def imputed(errors: Tensor, is_known: Tensor) -> Tensor:
    """Impute the errors that blanks hide, by a regression on the fuller columns plus a random residual."""
    order = is_known.sum(dim=0).argsort(descending=True, stable=True)
    for place, index in enumerate(order):
        column, known = errors[:, index], is_known[:, index]
        if known.all() or not known.any():
            column[~known] = 0
            continue
        others, fitted = errors[:, order[:place]], known.nonzero()[:MAX_IMPUTING_ROWS, 0]
        gram = others[fitted].T @ others[fitted] + IMPUTING_RIDGE * torch.eye(place).to(errors)
        expected = others @ torch.linalg.solve(gram, others[fitted].T @ column[fitted])
        residuals = (column - expected)[known]
        drawn = residuals[torch.randint(len(residuals), (len(column),), device=errors.device)]
        column[~known] = (expected + drawn)[~known]
    return errors
