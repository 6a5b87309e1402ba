"""Fitted Q-iteration (Ernst et al., 2006) with a small network, on a simulator that can try every action."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.policies.network import NetworkPolicy
from datamodules.progress import progress
from datamodules.spaces import Discrete
from ope_bench.config.fields import from_fields, require
from ope_bench.tasks.simulators.base import ArraySimulator
from ope_bench.tasks.simulators.choice import make_simulator
from ope_bench.tasks.task import Task


@dataclass
class Settings:
    """Fitted Q-iteration's settings. Each round adds episodes, refits on all, and leaves a snapshot."""

    epsilon: float = 0.15  # each episode explores at its own rate, of this mean
    iterations: int = 25  # of Q, in each round
    updates: int = 100  # of the network, in each iteration
    batch_size: int = 256
    learning_rate: float = 3e-3
    gap_weight: float = 10.0  # of errors in the differences between actions, which alone decide the policy

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(value > 0, f"training.settings.{name}", value, "a number above 0")


class ActionResults(NamedTuple):
    """What each action leads to: after `observations`, the second axis is the action."""

    observations: Tensor
    rewards: Tensor
    next_observations: Tensor
    terminated: Tensor


class QNetwork(nn.Module):
    """Q = unit × layers(standardised observation) + offset, with scales from random play."""

    def __init__(self, data: ActionResults, hidden: list[int], gamma: float) -> None:
        super().__init__()
        sizes = [data.observations.shape[1], *hidden, data.rewards.shape[1]]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.mean, self.std = data.observations.mean(0), data.observations.std(0).clamp(min=0.1)
        self.offset = data.rewards.mean() / (1 - gamma)
        self.unit = data.rewards.std().clamp(min=1) / (1 - gamma)

    def forward(self, observations: Tensor) -> Tensor:
        output = (observations - self.mean) / self.std
        for index, layer in enumerate(self.layers):
            output = layer(nn.functional.silu(output) if index else output)
        return self.unit * output + self.offset

    def policy(self) -> NetworkPolicy:
        """Return the softmax of Q."""
        *body, (weight, bias) = [tuple(layer.parameters()) for layer in self.layers]
        layers: list = [*body, (self.unit * weight, self.unit * bias)]
        return NetworkPolicy(
            layers, "categorical", activation="silu", observation_mean=self.mean, observation_std=self.std
        )


def fitted_q_snapshots(task: Task) -> list[NetworkPolicy]:
    """Return the policy before the training, and after each round."""
    plan, simulator = task.training, make_simulator(task)
    settings = from_fields(Settings, plan.settings, "training.settings.")
    rng = np.random.default_rng(plan.seed)
    fits = isinstance(simulator, ArraySimulator) and isinstance(simulator.action_space, Discrete)
    fits = fits and simulator.reset(1, rng).ndim == 2
    wanted = "a built-in one with vector observations and discrete actions for fqi"
    require(fits, "simulator", task.simulator, wanted)
    assert isinstance(simulator, ArraySimulator)
    episodes = max(plan.steps // (plan.snapshots * plan.time_limit), 2)

    data = _explore(simulator, None, episodes, plan.time_limit, settings.epsilon, rng)
    network = QNetwork(data, plan.hidden, task.gamma)
    optimiser = torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, plan.snapshots * settings.iterations)
    snapshots = [network.policy()]
    for done in range(plan.snapshots):
        if done:
            fresh = _explore(simulator, network, episodes, plan.time_limit, settings.epsilon, rng)
            data = ActionResults(*map(torch.cat, zip(data, fresh, strict=True)))
        for _ in range(settings.iterations):
            _iterate(network, optimiser, data, task.gamma, settings)
            schedule.step()
        snapshots.append(network.policy())
        start = network(data.observations[:episodes]).amax(dim=1).mean().item()
        progress.info("%s: round %d of %d, Q at the start %.4g", task.name, done + 1, plan.snapshots, start)
    return snapshots


@torch.no_grad()
def _explore(
    simulator: ArraySimulator,
    network: QNetwork | None,
    episodes: int,
    time_limit: int,
    epsilon: float,
    rng: np.random.Generator,
) -> ActionResults:
    """Try every action in each state, and follow an ε-greedy one, or a random one if there is no network."""
    assert isinstance(simulator.action_space, Discrete)
    count, states, rows = simulator.action_space.count, simulator.starts(episodes, rng), np.arange(episodes)
    epsilons, times = rng.uniform(0, 2 * epsilon, episodes), []
    every_action = np.tile(np.arange(count), episodes)
    for _ in range(time_limit):
        observations = torch.from_numpy(simulator.observe(states))
        following, rewards, ended = simulator.advance(states.repeat(count, axis=0), every_action, rng)
        results = (rewards.astype(np.float32), simulator.observe(following), ended)
        by_action = (torch.tensor(part).unflatten(0, (episodes, count)) for part in results)
        times.append([observations, *by_action])
        actions = rng.integers(count, size=episodes)
        if network is not None:
            greedy = network(observations).argmax(1).numpy()
            actions = np.where(rng.random(episodes) < epsilons, actions, greedy)
        states, over = following[rows * count + actions], ended[rows * count + actions]
        states[over] = simulator.starts(int(over.sum()), rng)
    return ActionResults(*map(torch.cat, zip(*times, strict=True)))


def _iterate(
    network: QNetwork, optimiser: torch.optim.Optimizer, data: ActionResults, gamma: float, settings: Settings
) -> None:
    """Regress Q on one Bellman backup of itself."""
    drawn = torch.randint(len(data.rewards), (settings.updates, settings.batch_size))
    with torch.no_grad():
        ahead = torch.stack([network(data.next_observations[rows]).amax(dim=-1) for rows in drawn])
    targets = data.rewards[drawn] + gamma * ahead * ~data.terminated[drawn]
    for observations, target in zip(data.observations[drawn], targets, strict=True):
        errors = (network(observations) - target) / network.unit
        level = errors.mean(dim=1, keepdim=True)
        loss = level.square().mean() + settings.gap_weight * (errors - level).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
