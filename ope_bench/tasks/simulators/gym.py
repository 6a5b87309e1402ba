"""Gymnasium's environments, side by side and without their time limits."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from datamodules.errors import InputError, import_extra, unknown
from datamodules.policies.programs import load_name, source_sha256
from datamodules.progress import progress
from datamodules.spaces import ActionSpace, Box, Discrete
from ope_bench.tasks.simulators.base import Simulator, StepResult


class GymSimulator(Simulator):
    """One environment for each episode. `name` is an id, or `module:id` or `FILE.py:id` to register it."""

    def __init__(self, name: str, options: dict[str, Any], other_names: Sequence[str] = ()) -> None:
        self.version, self._mujoco = f"gymnasium {gymnasium.__version__}", None
        if is_adroit := name.startswith("AdroitHand"):  # its rewards have changed under one id
            robotics = import_extra("gymnasium_robotics", "robotics", f"The simulator {name}")
            self.version += f", gymnasium-robotics {robotics.__version__}"
        self.name, self.options = _registered(name, other_names), options
        self._envs: list[gymnasium.Env] = []
        if is_adroit or "mujoco" in str(gymnasium.spec(self.name).entry_point):
            import_extra("imageio", "mujoco", f"The simulator {name}")
            self._mujoco = import_extra("mujoco", "mujoco", f"The simulator {name}")
            self.max_episodes = 50
            self.version += f", mujoco {self._mujoco.__version__}"
        if module := name.rpartition(":")[0]:
            self.version += f", {source_sha256(module)}"

    @cached_property
    def action_space(self) -> ActionSpace:  # type: ignore[override]
        env = self.make()
        if not isinstance(env.observation_space, gymnasium.spaces.Box | gymnasium.spaces.Discrete):
            raise InputError(
                f"{self.name} has the observations {env.observation_space}. "
                "Register it with the wrapper FlattenObservation."
            )
        space = env.action_space
        if isinstance(space, gymnasium.spaces.Discrete) and space.start == 0:
            return Discrete(int(space.n))
        if isinstance(space, gymnasium.spaces.Box) and len(space.shape) == 1:
            return Box(tuple(space.low.tolist()), tuple(space.high.tolist()))
        raise InputError(
            f"{self.name} has the actions {space}. Wrap it to take a number from 0, or a vector."
        )

    def make(self, time_limit: int = -1) -> gymnasium.Env:
        """Make one environment, with a time limit or none (−1)."""
        try:
            with self._quiet_compiler():
                return gymnasium.make(self.name, time_limit, disable_env_checker=True, **self.options)
        except (TypeError, ValueError, OSError) as error:
            raise InputError(
                f"{self.name} refused its 'options' ({error}). Correct or remove them."
            ) from error
        except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
            raise InputError(f"{self.name} needs a package that is missing ({error}). Install it.") from error

    def reset(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._start(rng.integers(2**63, size=count).tolist())

    def reset_to(self, seeds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        observations = self._start(seeds.tolist())
        for env, fresh in zip(self._envs, rng.spawn(len(seeds)), strict=False):
            env.unwrapped.np_random = fresh
        return observations

    def step(self, running: np.ndarray, actions: np.ndarray) -> StepResult:
        pairs = zip(running, actions.copy(), strict=True)  # an environment may write into its action
        steps = [self._envs[index].step(action)[:3] for index, action in pairs]
        observations, rewards, terminated = zip(*steps, strict=True)
        return _stack(observations), np.array(rewards, np.float64), np.array(terminated, bool)

    def _start(self, seeds: list[int]) -> np.ndarray:
        self._envs += [self.make() for _ in range(len(seeds) - len(self._envs))]
        return _stack([env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds, strict=False)])

    @contextlib.contextmanager
    def _quiet_compiler(self) -> Iterator[None]:
        """Silence MuJoCo, which would repeat its warnings for each copy and write them to a file."""
        if self._mujoco is None:
            yield
            return
        handler = self._mujoco.get_mju_user_warning()
        self._mujoco.set_mju_user_warning(progress.debug)
        try:
            yield
        finally:
            self._mujoco.set_mju_user_warning(handler)


def _registered(name: str, other_names: Sequence[str]) -> str:
    module, _, env_id = name.rpartition(":")
    if module:
        try:
            load_name(f"{module}:__name__")
        except InputError as error:
            raise InputError(f"The simulator '{name}' cannot be imported. {error}") from error
    if env_id not in gymnasium.registry:
        raise unknown("simulator", env_id, [*other_names, *gymnasium.registry])
    return env_id


def _stack(observations: Any) -> np.ndarray:
    stacked = np.array(observations)
    return stacked.astype(np.float32) if stacked.dtype.kind == "f" else stacked
