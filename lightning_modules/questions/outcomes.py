"""Values other rewards than the logged ones, in dynamics that are already fitted."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import silu

from datamodules.batches.blocks import folds_of
from datamodules.batches.transitions import Batch
from datamodules.known_reward import KnownReward
from datamodules.problem import Problem
from lightning_modules.auto import tuning
from lightning_modules.auto.ensemble import Ensemble, Rollouts
from lightning_modules.auto.estimator import Auto
from lightning_modules.estimator import Estimator
from lightning_modules.estimators.model import Model, ModelBased
from lightning_modules.nn.features import Features, Scale
from lightning_modules.nn.networks import StackedMlp
from lightning_modules.nn.soap import preconditioned
from lightning_modules.stage import Stage
from lightning_modules.state.search import find_history
from lightning_modules.world_models.endings import ends_on_arrival
from lightning_modules.world_models.rollouts import State, Transition, WorldModel
from lightning_modules.world_models.side_models import SideModels


class Rewarded(WorldModel):
    """A world model with other rewards. What goes into a state or a policy's memory stays as it was."""

    def __init__(
        self, model: WorldModel, reward: KnownReward | Callable[[Tensor, Tensor, Tensor], Tensor]
    ) -> None:
        self.model, self.reward = model, reward

    def start(self, observations: Tensor) -> State:
        return self.model.start(observations)

    def observe(self, state: State) -> Tensor:
        return self.model.observe(state)

    def step(self, state: State, actions: Tensor) -> Transition:
        step = self.model.step(state, actions)
        arrival = self.observe(step.state) if isinstance(self.reward, KnownReward) else step.endings
        return step._replace(rewards=self.reward(self.observe(state), actions, arrival))


class MeanRewards(Stage):
    """Regresses the reward on the state and the action, with one head for steps that end an episode.

    Each member leaves out a fold, as in `Ensemble`.
    """

    depends_on_policies = False

    def __init__(self, members: int = tuning.MEMBERS) -> None:
        super().__init__(batch_size=256, learning_rate=1e-2)
        self.save_hyperparameters()
        self.members = members

    def default_steps(self) -> int:
        return min(max(math.ceil(10 * self.spec.transitions / self.batch_size), 200), 500)

    def parameter_groups(self) -> list[dict]:
        return preconditioned(super().parameter_groups(), weight_decay=0.03)

    def build(self) -> None:
        self.features, self.scale = Features(self.spec.markov), Scale(self.spec.rewards)
        inputs = self.features.observation_size + self.features.action_size
        self.mlp = StackedMlp(self.members, [inputs, 32, 32, 2], silu, last_gain=0.1)
        self.folds = folds_of(self.problem.log, self.members, self.problem.seed)

    def loss(self, batch: Batch) -> Tensor:
        errors = self(batch.observations, batch.actions, batch.terminated.float()) - self.scale(batch.rewards)
        is_seen = self.folds[batch.steps.cpu()] != torch.arange(self.members)[:, None]
        return (errors.square() * is_seen.to(errors)).mean(dim=1).sum()

    def forward(self, states: Tensor, actions: Tensor, endings: Tensor) -> Tensor:
        inputs = [self.features.of_observations(states), self.features.of_actions(actions)]
        going_on, at_the_end = self.mlp(torch.cat(inputs, dim=1)).unbind(dim=2)
        return going_on + endings * (at_the_end - going_on)

    def predict(
        self, states: Tensor, actions: Tensor, endings: Tensor, members: slice = slice(None)
    ) -> Tensor:
        return self.scale.clip(self.scale.undo(self(states, actions, endings)[members].mean(dim=0)))


class Revaluing(Estimator):
    """Runs the policies in the dynamics of `source`, with the rewards of its own problem."""

    uses_ending_rule = True
    source: Estimator
    rule: KnownReward | None  # with none, it learns the rewards

    def rewarded(self, model: WorldModel, members: slice = slice(None)) -> WorldModel:
        return Rewarded(
            model, self.rule or partial(self.stage("rewards", MeanRewards).predict, members=members)
        )


class RevaluingModel(Revaluing, ModelBased):
    source: Model

    def world_models(self) -> Iterator[WorldModel]:
        return map(self.rewarded, self.source.world_models())

    def values(self) -> tuple[Tensor, list[list[str]]]:
        values, warnings = super().values()
        shared = self.source.training_warnings() + SideModels.of(self.source).endings.warnings()
        return values, [shared + own for own in warnings]


