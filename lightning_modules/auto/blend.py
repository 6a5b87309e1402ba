"""Tests each method that suits the log, and weighs their estimates by their errors."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from datamodules.checks.coverage import are_unmatched
from datamodules.problem import Problem
from lightning_modules.auto import errors, residuals, tuning
from lightning_modules.auto.component import Component, corrected, precision_share
from lightning_modules.auto.counts import from_counts
from lightning_modules.auto.ensemble import Rollouts
from lightning_modules.auto.importance_weights import from_weights
from lightning_modules.auto.matching import Matcher
from lightning_modules.auto.replay import Replay
from lightning_modules.auto.residuals import Bias
from lightning_modules.estimators.behaviour import logger_returns
from lightning_modules.estimators.doubly_robust import WDR
from lightning_modules.estimators.fqe import FQE
from lightning_modules.latent.state import LatentState
from lightning_modules.representation.bcrl import BCRL
from lightning_modules.world_models.endings import follows_rule
from lightning_modules.world_models.table import TabularMdp


@dataclass(frozen=True)
class Blend:
    """The weighted estimate, with what it was made of.

    Args:
        components: By method, each with the error that its own tests show.
        q: The fitted Q's estimate, which importance weights correct.
        uncovered: For each policy, the share of its steps that are like no logged step, where that is known.
        outside: The same for the steps that leave the range of the log's observations.
        unfinished: The chance that an episode in the model outlasts its rollout.
    """

    answer: Component
    components: dict[str, Component]
    q: Component
    uncovered: Tensor | None = None
    outside: Tensor | None = None
    unfinished: tuple[float, ...] = ()
    rollouts: Rollouts | None = None


def with_counts(problem: Problem, effort: float) -> Blend:
    table = TabularMdp(problem)
    counts = from_counts(table, problem, effort)
    return Blend(counts, {"counts": counts}, counts, table.guessed_shares().cpu())


def with_model(rollouts: Rollouts, fqe: FQE, replay_in_q: Replay | None = None) -> Blend:
    """Blend a model and Q, each tested on the logged steps that are most like each policy's own.

    On wide vectors, each is also corrected by its replay of the log. The model's rollouts hold theirs.
    """
    problem, seed = fqe.problem, fqe.problem.seed
    logged = problem.data[residuals.tested_steps(problem)]
    matcher = Matcher(problem, logged)
    matches = [matcher.match(summary.visits) for summary in rollouts.summaries]
    weights = torch.stack([match.weights for match in matches])
    uncovered = torch.tensor([match.uncovered for match in matches], dtype=torch.float64)
    lengths = torch.tensor([summary.length or fqe.memory for summary in rollouts.summaries])

    of_model, of_q = (
        Bias.of(problem, each, logged.steps, weights, lengths)
        for each in (residuals.of_model(rollouts.simulation, fqe, logged), residuals.of_q(fqe, logged.steps))
    )
    noise = of_model.errors.nan_to_num(nan=0.0) * math.sqrt(len(logged.steps) / problem.spec.transitions)
    tested = replace(rollouts.component, fit_errors=noise * tuning.MODEL_TEST_NOISE)
    tested = _with_min_error(tested.widened(of_model.shown, "model", seed), tuning.MIN_MODEL_ERROR, fqe)
    q = _tested(fqe, of_q)
    if replay_in_q is not None:
        corrections = replay_in_q.correction(q.values)
        q = replace(q, values=q.values + corrections)
        q = q.widened(replay_in_q.errors(corrections, fqe.scale), "replay in Q", seed)
    if rollouts.replay is not None:
        tested = tested.widened(rollouts.replay.errors(rollouts.corrections, fqe.scale), "replay", seed)
        q = q.widened(tuning.MIN_Q_GAP_SHARE * (q.values - tested.values), "replayed", seed)

    # A gap that the tests do not explain counts against Q, whose errors off the data feed on themselves.
    # Where the log covers the policy, a part of it counts against the model too.
    gap = errors.beyond_noise(q.values - tested.values, tested.error.hypot(q.error), tuning.GAP_SIGMAS)
    covered = (1 - uncovered / tuning.COVERED_UP_TO).clamp(min=0)
    tested = tested.widened(gap * tuning.MODEL_GAP_SHARE * covered, "gap", seed)
    widened_q = q.widened(gap, "gap", seed)

    # The refits' spread widens the interval but moves no weight: Q, which has no refits, is no steadier.
    model = replace(tested, fit_errors=tested.fit_errors + rollouts.component.fit_errors)
    answer = model.mixed(widened_q, precision_share(widened_q, tested))

    outside = torch.tensor([summary.outside for summary in rollouts.summaries], dtype=torch.float64)
    unknown = outside + uncovered * tuning.UNCOVERED_REWARD_ERROR
    answer = answer.widened(unknown * lengths * reward_scale(problem), "off the log", seed)
    if problem.spec.predicted.is_wide:  # few steps count as uncovered there, and the models err alike
        remoteness = torch.tensor([match.remoteness for match in matches], dtype=torch.float64)
        answer = answer.widened(tuning.REMOTE_ERROR * remoteness * fqe.scale, "remote", seed)
    if problem.spec.ending_share and not follows_rule(problem.spec):  # unseen states may end an episode
        answer = answer.widened(answer.values * uncovered * tuning.UNKNOWN_SHARE, "endings", seed)
    unfinished = tuple(summary.unfinished for summary in rollouts.summaries)
    return Blend(answer, {"model": model, "fqe": q}, widened_q, uncovered, outside, unfinished, rollouts)


def with_shrinkage(blend: Blend, problem: Problem) -> Blend:
    """Widen away from the logger's value, as far as the rollouts leave the range of the log's observations.

    Fits flatten out there, which draws values towards the logger's. The other errors miss that on a poor
    policy's log, since they are sized by its rewards. The policies share the error, so it keeps their order.
    """
    if blend.outside is None:
        return blend
    answer, (least, most) = blend.answer, tuning.OUTSIDE_LIMITS
    doubt = ((blend.outside - least) / (most - least)).clamp(0, 1)
    amounts = (tuning.SHRINKAGE * doubt * _from_logger(answer, problem)).nan_to_num(nan=0.0)
    outwards = errors.along(torch.ones(1, 1), "shrinkage", problem.seed).clamp(min=0) * amounts
    return replace(blend, answer=replace(answer, fit_errors=answer.fit_errors + outwards))


def with_clones(blend: Blend, latent: LatentState) -> Blend:
    """Widen by what a state from images misses, which the refits and the tests share.

    It shows in the clones' errors, and in the gap between the model and Q.
    """
    problem, answer = latent.problem, blend.answer
    at_stake = _from_logger(answer, problem).abs() + problem.spec.returns_to_go.std
    of_state = (tuning.MIN_STATE_ERROR + tuning.CLONE_ERROR * latent.gaps()) * at_stake
    gap = (blend.components["model"].values - blend.q.values).nan_to_num(nan=0.0)
    amounts = of_state.hypot(tuning.STATE_GAP_SHARE * gap)
    return replace(blend, answer=answer.widened(amounts, "clones", problem.seed))


def without_model(fqe: FQE, bcrl: BCRL) -> Blend:
    """Blend Q and BCRL. Only their disagreement shows what the two get wrong off the data."""
    problem = fqe.problem
    steps, policies = residuals.tested_steps(problem), len(problem.candidates)
    weights, lengths = torch.full((policies, len(steps)), 1 / len(steps)), torch.full((policies,), fqe.length)
    bias = Bias.of(problem, residuals.of_q(fqe, steps), steps, weights, lengths)
    q, by_start = _tested(fqe, bias), bcrl.values_from(problem.data.starts)
    # LSPE's mean residual is 0 by design, so it gets only the noise that Q's test shows.
    linear = Component.of("bcrl", by_start.mean(dim=1), bias.errors, errors.of_starts(problem, by_start))
    gap = (q.values - linear.values).where(linear.values.isfinite(), fqe.scale * tuning.UNKNOWN_SHARE)
    widened, widened_q = (each.widened(gap, "gap", problem.seed) for each in (linear, q))
    answer = widened.mixed(widened_q, precision_share(widened_q, widened))
    if fqe.sees_images:  # two methods that miss what the actions do agree on the log's own value
        answer = answer.widened(fqe.action_effects().excess * lengths, "blur", problem.seed)
        guesses = are_unmatched(problem) * lengths * reward_scale(problem)
        answer = answer.widened(guesses, "off the log", problem.seed)
    return Blend(answer, {"bcrl": linear, "fqe": q}, widened_q)


def with_weights(blend: Blend, wdr: WDR) -> Blend:
    weighted = from_weights(wdr, blend.q)
    if weighted is None:
        return blend
    answer = corrected(blend.answer, weighted, wdr.problem.seed)
    return replace(blend, answer=answer, components=blend.components | {"wdr": weighted})


def _from_logger(component: Component, problem: Problem) -> Tensor:
    return component.values - logger_returns(problem, tuning.LATE_STEPS).mean()


def _tested(fqe: FQE, bias: Bias) -> Component:
    problem = fqe.problem
    by_start = fqe.values_from(problem.data.starts)
    component = Component.of("fqe", by_start.mean(dim=1), bias.errors, errors.of_starts(problem, by_start))
    component = component.widened(bias.amounts, "residuals", problem.seed)
    return _with_min_error(component, tuning.MIN_Q_ERROR, fqe)


def _with_min_error(component: Component, share: float, fqe: FQE) -> Component:
    """Widen by a share of the values' scale. Where nothing ends, the mean reward adds no error."""
    scale = fqe.scale if fqe.spec.ending_share else fqe.spec.returns_to_go.std.item()
    return component.widened(torch.full((len(fqe.spec.policies),), share * scale), "least", fqe.problem.seed)


def reward_scale(problem: Problem) -> float:
    """Return the error of one step's reward where nothing is known. An ending would lose the mean one."""
    rewards = problem.spec.rewards
    spread = rewards.std.item() if rewards.high > rewards.low else 0.0
    return max(spread, abs(rewards.mean.item()) * tuning.UNKNOWN_SHARE if problem.spec.ending_share else 0.0)
