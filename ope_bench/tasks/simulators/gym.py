"""Gymnasium's environments, side by side and without their time limits."""

import contextlib
import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from datamodules.errors import InputError, import_extra, unknown
from datamodules.spaces import ActionSpace, Box, Discrete
from ope_bench.tasks.simulators.base import Simulator

logger = logging.getLogger("ope_bench")


class GymSimulator(Simulator):
    """One environment for each episode."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name, self.options = name, options
        self._envs: list[gymnasium.Env] = []
        self._mujoco = None
        if "mujoco" in str(gymnasium.spec(name).entry_point):
            import_extra("imageio", "mujoco", f"The simulator {name}")
            self._mujoco = import_extra("mujoco", "mujoco", f"The simulator {name}")
            self.width = 50

    @property
    def version(self) -> str:
        physics = f", mujoco {self._mujoco.__version__}" if self._mujoco else ""
        return f"gymnasium {gymnasium.__version__}{physics}"

    @cached_property
    def action_space(self) -> ActionSpace:
        space = self.make().action_space
        if isinstance(space, gymnasium.spaces.Discrete) and space.start == 0:
            return Discrete(int(space.n))
        if isinstance(space, gymnasium.spaces.Box) and len(space.shape) == 1:
            return Box(tuple(space.low.tolist()), tuple(space.high.tolist()))
        raise InputError(f"{self.name} has the actions {space}. Wrap it to take a number from 0, or a vector.")

    def make(self, time_limit: int | None = None) -> gymnasium.Env:
        """One environment, with its usual time limit, another, or none (−1)."""
        try:
            with self._quiet_compiler():
                return gymnasium.make(self.name, time_limit, disable_env_checker=True, **self.options)
        except TypeError as error:
            raise InputError(f"{self.name} refused its 'options' ({error}). Mend them.") from error

    def reset(self, count: int, rng: np.random.Generator) -> np.ndarray:
        self._envs += [self.make(time_limit=-1) for _ in range(count - len(self._envs))]
        seeds = rng.integers(2**63, size=count).tolist()
        return _stack([env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds, strict=False)])

    def step(self, running: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        steps = [self._envs[index].step(action)[:3] for index, action in zip(running, actions, strict=True)]
        observations, rewards, terminated = zip(*steps, strict=True)
        return _stack(observations), np.array(rewards, np.float64), np.array(terminated, bool)

    @contextlib.contextmanager
    def _quiet_compiler(self) -> Iterator[None]:
        """MuJoCo would repeat its remarks on a model for each copy, and leave a file in the working folder."""
        if self._mujoco is None:
            yield
            return
        handler = self._mujoco.get_mju_user_warning()
        self._mujoco.set_mju_user_warning(logger.debug)
        try:
            yield
        finally:
            self._mujoco.set_mju_user_warning(handler)


class VectorCartPole(GymSimulator):
    """Gymnasium's CartPole in array form. Episodes that are over run on, unseen."""

    def reset(self, count: int, rng: np.random.Generator) -> np.ndarray:
        self._vector = gymnasium.make_vec(self.name, count, "vector_entry_point", max_episode_steps=2**30)
        return self._vector.reset(seed=int(rng.integers(2**63)))[0]

    def step(self, running: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        padded = np.zeros(self._vector.num_envs, np.int64)
        padded[running] = actions
        observations, rewards, terminated, _, _ = self._vector.step(padded)
        return observations[running], rewards[running], terminated[running]


def gym_simulator(name: str, options: dict[str, Any], other_names: list[str]) -> GymSimulator:
    if name not in gymnasium.registry:
        raise unknown("simulator", name, [*other_names, *gymnasium.registry])
    return (VectorCartPole if name == "CartPole-v1" and not options else GymSimulator)(name, options)


def _stack(observations: Any) -> np.ndarray:
    stacked = np.array(observations)
    return stacked.astype(np.float32) if stacked.dtype.kind == "f" else stacked
