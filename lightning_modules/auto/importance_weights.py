"""The weighted doubly robust estimate, where the log has probabilities and enough effective episodes."""

import math

import torch
from torch import Tensor

from datamodules.discount import total_weight
from lightning_modules.auto import errors, tuning
from lightning_modules.auto.component import Component
from lightning_modules.estimators.doubly_robust import WDR
from lightning_modules.estimators.lower_bound import true_weights
from lightning_modules.estimators.weights import FEW_EPISODES, sizes_and_means, step_weights, thin_sample


def from_weights(wdr: WDR, q: Component) -> Component | None:
    """Correct `q` by importance weights, and keep q's error for the steps that the weights do not reach."""
    problem, log = wdr.problem, wdr.problem.log
    known = true_weights(wdr.given_problem)  # of the real policies, not of their clones
    if not known:
        return None
    weights = torch.stack(
        [known.get(name, torch.zeros(log.steps).double()) for name in problem.spec.policies]
    )
    thin = thin_sample(weights, problem)
    applies = torch.tensor(
        [name in known and not own for name, own in zip(problem.spec.policies, thin, strict=True)]
    )
    if not applies.any():
        return None
    shares, residuals = step_weights(weights, log, normalise=True), wdr.residuals()
    terms = shares * residuals
    times = torch.from_numpy(log.times)
    by_time = terms.new_zeros(len(terms), int(times.max()) + 1).index_add(1, times, terms)
    pulls = (terms - shares * by_time[:, times]) * log.steps  # the weights of each time are normalised
    noise = errors.of_mean(problem, pulls, torch.arange(log.steps))
    values = (q.values + terms.sum(dim=1)).where(applies, torch.nan)
    unseen = _past_limits(wdr, shares).where(_stay_sound(wdr, weights), 1.0)
    return Component.of("wdr", values, noise, q.start_errors).widened(
        unseen * q.error, "unseen", problem.seed
    )


def _stay_sound(wdr: WDR, weights: Tensor) -> Tensor:
    """Return whether each policy's weights are spread out and average about 1 at every time that counts."""
    counted = slice(wdr.spec.horizon or math.ceil(tuning.CHECKED_HORIZONS * wdr.spec.effective_horizon))
    sizes, means = sizes_and_means(weights, wdr.problem.log)
    return ((sizes >= FEW_EPISODES) & ((means - 1).abs() < tuning.MAX_WEIGHT_DRIFT))[:, counted].all(dim=1)


def _past_limits(wdr: WDR, shares: Tensor) -> Tensor:
    """Return each policy's share of the discount's weight that lies past a time limit."""
    log, spec = wdr.problem.log, wdr.spec
    left = (1 - total_weight(spec.gamma, log.lengths) / spec.effective_horizon).clip(min=0) * ~log.terminated
    return shares[:, log.last_steps] @ torch.from_numpy(left)
