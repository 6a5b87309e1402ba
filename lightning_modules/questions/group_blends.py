"""Moves `auto`'s blend to a group's start states, and tests it on the group's own steps."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.problem import Problem
from datamodules.readers.tables.roles import column_key
from lightning_modules.auto import errors, residuals, tuning
from lightning_modules.auto.blend import Blend, reward_scale
from lightning_modules.auto.component import Component
from lightning_modules.auto.ensemble import Rollouts
from lightning_modules.auto.estimator import Auto
from lightning_modules.auto.matching import Matcher
from lightning_modules.auto.residuals import Bias
from lightning_modules.representation.bcrl import BCRL
from lightning_modules.world_models.returns import Visits, summarise_rollouts
from lightning_modules.world_models.table import TabularMdp

MIN_ROLLOUTS, ENOUGH_ROLLOUTS = 64, 256  # from a group's starts
MIN_TESTED_STEPS = 2048


class Group(NamedTuple):
    column: str
    label: str
    episodes: np.ndarray  # their places in the whole log
    problem: Problem  # of these alone

    @property
    def is_observed(self) -> bool:
        log = self.problem.states.logged
        return not log.has_images and column_key(self.column) in (column_key(f.name) for f in log.columns)


class Occupancy(NamedTuple):
    """Where the policies go from a group's starts. Each has a row for each policy."""

    weights: Tensor  # on the group's tested steps
    lengths: Tensor
    uncovered: Tensor | None
    returns: Tensor | None = None  # in the model
    starts: Tensor = torch.empty(0)  # of those returns: places among the group's episodes


