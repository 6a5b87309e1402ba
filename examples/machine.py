"""A Gymnasium environment of one's own. machine.yaml makes it a task."""

import gymnasium
import numpy as np


class Machine(gymnasium.Env):
    """Action 0 runs it, which pays less as it wears and may break it for good. Action 1 repairs it."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, repair_cost=1.0):
        self.repair_cost = repair_cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wear = self.np_random.uniform(0, 0.2)  # all chance comes from np_random
        return np.float32([self.wear]), {}

    def step(self, action):
        if action == 1:
            self.wear, reward, breaks = 0.0, -self.repair_cost, False
        else:
            reward, breaks = 1 - self.wear, self.np_random.random() < 0.3 * self.wear**2
            self.wear = min(self.wear + self.np_random.uniform(0, 0.2), 1.0)
        return np.float32([self.wear]), reward, breaks, False, {}


gymnasium.register("Machine-v0", Machine)
