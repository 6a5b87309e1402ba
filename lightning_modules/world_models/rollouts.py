"""The protocol of a world model, and the one loop that runs a policy in any of them."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from datamodules.deferred import Check, deferring, settle

State = Any  # a tensor, or a tuple of tensors, with a row for each rollout

MIN_SURVIVAL = 1e-3  # a rollout that is less likely to be still running has ended
MIN_THINNED_ROLLOUTS = 16
STEPS_BETWEEN_WAITS = {"cpu": 1, "gpu": 16}  # for the device, to drop ended rollouts and to raise errors


class Transition(NamedTuple):
    state: State  # the next one
    rewards: Tensor
    endings: Tensor  # the chance that each episode ends with this step
    earned: Tensor | None = None  # a draw of the reward if the episode goes on, where `rewards` is its mean


class WorldModel(Protocol):
    """A subclass that writes only `step` takes the observation for the state."""

    def start(self, observations: Tensor, /) -> State:
        """Return the state of an episode that begins at each observation."""
        return observations

    def step(self, state: State, actions: Tensor, /) -> Transition:
        """Draw what follows from an action in each row of the state."""
        raise NotImplementedError

    def observe(self, state: State, /) -> Tensor:
        """Return what a policy, or its clone, reads in this state."""
        return state


class Step(NamedTuple):
    """One time step of the rollouts that are still running."""

    time: int
    rollouts: Tensor  # each row's place among the starts
    weights: Tensor  # the chance of getting this far, not discounted
    observations: Tensor
    actions: Tensor
    transition: Transition
    next_weights: Tensor  # 0 for a rollout that stops here


def roll_out(
    model: WorldModel,
    policy: Callable[[Tensor], Tensor],
    state: State,
    length: int,
    first_actions: Tensor | None = None,
    thinning_discount: float = 1.0,
    stops_together: bool = False,
) -> Iterator[Step]:
    """Yield up to `length` steps from each row of `state`. An ending weighs a rollout down by its chance.

    On a GPU, a rollout that has ended repeats its last step a few times, with a weight of 0.

    Args:
        first_actions: Taken in place of the policy's first ones.
        thinning_discount: Whenever its power has halved, half the rollouts hand their weight to the rest.
            That is quicker, but only the mean of the returns holds.
        stops_together: Keep every row until all have ended, so that each gets the same noise for any policy.
    """
    observations, thinned_at = model.observe(state), 0
    rollouts = torch.arange(len(observations), device=observations.device)
    weights = torch.ones(len(observations), device=observations.device)
    wait_every = STEPS_BETWEEN_WAITS["cpu" if observations.is_cpu else "gpu"]
    checks: list[Check] = []
    for time in range(length):
        with deferring(checks) if wait_every > 1 else nullcontext():
            actions = first_actions if time == 0 and first_actions is not None else policy(observations)
            transition = model.step(state, actions)
        if waits := (time + 1) % wait_every == 0 or time + 1 == length:
            settle(checks)
        survival = weights * (1 - transition.endings)
        if thinning_discount ** (time - thinned_at) < 0.5 and len(rollouts) >= 2 * MIN_THINNED_ROLLOUTS:
            survival, thinned_at = thinned(survival), time
        has_ended = survival < MIN_SURVIVAL  # a NaN goes on, and shows in the value
        if stops_together:
            has_ended = has_ended.all()
        survival = survival.masked_fill(has_ended, 0)
        yield Step(time, rollouts, weights, observations, actions, transition, survival)
        stays = wait_every > 1 and not stops_together  # or the policy would meet states past an ending
        state = tree_map(partial(_unless, has_ended), state, transition.state) if stays else transition.state
        weights = survival
        if waits and has_ended.any():
            if has_ended.all():
                return
            select = partial(torch.index_select, dim=0, index=(~has_ended).nonzero()[:, 0])
            state, rollouts, weights = tree_map(select, (state, rollouts, weights))
        observations = model.observe(state)


def _unless(has_ended: Tensor, before: Tensor, after: Tensor) -> Tensor:
    if before.shape != after.shape:  # a state that grows cannot stand still
        return after
    return before.to(after).where(has_ended.view(-1, *[1] * (after.ndim - 1)), after)


def thinned(weights: Tensor) -> Tensor:
    """Pair the rollouts at random, and give one the weight of both, by a chance in proportion to its own."""
    first, second = torch.randperm(len(weights), device=weights.device)[: len(weights) // 2 * 2].chunk(2)
    both = weights[first] + weights[second]
    stays = torch.rand_like(both) * both < weights[first]
    return weights.index_put((torch.cat([first, second]),), torch.cat([both * stays, both * ~stays]))
