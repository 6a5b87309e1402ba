"""Runs a policy in a simulator, with one call of the policy for all the episodes still running."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from datamodules.errors import InputError
from datamodules.policies.candidate import Candidate, PolicyInputs, move_inside
from datamodules.spaces import Box
from ope_bench.tasks.simulators.base import Simulator

ROLLOUT_VERSION = 1  # raise it when the same seed gives other episodes: cached logs and values depend on it


class Steps(NamedTuple):
    """Steps of several episodes, a row for each."""

    episodes: np.ndarray
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray
    memories: np.ndarray  # the policy's, as it met the observations; with no columns if it has none


def with_memory(policy: Candidate, memories: np.ndarray) -> Candidate:
    """Return the policy as it answers a batch of observations that it meets with these memories."""
    if policy.has_memory:
        policy = copy.copy(policy)
        policy.read = lambda observations: PolicyInputs(observations, memory=torch.from_numpy(memories))
    return policy


def first_memories(policy: Candidate, observations: np.ndarray) -> np.ndarray:
    if not policy.has_memory:
        return np.zeros((len(observations), 0), np.float32)
    return policy.first_memory(torch.from_numpy(observations)).numpy()


def _next_memories(policy: Candidate, steps: Steps) -> np.ndarray:
    if not policy.has_memory:
        return steps.memories
    columns = (steps.observations, steps.memories, steps.actions, steps.rewards)
    observations, memories, actions, rewards = map(torch.from_numpy, columns)
    return policy.next_memory(PolicyInputs(observations, memory=memories), actions, rewards).numpy()


def roll_out(
    simulator: Simulator,
    policy: Candidate,
    episodes: int,
    time_limit: int,
    rng: np.random.Generator,
    start_seeds: np.ndarray | None = None,
) -> Iterator[Steps]:
    """Yield each time step of `episodes` episodes. All randomness comes from `rng`.

    With `start_seeds`, one for each episode, those that share a seed share their start state.
    """
    space = simulator.action_space
    bounds = (torch.tensor(space.low), torch.tensor(space.high)) if isinstance(space, Box) else None
    noise = torch.Generator().manual_seed(int(rng.integers(2**63))).get_state()
    running = np.arange(episodes)
    observations = (
        simulator.reset(episodes, rng) if start_seeds is None else simulator.reset_to(start_seeds, rng)
    )
    memories = first_memories(policy, observations)
    for time in range(time_limit):
        with torch.random.fork_rng(devices=[]):  # distributions draw from the global generator alone
            torch.set_rng_state(noise)
            drawn = with_memory(policy, memories).sample(torch.from_numpy(observations))
            noise = torch.get_rng_state()
        actions = (move_inside(drawn, *bounds) if bounds else drawn).numpy()
        following, rewards, terminated = simulator.step(running, actions)
        cells = following.reshape(len(running), -1)
        if not np.isfinite(rewards).all() or np.isinf(cells).any() or np.isnan(cells).all(axis=1).any():
            raise InputError(
                f"The simulator gave NaN or infinity at step {time} of the policy '{policy.name}'. "
                "Make it return finite numbers, or end such episodes in it. "
                "NaN is for blank cells alone, in part of an observation."
            )
        yield (steps := Steps(running, observations, actions, rewards, following, terminated, memories))
        memories = _next_memories(policy, steps)[~terminated]
        running, observations = running[~terminated], following[~terminated]
        if not len(running):
            return


def discounted_returns(
    simulator: Simulator,
    policy: Candidate,
    episodes: int,
    gamma: float | np.ndarray,
    horizon: int,
    rng: np.random.Generator,
    start_seeds: np.ndarray | None = None,
) -> np.ndarray:
    """Return each episode's return, with a column for each discount if there are several."""
    returns = np.zeros((episodes, *np.shape(gamma)))
    firsts = range(0, episodes, simulator.max_episodes)
    # A generator for each batch, so that policies given equal generators meet the same start states.
    for first, batch_rng in zip(firsts, rng.spawn(len(firsts)), strict=True):
        count = min(simulator.max_episodes, episodes - first)
        seeds = None if start_seeds is None else start_seeds[first : first + count]
        for time, steps in enumerate(roll_out(simulator, policy, count, horizon, batch_rng, seeds)):
            returns[first + steps.episodes] += np.multiply.outer(steps.rewards, gamma**time)
    return returns
