"""A random finite MDP, solved by dynamic programming."""

from dataclasses import dataclass

import numpy as np
import torch

from datamodules.policies.candidate import Candidate
from datamodules.policies.network import NetworkPolicy
from datamodules.spaces import Discrete
from ope_bench.tasks.fields import require
from ope_bench.tasks.simulators.base import SolvedSimulator


@dataclass
class Tabular(SolvedSimulator):
    """The last state is terminal, and episodes start in the first quarter of the states."""

    seed: int = 0
    states: int = 20
    actions: int = 4
    ending_chance: float = 0.06  # of each risky action: one in four
    reward_noise: float = 0.1
    one_hot: bool = False

    def __post_init__(self) -> None:
        for name, least in {"seed": 0, "states": 3, "actions": 2, "reward_noise": 0}.items():
            require(getattr(self, name) >= least, f"options.{name}", getattr(self, name), f"{least} or more")
        require(0 <= self.ending_chance <= 1, "options.ending_chance", self.ending_chance, "0 to 1")
        rng, live = np.random.default_rng(self.seed), self.states - 1
        pairs = (self.states, self.actions)
        # A few likely successors for each pair, and a little of every state so that all are reached.
        moves = 0.9 * rng.dirichlet(np.full(live, 3 / live), pairs) + 0.1 / live
        ends = self.ending_chance * (rng.random((*pairs, 1)) < 0.25)
        self.transitions = np.concatenate([(1 - ends) * moves, ends], axis=2)
        self.rewards = (rng.random((self.states, 1)) + rng.random(pairs)) / 2
        self.start = np.zeros(self.states)
        self.start[: max(self.states // 4, 1)] = 1 / max(self.states // 4, 1)
        self._quirks = rng.standard_normal((3, *pairs))  # preferences that have nothing to do with value

    @property
    def version(self) -> str:
        return "1"

    @property
    def action_space(self) -> Discrete:
        return Discrete(self.actions)

    def reset(self, count: int, rng: np.random.Generator) -> np.ndarray:
        self._rng, self._now = rng, rng.choice(self.states, count, p=self.start)
        return self._observe(self._now)

    def step(self, running: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        states = self._now[running]
        rewards = self._rng.normal(self.rewards[states, actions], self.reward_noise)
        cumulative = self.transitions[states, actions].cumsum(axis=1)
        following = (cumulative < self._rng.random((len(states), 1)) * cumulative[:, -1:]).sum(axis=1)
        self._now[running] = following
        return self._observe(following), rewards, following == self.states - 1

    def ends(self, next_observations: torch.Tensor) -> torch.Tensor:
        states = next_observations.argmax(dim=-1) if self.one_hot else next_observations.reshape(-1)
        return states == self.states - 1

    def targets(self, gamma: float) -> dict[str, NetworkPolicy]:
        q = np.zeros_like(self.rewards)
        for _ in range(500):
            q = self._backup(q.max(axis=1), gamma)
        advantages = q - q.mean(axis=1, keepdims=True)
        merit = advantages / max(advantages.std(), 1e-9)
        return {
            "poor": self._policy(-1.5 * merit, "categorical"),
            "erratic": self._policy(self._quirks[0] - 0.4 * merit, "categorical"),
            "fair": self._policy(0.5 * merit, "categorical"),
            "fair_greedy": self._policy(self._quirks[1] + merit, "greedy"),
            "good": self._policy(2 * merit, "categorical"),
            "best_greedy": self._policy(merit, "greedy"),
        }

    def logger(self, gamma: float) -> NetworkPolicy:
        return self._policy(0.5 * self._quirks[2], "categorical").but(epsilon=0.3)

    def value(self, policy: NetworkPolicy, gamma: float, horizon: int) -> float:
        observations = torch.from_numpy(self._observe(np.arange(self.states)))
        chances = Candidate("target", policy, self.action_space).probabilities(observations).double().numpy()
        chances /= chances.sum(axis=1, keepdims=True)
        values = np.zeros(self.states)
        for _ in range(horizon):
            values = (chances * self._backup(values, gamma)).sum(axis=1)
        return float(self.start @ values)

    def _backup(self, values: np.ndarray, gamma: float) -> np.ndarray:
        return self.rewards + gamma * self.transitions[..., :-1] @ values[:-1]

    def _observe(self, states: np.ndarray) -> np.ndarray:
        return np.eye(self.states, dtype=np.float32)[states] if self.one_hot else states.copy()

    def _policy(self, scores: np.ndarray, head: str) -> NetworkPolicy:
        layer = (scores.T.round(3) + 0.0, np.zeros(self.actions))  # rounded, to hash alike on any machine
        return NetworkPolicy([layer], head, state_numbers=not self.one_hot)
