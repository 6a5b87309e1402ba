import numpy as np
import pytest
import torch

from datamodules.log import Log
from datamodules.problem import Problem


@pytest.fixture
def slide():
    """Makes a problem with s′ = a, r = 1 − 10·(s − 0.5)² and random one-step episodes."""

    def make(termination=None, actions=None, steps=1000):
        rng = np.random.default_rng(0)
        states = rng.uniform(-1, 1, (steps, 1)).astype(np.float32)
        actions = rng.uniform(-1, 1, (steps, 1)).astype(np.float32) if actions is None else actions
        following, rewards = actions.reshape(steps, 1).astype(np.float32), 1 - 10 * (states[:, 0] - 0.5) ** 2
        ended = termination(torch.from_numpy(following)).numpy() if termination else np.zeros(steps, bool)
        log = Log.from_steps(states, actions, rewards, np.ones(steps), ended, next_observations=following)
        return Problem(log, gamma=0.9, termination=termination)

    return make
