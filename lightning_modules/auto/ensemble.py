"""The estimate from an ensemble of dynamics models."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.batches.blocks import folds_of
from lightning_modules.auto import errors, tuning
from lightning_modules.auto.component import Component
from lightning_modules.auto.replay import Replay
from lightning_modules.world_models.dynamics import Dynamics
from lightning_modules.world_models.dynamics_network import DynamicsNetwork
from lightning_modules.world_models.returns import (
    TAIL_WEIGHT,
    RolloutSummary,
    default_rollouts,
    summarise_rollouts,
)
from lightning_modules.world_models.rollouts import WorldModel
from lightning_modules.world_models.side_models import SideModels
from lightning_modules.world_models.simulation import Simulation


class Models(NamedTuple):
    shared: Simulation  # of the members' mean
    networks: Sequence[DynamicsNetwork]  # that take its network's place, for each policy
    replay: Replay | None = None  # of the log in it


class Rollouts(NamedTuple):
    component: Component
    simulation: WorldModel  # that the policies share
    simulations: list[WorldModel]  # that each one ran in
    summaries: list[RolloutSummary]  # for each policy
    episodes: Tensor  # whose start each rollout has
    others: list[Component]  # of the other rewards
    replay: Replay | None
    gains: Tensor  # in each value, of the members' mean step over single members
    corrections: Tensor  # that `corrected` added to the component's values

    def corrected(self) -> "Rollouts":
        """Return them less the bias that the replay and the gains show. That is of the logged reward alone.

        The mean step cancels only some of the members' errors, so a model with none would gain more again.
        """
        if self.replay is None:
            return self
        values = self.component.values
        corrections = either_bias(self.replay.correction(values), tuning.FURTHER_GAIN * self.gains)
        return self._replace(
            component=replace(self.component, values=values + corrections), corrections=corrections
        )


class Ensemble(Dynamics):
    """Models that each leave out another fold of the episodes: a jackknife, trained as one stack."""

    passes, most_steps = tuning.PASSES, tuning.MAX_STEPS
    saves_time = True  # in rollouts. Not in a checkpoint of the first release, which keeps its values

    def __init__(self, effort: float = 1.0) -> None:
        super().__init__(ensemble=max(tuning.MIN_MEMBERS, round(tuning.MEMBERS * math.sqrt(effort))))
        self.effort = effort
        self.save_hyperparameters()

    @property
    def tail(self) -> float:
        """The share of the discount that its rollouts extrapolate."""
        return TAIL_WEIGHT

    def default_steps(self) -> int:
        steps = self.steps_for(self.passes, self.most_steps)
        return math.ceil(steps * self.effort * tuning.MEMBERS / self.ensemble)

    def samples(self) -> Tensor:
        folds = folds_of(self.problem.log, self.ensemble, self.problem.seed)
        return folds != torch.arange(self.ensemble)[:, None]

    def reward_model(self) -> DynamicsNetwork | None:
        """A second network doubles the cost of rollouts, and only noisy rewards can be overfitted."""
        are_noisy = self.best_at_rewards.lowest.exp().mean() > tuning.MIN_REWARD_NOISE
        return super().reward_model() if are_noisy or not self.saves_time else None

    def models(self, sides: SideModels, tail: float) -> Models:
        """Return the models that the policies run in. Any rollouts that tune them stop at this `tail`."""
        shared = Simulation(self.model, self.reward_model(), sides, self.problem)
        return Models(shared, [self.model] * len(self.spec.policies))

    def rollouts(
        self,
        sides: SideModels,
        other_rewards: Sequence[Callable[..., Tensor]] = (),
        rewarded: Callable[[WorldModel, slice], WorldModel] = lambda model, _: model,
    ) -> Rollouts:
        """Run the policies by the members' mean step for the value, and in each member for its error.

        Args:
            other_rewards: As for `summarise_rollouts`. They also take `members`, a slice.
            rewarded: Replaces the rewards in the model of these members.
        """
        problem, share = self.problem, tuning.LARGE_LOG_ROLLOUTS if self.is_large else 1
        count = max(math.ceil(default_rollouts(problem) * self.effort * share), tuning.MIN_ROLLOUTS)
        tail = self.tail
        episodes = torch.randperm(problem.log.episodes)[: tuning.MAX_STARTS_FACTOR * count]
        repeated = episodes.repeat(math.ceil(count / len(episodes)))
        starts = problem.data.starts[repeated.to(problem.data.starts.device)]

        def run(
            models: list[WorldModel], members: slice, starts: Tensor, visits: int = 0
        ) -> list[RolloutSummary]:
            others = [partial(each, members=members) for each in other_rewards]
            return [
                summarise_rollouts(model, policy, starts, problem, visits, other_rewards=others, tail=tail)
                for model, policy in zip(models, problem.candidates, strict=True)
            ]

        shared, networks, replay = self.models(sides, tail)
        simulations = [rewarded(shared.with_network(each), slice(None)) for each in networks]
        summaries = run(simulations, slice(None), starts, tuning.VISITS * (1 if self.saves_time else 2))
        few, members = starts[: count // tuning.MEMBER_ROLLOUT_DIVISOR], []
        for index in range(self.ensemble):
            own, alone = slice(index, index + 1), self._alone(index, shared, networks)
            models = [rewarded(each, own) for each in alone]
            members.append(_values(run(models, own, few)))
        pairs = list(zip(_values(summaries), torch.stack(members, dim=1), strict=True))
        component, *others = (self._component(*pair, episodes) for pair in pairs)
        return Rollouts(
            component,
            rewarded(shared, slice(None)),
            simulations,
            summaries,
            repeated,
            others,
            replay,
            gains_over_members(*pairs[0], tuning.BIAS_SIGMAS),
            torch.zeros(len(networks), dtype=torch.float64),
        )

    def _component(self, values: Tensor, by_member: Tensor, episodes: Tensor) -> Component:
        """`values` is (policies, rollouts), and `by_member` has the first few of those rollouts for each."""
        problem = self.problem
        by_start = values.view(len(values), -1, len(episodes)).mean(dim=1)
        fit_errors = errors.along(jackknife(by_member), "members", problem.seed, self.ensemble - 1)
        # The members share a bias too. It is taken to be as large as what their mean step gains over them.
        shared = gains_over_members(values, by_member, tuning.GAP_SIGMAS)
        fit_errors += errors.along(shared[None], "shared", problem.seed)
        start_errors = errors.of_starts(problem, by_start, episodes)
        return Component.of("model", by_start.mean(dim=1), fit_errors, start_errors)

    def _alone(self, index: int, shared: Simulation, networks: Sequence[DynamicsNetwork]) -> list[Simulation]:
        """Return one member's model for each policy."""
        model, rewards = self.member(shared.model, index), shared.reward_model
        rewards, unseen = rewards and self.member(rewards, index), self.is_held_out(index)
        alone = Simulation(model, rewards, shared.sides, self.problem, is_held_out=unseen)
        return [
            alone if each is shared.model else alone.with_network(self.member(each, index))
            for each in networks
        ]


