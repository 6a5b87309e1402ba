"""Warnings about what a log never shows: actions that policies take, and the outcomes of last steps."""

import math

import numpy as np
import torch
from torch import Tensor

from datamodules.batches.choices import choices_at
from datamodules.discount import total_weight
from datamodules.findings import Finding
from datamodules.log import Log
from datamodules.problem import Problem

UNTRIED_SHARE = 0.01
BARRED_SHARE = 1e-4
UNFINISHED_SHARE = 0.02
UNUSED_SHARE = 0.05
OUT_OF_RANGE_SHARE = 0.05
MATCHED_SHARE = 0.05
MATCH_DISTANCE = 0.5  # a root mean square, in standard deviations of the logged actions


def coverage_warnings(problem: Problem) -> list[list[str]]:
    """Return each policy's findings about actions that it takes and the log does not."""
    choices = problem.choices[0].index_select(1, problem.data.rows)
    check = _untried_actions if problem.spec.action_count else _actions_out_of_range
    findings = [check(problem, each) for each in choices]
    for own, is_unmatched in zip(findings, are_unmatched(problem).tolist(), strict=True):
        if is_unmatched:
            own.append(Finding("unmatched_actions", limit=MATCHED_SHARE))
    if problem.log.allowed is not None:
        barred = ~torch.tensor(problem.log.allowed, device=choices.device)[problem.data.rows]
        shares = (choices * barred).sum(dim=2).mean(dim=1)
        for own, share in zip(findings, shares, strict=True):
            if share > BARRED_SHARE:
                own.append(Finding("takes_barred_action", share=share))
    return findings


def state_warnings(problem: Problem) -> list[str]:
    """Warn if the state may still lack something, or holds a clock that runs past the logged episodes."""
    findings: list[str] = [each for each in problem.history.findings if each.severity != "note"]
    if problem.history.clock and (unseen := _weight_past_the_log(problem)) > UNUSED_SHARE:
        findings.append(Finding("past_logged_time", steps=problem.log.lengths.max(), share=unseen))
    return findings


def frame_warnings(problem: Problem) -> list[str]:
    """Warn if a state is one grey or colour frame of a longer episode. No test on images finds a speed."""
    log = problem.log
    is_single = log.has_images and problem.spec.stacked_frames == 1 and not problem.history.depth
    is_single = is_single and math.prod(log.observation_shape[:-2]) in (1, 3)
    return [Finding("single_frames")] if is_single and log.lengths.max() > 1 else []


def memory_warnings(problem: Problem, policy: str) -> list[str]:
    """Warn if a policy's memory, such as a count of steps, goes on to values at which no step is logged."""
    log, columns = problem.log, problem.states.memory_columns.get(policy)
    if columns is None or (unseen := _weight_past_the_log(problem)) <= UNUSED_SHARE:
        return []
    memories, longest = np.asarray(log.observations)[:, columns], log.lengths.max()
    logged = memories[log.rows]
    final = memories[log.rows[(log.times == longest - 1) & ~log.step_terminated] + 1]
    is_new = ((final < logged.min(axis=0)) | (final > logged.max(axis=0))).any(axis=1)
    return [Finding("memory_past_logged_time", steps=longest, share=unseen)] if is_new.mean() > 0.5 else []


def _weight_past_the_log(problem: Problem) -> float:
    """Return the share of the discount's weight after the longest episodes, or 0 if they all terminate."""
    log, longest = problem.log, int(problem.log.lengths.max())
    if log.terminated[log.lengths == longest].all():
        return 0.0
    return 1 - total_weight(problem.gamma, longest) / problem.spec.effective_horizon


def unfinished_warnings(problem: Problem, share: float) -> list[str]:
    """Warn if a sum with no discount and no horizon stops while this share of the episodes goes on."""
    if problem.is_open_ended and share > UNFINISHED_SHARE:
        return [Finding("outlasts_the_log", steps=problem.horizon, share=share)]
    return []


def are_unmatched(problem: Problem) -> Tensor:
    """Flag the policies whose actions hardly ever match those in a log of images.

    On vectors a model can bridge that gap, and `auto` tests it.
    """
    if not problem.log.has_images or problem.spec.action_count:
        return torch.zeros(len(problem.candidates), dtype=torch.bool)
    return matched_shares(problem) < MATCHED_SHARE


def matched_shares(problem: Problem) -> Tensor:
    """Return the share of logged actions near each policy's draw, allowing for the policy's own noise."""
    data, logged = problem.data, problem.spec.actions

    def distances(one: Tensor, other: Tensor) -> Tensor:
        one, other = (each.cpu().clamp(logged.low, logged.high) for each in (one, other))
        return ((one - other) / logged.std).square().mean(dim=-1).sqrt()

    own = distances(*choices_at(problem.candidates, data.policy_sample, 2, problem.seed)).median(dim=1).values
    to_log = distances(problem.choices[0].index_select(1, data.rows), data.actions)
    return (to_log <= own.clamp(min=MATCH_DISTANCE)[:, None]).float().mean(dim=1)


def unused_steps_warnings(log: Log) -> list[str]:
    """Warn if it matters that steps with no next observation cannot be learned from."""
    unused = ~log.step_has_next & ~log.step_terminated
    if unused.all() or not unused.any():
        return []
    used, rewards = log.rewards[~unused], log.rewards[unused]
    slack = 0.1 * (used.max() - used.min())
    if ((rewards < used.min() - slack) | (rewards > used.max() + slack)).mean() > UNUSED_SHARE:
        return [Finding("unused_last_rewards", steps=unused.sum())]
    if unused.mean() > UNUSED_SHARE and log.terminated.any():
        return [Finding("unused_last_steps", steps=unused.sum())]
    return []


def _untried_actions(problem: Problem, probabilities: Tensor) -> list[str]:
    data, count = problem.data, problem.spec.action_count
    untried = probabilities.mean(dim=0) * (data.actions.bincount(minlength=count) == 0)
    if untried.sum() > UNTRIED_SHARE:
        return [Finding("takes_untried_action", actions=untried.nonzero()[:, 0], share=untried.sum())]
    return []


def _actions_out_of_range(problem: Problem, actions: Tensor) -> list[str]:
    logged = problem.spec.actions
    slack = 0.01 * (logged.high - logged.low)
    actions = actions.cpu()
    share = ((actions < logged.low - slack) | (actions > logged.high + slack)).any(dim=1).float().mean()
    return [Finding("actions_out_of_range", share=share)] if share > OUT_OF_RANGE_SHARE else []