def blends_in(groups: Sequence[Group], auto: Auto) -> list[Blend | None]:
    """Return each group's blend, or None if no step of the group has a known outcome to test it on."""
    problem, q = auto.problem, auto.q
    model = auto.blend.rollouts and auto.blend.rollouts.simulation
    tested = [group for group in groups if len(group.problem.data.usable)]
    most = max(tuning.MAX_TESTED_STEPS // len(tested), MIN_TESTED_STEPS)
    places = [_subsample(group.problem.data.usable, most) for group in tested]  # among the group's own steps
    steps = [_steps_of(problem, group)[own] for group, own in zip(tested, places, strict=True)]
    every = torch.cat(steps)
    misses = residuals.of_model(model, q, problem.data[every]) if model else residuals.of_q(q, every)

    by_start = dict.fromkeys(auto.blend.components, q.values_from(problem.data.starts).cpu())
    if "bcrl" in by_start:
        by_start["bcrl"] = auto.stage("bcrl", BCRL).values_from(problem.data.starts).cpu()
    parts = tested, places, misses.split([*map(len, steps)], dim=1), _occupancies(auto, tested, steps)
    blends = {each[0][:2]: _moved(auto, by_start, *each) for each in zip(*parts, strict=True)}
    return [blends.get(group[:2]) for group in groups]


def _moved(
    auto: Auto, by_start: dict[str, Tensor], group: Group, places: Tensor, misses: Tensor, where: Occupancy
) -> Blend:
    """Return a group's blend, from the residuals (`misses`) at the `places` among its steps."""
    problem, whole, alone = auto.problem, auto.blend, group.problem
    bias = Bias.of(alone, misses, places, where.weights, where.lengths)
    noise, shift = bias.errors.nan_to_num(nan=0.0), torch.zeros(())
    if group.is_observed:  # the noise of all its steps, less what the whole log's error holds of it
        noise *= math.sqrt(len(places) / alone.log.steps - len(places) / problem.log.steps)
    else:  # the fits pool it with the others, so only its residuals show how it differs
        shift = (bias.amounts**3 / (bias.amounts**2 + errors.size(noise) ** 2)).nan_to_num(nan=0.0)

    components = {}
    for name, part in whole.components.items():
        if name == "model" and where.returns is not None:
            values = where.returns.mean(dim=1)
            start_errors = errors.of_starts(alone, where.returns, where.starts)
        else:
            own = by_start[name][:, group.episodes]
            values = part.values + own.mean(dim=1) - by_start[name].mean(dim=1)
            start_errors = errors.of_starts(alone, own)
        components[name] = Component.of(name, values + shift, part.fit_errors + noise, start_errors)

    def mixed(field: str) -> Any:
        pairs = ((whole.answer.shares[name], getattr(part, field)) for name, part in components.items())
        return sum((share * each).where(share > 0, 0.0) for share, each in pairs)

    answer = replace(whole.answer, values=mixed("values"), start_errors=mixed("start_errors"))
    answer = replace(answer, fit_errors=answer.fit_errors + noise).widened(bias.shown, "group", problem.seed)
    if where.uncovered is not None and whole.uncovered is not None:
        unknown = (where.uncovered - whole.uncovered).clamp(min=0) * where.lengths * reward_scale(problem)
        answer = answer.widened(unknown * tuning.UNCOVERED_REWARD_ERROR, "off the group", problem.seed)
    return replace(whole, answer=answer, components=components, uncovered=where.uncovered)


def _occupancies(auto: Auto, groups: Sequence[Group], steps: list[Tensor]) -> Iterator[Occupancy]:
    problem, policies = auto.problem, len(auto.spec.policies)
    if auto.blend.rollouts:
        yield from _in_model(problem, auto.blend.rollouts, groups, steps)
    elif auto.q.is_exact:
        whole = TabularMdp(problem)
        whole.rewards = torch.ones_like(whole.rewards)  # so that a value is a length
        lengths = whole.start_values().cpu()
        for group, own in zip(groups, steps, strict=True):
            table = copy.copy(whole)
            table.starts = whole.starts[group.episodes]
            ratios = table.ratios()[:, torch.searchsorted(problem.data.usable, own)].cpu() + 1e-12
            weights, length = ratios / ratios.sum(dim=1, keepdim=True), lengths[:, group.episodes].mean(dim=1)
            yield Occupancy(weights, length, table.guessed_shares().cpu())
    else:
        for own in steps:
            weights = torch.ones(policies, len(own)) / len(own)
            yield Occupancy(weights, torch.full((policies,), auto.q.length), None)


def _in_model(
    problem: Problem, whole: Rollouts, groups: Sequence[Group], steps: list[Tensor]
) -> Iterator[Occupancy]:
    """Take each group's share of the whole log's rollouts. Those with too few get new ones, in one batch."""
    shares = [np.isin(whole.episodes, group.episodes) for group in groups]
    runs = [(whole.episodes.numpy(), whole.summaries, share) for share in shares]
    count = min(max(2 * len(whole.episodes) // len(groups), MIN_ROLLOUTS), ENOUGH_ROLLOUTS)
    if small := [index for index, share in enumerate(shares) if share.sum() < count]:
        shuffled = (np.random.default_rng(problem.seed).permutation(groups[i].episodes) for i in small)
        episodes = np.concatenate([np.resize(each, count) for each in shuffled])
        run = partial(summarise_rollouts, starts=problem.data.starts[episodes], problem=problem)
        pairs = zip(whole.simulations, problem.candidates, strict=True)
        summaries = [run(model, policy, visits=2 * len(episodes)) for model, policy in pairs]
        for place, index in enumerate(small):
            runs[index] = episodes, summaries, np.arange(len(episodes)) // count == place

    for group, own, (episodes, summaries, is_own) in zip(groups, steps, runs, strict=True):
        matcher, mask = Matcher(problem, problem.data[own]), torch.from_numpy(is_own).to(own.device)
        matches, lengths = [], []
        for summary in summaries:
            drawn = summary.visits
            mine = drawn and Visits(*(each[mask[drawn.rollouts]] for each in drawn))
            share = len(mine.rollouts) / len(drawn.rollouts) if drawn and mine else 0
            matches.append(matcher.match(mine if share else None))
            lengths.append(summary.length * share / is_own.mean())
        weights, uncovered, _ = zip(*matches, strict=True)
        returns = torch.stack([summary.values[mask] for summary in summaries]).cpu()
        returns = returns + whole.corrections[:, None]
        starts = torch.from_numpy(np.searchsorted(group.episodes, episodes[is_own]))
        yield Occupancy(torch.stack(weights), torch.tensor(lengths), torch.tensor(uncovered), returns, starts)


def _steps_of(problem: Problem, group: Group) -> Tensor:
    """Return the place of each of a group's steps in the whole log."""
    log = group.problem.log
    steps = np.repeat(problem.log.first_steps[group.episodes], log.lengths) + log.times
    return torch.from_numpy(steps).to(problem.data.usable)


def _subsample(steps: Tensor, most: int) -> Tensor:
    return steps[torch.randperm(len(steps))[:most].sort().values]
