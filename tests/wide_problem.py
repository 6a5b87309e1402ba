"""A linear system of many columns, whose values are known."""

import numpy as np

from datamodules.spaces import Discrete
from tests.known_problems import GAMMA, episodes

COLUMNS, LENGTH, DECAY = 10, 20, 0.8
PUSHES = (-1.0, 0.0, 1.0)


def dials(count=150, is_discrete=False):
    """s′ = 0.8 s + noise in each column, plus a in the first, which is the reward. Three policies log it."""
    rng = np.random.default_rng(0)
    pushes = np.resize(PUSHES, count)[:, None, None]
    actions = pushes + 0.5 * rng.normal(size=(count, LENGTH, 1))
    actions = (actions > 0).astype(int) if is_discrete else actions
    times = [rng.normal(size=(count, COLUMNS)) * (np.arange(COLUMNS) > 0)]
    for time in range(LENGTH):
        times.append(DECAY * times[-1] + actions[:, time] * np.eye(COLUMNS)[0])
        times[-1] += 0.2 * rng.normal(size=(count, COLUMNS))
    states = np.stack(times, axis=1)
    if is_discrete:
        return episodes(states, actions[..., 0], states[:, :-1, 0], action_space=Discrete(2))
    return episodes(states, actions, states[:, :-1, 0])


def worth(push, steps=1000):
    return sum(GAMMA**time * push * (1 - DECAY**time) / (1 - DECAY) for time in range(steps))
