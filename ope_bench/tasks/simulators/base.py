"""What the rest of a task needs from its simulator."""

from abc import ABC, abstractmethod

import numpy as np

from datamodules.policies.network import NetworkPolicy
from datamodules.spaces import ActionSpace


class Simulator(ABC):
    """Runs episodes side by side, with no time limit."""

    width = 10_000  # the most episodes to run at once

    @property
    @abstractmethod
    def version(self) -> str:
        """Changes whenever the same seed may give other steps."""

    @property
    @abstractmethod
    def action_space(self) -> ActionSpace: ...

    @abstractmethod
    def reset(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Start `count` episodes, whose chance all comes from `rng`, and give their first observations."""

    @abstractmethod
    def step(self, running: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Advance the episodes with these indices: next observations, rewards, and which ones terminated."""


class SolvedSimulator(Simulator):
    """A problem drawn from a seed, with its own policies and their exact values."""

    @abstractmethod
    def targets(self, gamma: float) -> dict[str, NetworkPolicy]: ...

    @abstractmethod
    def logger(self, gamma: float) -> NetworkPolicy:
        """A stochastic policy that covers the targets."""

    @abstractmethod
    def value(self, policy: NetworkPolicy, gamma: float, horizon: int) -> float | None:
        """The exact value, or None for a policy whose form admits none."""