def jackknife(values: Tensor) -> Tensor:
    """Turn (members, policies, rollouts) values into directions of error, less the rollouts' noise."""
    members, _, rollouts = values.shape
    departures = values - values.mean(dim=0)
    means = departures.mean(dim=2)
    noise_share = departures.var(dim=2).sum(dim=0) / rollouts / means.square().sum(dim=0)
    kept_share = (1 - noise_share.nan_to_num(nan=0.0)).clamp(min=tuning.MIN_JACKKNIFE_SHARE)
    return means * ((members - 1) / members * kept_share).sqrt()


def gains_over_members(values: Tensor, by_member: Tensor, sigmas: float) -> Tensor:
    """Return how much more each policy earns by the mean step than in single members, beyond the noise."""
    few = by_member.shape[2]
    gains = (values[:, :few] - by_member.mean(dim=0)).cpu()
    return errors.beyond_noise(gains.mean(dim=1), gains.std(dim=1) / math.sqrt(few), sigmas)


def either_bias(one: Tensor, other: Tensor) -> Tensor:
    """Join two corrections. Where they point the same way they may show one fault, so the larger counts."""
    other = other.nan_to_num(nan=0.0)
    return torch.where(one * other > 0, one.where(one.abs() > other.abs(), other), one + other)


def _values(summaries: list[RolloutSummary]) -> Tensor:
    """Return (rewards, policies, rollouts) values."""
    return torch.stack([torch.stack([each.values, *each.others]) for each in summaries], dim=1)