class RevaluingAuto(Revaluing, Auto):
    source: Auto
    host: Auto | None = None  # whose rollouts sum its rewards

    def build(self) -> None:
        super().build()
        for stage in (*dynamics_of(self), self.clones_q):  # the replays hold for the logged reward alone
            stage.is_needed = False

    @property
    def sides(self) -> SideModels:
        return self.source.sides

    def rollouts(self) -> Rollouts:
        if self.host and (shared := self.host.blend.rollouts):
            component = shared.others[
                self.host.other_rewards.index(self.stage("rewards", MeanRewards).predict)
            ]
            simulation, *simulations = map(self.rewarded, (shared.simulation, *shared.simulations))
            return shared._replace(
                component=component,
                simulation=simulation,
                simulations=simulations,
                corrections=0 * shared.corrections,
            )
        return self.source.ensemble.rollouts(self.sides, self.other_rewards, self.rewarded)

    def share_rollouts_of(self, host: Auto) -> None:
        """Have `host`'s rollouts sum this fitted estimator's rewards too. `host` must then estimate first."""
        vars(self)["host"] = host
        host.other_rewards += (self.stage("rewards", MeanRewards).predict,)

    def training_warnings(self) -> list[str]:
        """Warn only if the source's effort was lowered: an outcome's Q is trained briefly by design."""
        return super().training_warnings() if self.source.effort < 1 else []


def dynamics_of(estimator: Estimator) -> list[Stage]:
    """Return the stages of an attached estimator that model the dynamics, if other rewards can share them."""
    if estimator.given_problem.log.has_images or any(estimator.refusals(estimator.problem)):
        return []
    if type(estimator).values is Model.values and isinstance(estimator, Model):
        return [] if estimator.is_exact else [estimator]
    if isinstance(estimator, Auto) and estimator.has_model:
        return [*SideModels.of(estimator), *estimator.ensemble.all_stages()]
    return []


def revaluing(source: Estimator, known: KnownReward | None = None) -> Estimator | None:
    """Return an estimator of a known reward, or else of an outcome, if it can spare a whole new fit."""
    effort = max(getattr(source, "effort", 1) * (1 if known else tuning.OUTCOME_EFFORT), tuning.MIN_EFFORT)
    if not dynamics_of(source):
        return Auto.from_settings({"effort": effort}) if type(source) is Auto and source.q.is_exact else None
    estimator: Revaluing
    if isinstance(source, Model):
        estimator, members = RevaluingModel.from_settings({}), tuning.MEMBERS
        estimator.rollouts = source.rollouts
    else:
        estimator = RevaluingAuto.from_settings({"effort": effort})
        members = source.stage("ensemble", Ensemble).ensemble
    rule = known if known and applies_in_rollouts(known) else None
    vars(estimator).update(source=source, rule=rule)  # not as a stage, which would be given the new problem
    if rule is None:
        estimator.stages["rewards"] = MeanRewards.from_settings({"members": members})
    return estimator


def applies_in_rollouts(known: KnownReward) -> bool:
    """Return whether a model draws all that the rule reads: it may not know where episodes end up."""
    spec = known.problem.spec
    return not known.reads_next or not spec.ending_share or ends_on_arrival(spec)


def mixes_up_rewards(estimator: Estimator) -> bool:
    """Return whether a model, fitted anew to other rewards, would feed them to states and memories."""
    is_refitted = isinstance(estimator, ModelBased) and not isinstance(estimator, Revaluing)
    return is_refitted and not getattr(estimator, "is_exact", False) and estimator.spec.markov.reads_rewards


def outcomes_of_the_past(problem: Problem) -> list[str]:
    """Return the outcomes that the past helps to predict, beyond the state that suits the reward."""
    log = problem.log
    if log.has_images or not log.outcomes:
        return []
    if not problem.states.is_trivial:
        log = replace(log, observations=log.observations[:, : problem.states.markov_size], allowed=None)
    return [
        name
        for name, values in log.outcomes.items()
        for finding in find_history(replace(log, rewards=values, log_probs=None), problem.seed).findings
        if finding.code == "state_added" and "the reward" in finding.numbers["outcomes"]
    ]
