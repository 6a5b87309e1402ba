"""The HIV simulator as a Gymnasium environment. Importing this module registers `HIV-v0`."""

from typing import Any

import gymnasium
import numpy as np

from ope_bench.tasks.simulators.hiv import HIV, UNHEALTHY


class HIVEnv(gymnasium.Env):
    """One patient. It takes the options of `HIV`."""

    def __init__(self, **options: Any) -> None:
        self._simulator = HIV(**options)
        self.action_space = gymnasium.spaces.Discrete(self._simulator.action_space.count)
        self.observation_space = gymnasium.spaces.Box(-10, 10, UNHEALTHY.shape)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self._simulator.reset(1, self.np_random)[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self.action_space.contains(action):
            raise gymnasium.error.InvalidAction(f"The action is {action!r}. Give 0, 1, 2 or 3.")
        observations, rewards, _ = self._simulator.step(np.array([0]), np.array([action]))
        return observations[0], float(rewards[0]), False, False, {}


gymnasium.register("HIV-v0", f"{__name__}:HIVEnv", max_episode_steps=200)
