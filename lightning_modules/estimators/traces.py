"""Multi-step targets from logged steps that another policy took, with no need for its probabilities.

A target adds the Bellman errors of the steps that follow it in the log, each times a trace. The true Q stays
a fixed point for any trace that ignores its step's outcome: Munos et al., "Safe and Efficient Off-Policy
Reinforcement Learning", 2016.
"""

import torch
from torch import Tensor

from datamodules.batches.transitions import Batch, Transitions
from datamodules.problem import Problem


def runs_from(data: Transitions, steps: Tensor, length: int) -> Batch:
    """Return the `length` usable steps from each of these on, with all the first ones first."""
    places = torch.searchsorted(data.usable, steps) + torch.arange(length, device=steps.device)[:, None]
    return data[data.usable[places.flatten() % len(data.usable)]]


def trace_coefficients(problem: Problem, batch: Batch, draw: int, action_std: Tensor) -> Tensor:
    """Return (policies, batch), from 0 to 1: how like each policy's own the logged action is.

    For discrete actions it is the policy's probability, as in Tree Backup (Precup et al., 2000). For
    continuous ones it falls with the distance from a draw of the policy, in units of `action_std`.
    """
    rows = problem.data.rows[batch.steps]
    choices = problem.choices[draw % len(problem.choices)].index_select(1, rows)
    if problem.spec.action_count:
        return choices.gather(2, batch.actions.expand(len(choices), -1)[..., None])[..., 0]
    gaps = (choices - batch.actions) / action_std
    return (-gaps.square().mean(dim=2)).exp()


def later_errors(errors: Tensor, traces: Tensor) -> Tensor:
    """Sum the errors that follow each step of a run, each times the traces that lead to it.

    `errors` and the result are (policies, length, runs). `traces` has one step less: the first has none.
    """
    sums = torch.zeros_like(errors)
    for time in reversed(range(traces.shape[1])):
        sums[:, time] = traces[:, time] * (errors[:, time + 1] + sums[:, time + 1])
    return sums
