"""Warnings about policies that do what the log never shows. They hold for every estimator."""

import torch
from torch import Tensor

from datamodules.problem import Problem

UNTRIED_SHARE = 0.01
UNTRIED_HERE_SHARE = 0.05
OUT_OF_RANGE_SHARE = 0.05


def coverage_warnings(problem: Problem) -> list[list[str]]:
    """For each policy."""
    choices = problem.choices[0].index_select(1, problem.data.rows)
    check = _untried_actions if problem.spec.action_count else _actions_out_of_range
    return [check(problem, each) for each in choices]


def _untried_actions(problem: Problem, probabilities: Tensor) -> list[str]:
    data, count = problem.data, problem.spec.action_count
    untried = probabilities.mean(dim=0) * (data.actions.bincount(minlength=count) == 0)
    if untried.sum() > UNTRIED_SHARE:
        actions = ", ".join(str(action) for action in untried.nonzero()[:, 0].tolist()[:10])
        return [
            f"The log never tried action {actions}, which this policy takes {untried.sum():.0%} of the time: "
            "its value is a guess."
        ]
    if problem.spec.is_tabular:
        states = data.observations.unique(dim=0, return_inverse=True)[1][data.rows]
        tried = torch.zeros(int(states.max()) + 1, count, dtype=torch.bool, device=states.device)
        tried[states, data.actions] = True
        share = (probabilities * ~tried[states]).sum(dim=1).mean()
        if share > UNTRIED_HERE_SHARE:
            return [f"{share:.0%} of this policy's actions are ones that the log never tried in that state."]
    return []


def _actions_out_of_range(problem: Problem, actions: Tensor) -> list[str]:
    logged = problem.spec.actions
    slack = 0.01 * (logged.high - logged.low)
    actions = actions.cpu()
    share = ((actions < logged.low - slack) | (actions > logged.high + slack)).any(dim=1).float().mean()
    if share > OUT_OF_RANGE_SHARE:
        return [
            f"{share:.0%} of this policy's actions lie outside the range of the log's. Networks see them "
            "clipped to that range, which is right only if the environment clips them too."
        ]
    return []
