"""A cheap check of whether a policy leaves the log: how often it acts as the logger hardly ever does."""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot, silu

from datamodules.batches.blocks import folds_of
from datamodules.batches.seeding import seeded
from datamodules.findings import Finding
from datamodules.problem import Problem

MIN_STEPS, MAX_STEPS = 200, 8192  # that the check looks at
STEPS_PER_FEATURE, MAX_FEATURES = 20, 256
USUAL_QUANTILE = 0.95  # of the logged actions' surprises
MIN_SURPRISE = math.log(20)  # an action with a twentieth of the likeliest one's density is not unusual
UNUSUAL_SHARE = 0.25  # 19 of FQE's 20 large misses on the tuning logs had more


def unusual_action_warnings(problem: Problem) -> list[list[str]]:
    """Return a finding for each policy that often takes actions that the logger seldom takes there.

    Images have a check of their own.
    """
    if problem.log.has_images or problem.log.steps < MIN_STEPS:
        return [[] for _ in problem.candidates]
    with seeded(problem.seed, "unusual actions"):
        shares = _unusual_shares(problem)
    return [[Finding("unusual_actions", share=share)] if share > UNUSUAL_SHARE else [] for share in shares]


def _unusual_shares(problem: Problem) -> Tensor:
    """Clone the logger by regression, and judge each policy's actions by the clone on held-out steps."""
    data, spec = problem.data, problem.spec.markov
    steps = torch.randperm(problem.log.steps)[:MAX_STEPS]
    held_out = folds_of(problem.log, 4, problem.seed)[steps] == 0
    rows = data.rows[steps]
    states = data.observations[rows].reshape(len(rows), -1)[:, : len(spec.categorical)].cpu()
    logged, choices = data.actions[steps].cpu(), problem.choices[0][:, rows[held_out]].cpu()
    logged = one_hot(logged, spec.action_count) if spec.action_count else logged
    means = _regressed((states - spec.observations.mean) / spec.observations.std, logged.double(), held_out)
    logged = logged[held_out]

    # An action's surprise is how far its log density lies below that of the clone's likeliest action.
    if spec.action_count:
        surprises = (means.amax(dim=1, keepdim=True) / means.clamp(min=1e-3)).log()
        return (choices * (surprises > _limit((surprises * logged).sum(dim=1)))).sum(dim=2).mean(dim=1)
    actions = torch.cat([logged[None], choices.clamp(spec.actions.low, spec.actions.high)])
    gaps = (actions - means) / spec.actions.std
    covariance = gaps[0].T @ gaps[0] / len(logged) + 1e-4 * torch.eye(gaps.shape[2])
    surprises = (gaps @ covariance.inverse() * gaps).sum(dim=2) / 2
    return (surprises[1:] > _limit(surprises[0])).float().mean(dim=1)


def _limit(logged_surprises: Tensor) -> Tensor:
    return logged_surprises.quantile(USUAL_QUANTILE).clamp(min=MIN_SURPRISE)


def _regressed(inputs: Tensor, targets: Tensor, held_out: Tensor) -> Tensor:
    """Return the held-out predictions of a ridge regression on one layer of random features."""
    width = min(len(inputs) // STEPS_PER_FEATURE, MAX_FEATURES)
    mixes = torch.randn(inputs.shape[1], width) * 1.5 / math.sqrt(inputs.shape[1])
    features = silu(inputs.float() @ mixes + torch.randn(width)).double()
    features = torch.cat([features, torch.ones(len(inputs), 1)], dim=1)
    fitted = features[~held_out]
    gram = fitted.T @ fitted + 1e-6 * len(fitted) * torch.eye(width + 1)
    return features[held_out] @ torch.linalg.solve(gram, fitted.T @ targets[~held_out])
