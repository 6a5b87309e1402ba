"""Tests of any world model, which run it from logged observations on the logged actions."""

import torch
from torch import Tensor

from datamodules.batches.sequences import Windows, sampled_windows
from datamodules.batches.transitions import chunk_size
from datamodules.findings import Finding
from datamodules.problem import Problem
from lightning_modules.world_models.rollouts import WorldModel

WINDOWS, DRAWS, MAX_LENGTH = 256, 4, 100
MAX_UNEXPLAINED = 0.3  # of the variance of logged returns
ENDINGS_FACTOR, MIN_ENDINGS = 2.0, 10
MIN_ACTION_GAIN = 0.4  # of the squared error. Accurate models of dm_control's tasks gained a half or more


def follow_actions(model: WorldModel, observations: Tensor, actions: Tensor) -> Tensor:
    """Return (2, time, rows): the rewards and the chances of endings under (time, rows) actions."""
    state, predicted = model.start(observations), []
    for taken in actions:
        state, rewards, endings, _ = model.step(state, taken)
        predicted.append(torch.stack([rewards, endings]))
    return torch.stack(predicted, dim=1)


def prediction_warnings(model: WorldModel, problem: Problem) -> list[str]:
    """Return findings if the model predicts the logged returns or endings poorly."""
    windows = _windows(problem, WINDOWS)
    rewards, endings = _predicted(model, problem, windows)
    logged, warnings = windows.unbroken[1:], list[str]()
    errors, deviations = (
        _return_errors(each, windows, problem.gamma)
        for each in (rewards.mean(dim=0), problem.spec.rewards.mean.item())
    )
    unexplained = errors.square().mean() / deviations.square().mean()
    if problem.spec.rewards.high > problem.spec.rewards.low and unexplained > MAX_UNEXPLAINED:
        warnings.append(Finding("poor_world_model", explained=max(0, 1 - unexplained), length=len(logged)))

    foreseen = (1 - (1 - endings * logged).prod(dim=1)).mean(dim=0).sum().item()
    seen = (windows.terminated[1:] & logged).sum().item()
    if max(foreseen, seen) > max(MIN_ENDINGS, ENDINGS_FACTOR * min(foreseen, seen)):
        code = "endings_miscounted_by_rule" if problem.spec.has_ending_rule else "endings_miscounted"
        warnings.append(Finding(code, foreseen=foreseen, logged=seen))
    return warnings


def action_warnings(model: WorldModel, problem: Problem) -> list[str]:
    """Return a finding if the model predicts logged returns almost as well from other steps' actions.

    Such a model gives every policy about the log's own value. An ending that it predicts too early counts as
    lost reward, as there may be no other sign of an action.
    """
    windows = _windows(problem, 2 * WINDOWS)

    def squared_error(actions: Tensor) -> float:
        """Of the expected return: the draws' own noise is taken off."""
        rewards, endings = _predicted(model, problem, windows._replace(actions=actions))
        errors = _return_errors(rewards * _survival(endings), windows, problem.gamma)
        return (errors.mean(dim=0).square() - errors.var(dim=0) / DRAWS).mean().item()

    own, other = squared_error(windows.actions), squared_error(windows.actions.roll(1, dims=1))
    gain = 1 - own / other if other > 0 else 0.0
    return [Finding("model_misses_actions", gain=max(gain, 0.0))] if gain < MIN_ACTION_GAIN else []


def _windows(problem: Problem, count: int) -> Windows:
    return sampled_windows(problem.data, count, min(round(problem.spec.effective_horizon), MAX_LENGTH))


def _predicted(model: WorldModel, problem: Problem, windows: Windows) -> Tensor:
    """Return (2, draws, time, windows): the rewards and the chances of endings under the windows' actions."""
    pool, size = problem.data.observations, chunk_size(problem.data.observations)
    chunks = list(zip(windows.rows[0].split(size), windows.actions[1:].split(size, dim=1), strict=True))
    draws = ([follow_actions(model, pool[rows], actions) for rows, actions in chunks] for _ in range(DRAWS))
    return torch.stack([torch.cat(parts, dim=2) for parts in draws], dim=1)


def _survival(endings: Tensor) -> Tensor:
    """Return the chance of reaching each step, from (draws, time, windows) chances of ending."""
    return torch.cat([torch.ones_like(endings[:, :1]), 1 - endings[:, :-1]], dim=1).cumprod(dim=1)


def _return_errors(rewards: Tensor | float, windows: Windows, gamma: float) -> Tensor:
    """Return the discounted sum of these rewards less the logged ones, for as long as each episode ran."""
    logged = windows.unbroken[1:]
    weights = logged * gamma ** torch.arange(len(logged), device=logged.device)[:, None]
    return (weights * (rewards - windows.rewards[1:])).sum(dim=-2)
