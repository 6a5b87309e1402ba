"""A fitted dynamics network, with its noise and its endings, as a world model."""

import copy

import torch
from torch import Tensor

from datamodules.deferred import finite
from datamodules.problem import Problem
from lightning_modules.nn.networks import draw_category
from lightning_modules.world_models.constraints import Constraints
from lightning_modules.world_models.dynamics_network import DynamicsNetwork, Prediction
from lightning_modules.world_models.endings import follows_rule
from lightning_modules.world_models.linear_rewards import LinearRewards
from lightning_modules.world_models.noise import Noise
from lightning_modules.world_models.rollouts import Transition, WorldModel
from lightning_modules.world_models.side_models import SideModels
from lightning_modules.world_models.table import solve_chain, state_probabilities

WALL_SHARE, WALL_WIDTH = 0.002, 0.001  # that share of the log, within this share of the range from its end
RANGE_MARGIN = 0.5  # of the range


def limits_of(logged: Tensor) -> tuple[Tensor, Tensor]:
    """Return each column's bounds in a rollout: the log's range, with a margin unless it piles up there.

    Without that margin a rollout could never reach an ending that the log does not show.
    """
    low, high = logged.aminmax(dim=0)
    span, least = high - low, max(WALL_SHARE * len(logged), 3)
    is_open = [((logged - side).abs() <= WALL_WIDTH * span).sum(dim=0) < least for side in (low, high)]
    margin = (RANGE_MARGIN * span).where((logged % 1 != 0).any(dim=0), (RANGE_MARGIN * span).floor())
    return low - margin * is_open[0], high + margin * is_open[1]


class Simulation(WorldModel):
    """A dynamics network with its side models. An ensemble steps by its members' mean prediction."""

    def __init__(
        self,
        model: DynamicsNetwork,
        reward_model: DynamicsNetwork | None,
        sides: SideModels,
        problem: Problem,
        linear_rewards: bool = True,
        is_held_out: Tensor | None = None,
    ) -> None:
        self.reward_model = reward_model  # if the rewards do not come from `model`
        self.model, self.sides, self.problem, self.features = model, sides, problem, model.arrival
        logged = self._values(problem.data.observations[:])
        self.is_whole, self.limits = (logged % 1 == 0).all(dim=0), limits_of(logged.float())
        self.noise = Noise(model, problem, is_held_out)
        self.linear_rewards = LinearRewards(model, problem) if linear_rewards else None
        self.reward_limits = limits_of(problem.data.rewards[:, None])
        # A history holds the observation's changes, which magnify any departure from the constraints.
        self.constraints = Constraints(logged, model.continuous) if problem.history else None

    def with_network(self, model: DynamicsNetwork) -> "Simulation":
        """Return it with a network that errs alike, so that its noise need not be measured again."""
        other = copy.copy(self)
        other.model = model
        return other

    def step(self, observations: Tensor, actions: Tensor) -> Transition:
        """Draw the next observations, within the limits. The rewards are the expected ones."""
        predicted = self.model.consensus(observations, actions)
        flat = finite(
            self._draw_next(observations, actions, predicted),
            lambda: FloatingPointError("The model diverged."),
        )
        rewards, earned = self._rewards(observations, actions, predicted), None
        limited = flat.clamp(*self.limits)
        if self.linear_rewards and self.linear_rewards.holds:  # it counts only beyond the logged rewards
            linear = self.linear_rewards(observations, actions, limited)[:, None]
            linear = linear.clamp(*self.reward_limits)
            rewards = rewards.where(linear == self.model.reward_scale.clip(linear), linear)
        if self.problem.states.is_trivial:
            unclamped, following = self._shaped(flat), self._shaped(limited)
        else:
            following, earned = self._next_states(observations, actions, limited, rewards[:, 0])
            unclamped = following.slice_scatter(
                following[:, : flat.shape[1]] + flat - limited, 1, 0, flat.shape[1]
            )
        endings = self.sides.endings.chances(observations, actions, unclamped)
        return Transition(following, _expected(rewards, endings), endings, earned)

    def _next_states(
        self, states: Tensor, actions: Tensor, values: Tensor, rewards: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the states with these next values, and the rewards that went into them."""
        observed = self.sides.flags.draw(states, actions, values.to(states))
        if self.problem.spec.markov.reads_rewards:
            rewards = self.sides.reward_draws.draw(
                states, actions, observed, torch.zeros_like(rewards, dtype=torch.bool)
            )
        earned = rewards + self.problem.reward_offset
        return self.problem.states.advance(states, actions, earned, observed), earned

    def _values(self, states: Tensor) -> Tensor:
        return states.reshape(len(states), -1)[:, : self.features.columns]

    def solve(self, policy: int, starts: Tensor) -> Tensor:
        """Return the exact value of each start, in a model of few states and discrete actions."""
        states, probabilities = state_probabilities(self.problem, self.features)
        rewards = states.new_zeros(len(states), dtype=torch.float64)
        moves = rewards.new_zeros(len(states), len(states))
        for action, chances in enumerate(probabilities[policy].T):
            actions = torch.full((len(states),), action, device=states.device)
            predicted = self.model.consensus(states, actions)
            goes_on = 1 - self.sides.endings.chances(states, actions, states)
            goes_on = goes_on[None, :] if follows_rule(self.problem.spec) else goes_on[:, None]
            onward = predicted.logits[0].double().softmax(dim=1) * goes_on
            rewards += chances * _expected(self._rewards(states, actions, predicted), 1 - onward.sum(dim=1))
            moves += chances[:, None] * onward
        values = solve_chain(rewards, moves, self.problem.gamma, self.problem.horizon)[-1]
        return values[self.features.category(starts)]

    def _draw_next(self, observations: Tensor, actions: Tensor, predicted: Prediction) -> Tensor:
        """Draw the next observations, as flat vectors."""
        model = self.model
        change = model.change_scale.undo(self.noise.added_to(predicted, observations, actions))
        flat = self._values(observations).float().index_add(1, model.continuous, change)
        if self.constraints:
            flat = self.constraints.restored(flat)
        if len(self.features.categories):
            drawn = draw_category(predicted.logits[0])
            flat[:, self.features.categorical] = self.features.categories[drawn].float()
        return flat.round().where(self.is_whole, flat)

    def _shaped(self, flat: Tensor) -> Tensor:
        return flat.reshape(len(flat), *self.model.spec.observation_shape).to(self.problem.data.starts.dtype)

    def _rewards(self, observations: Tensor, actions: Tensor, predicted: Prediction) -> Tensor:
        predicted = self.reward_model.consensus(observations, actions) if self.reward_model else predicted
        scale = self.model.reward_scale
        return scale.clip(scale.undo(predicted.reward))[0]


def _expected(rewards: Tensor, endings: Tensor) -> Tensor:
    """Mix the rewards for going on and for ending by the chance of ending, so an outcome is paid once."""
    return rewards[:, 0] + endings * (rewards[:, -1] - rewards[:, 0])
