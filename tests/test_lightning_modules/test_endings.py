"""The classifier of endings, on logs whose chances of ending are known."""

import numpy as np
import pytest
from scipy.special import expit

from tests.known_problems import episodes, pushing, values

GAMMA, COLUMNS, LENGTH = 0.95, 8, 30


def risky(chance, count=300):
    """r = 1, and each step ends the episode with `chance(a, s′)`. The states are noise, and a ~ N(0, 1)."""
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(count, LENGTH + 1, COLUMNS)), rng.normal(size=(count, LENGTH, 1))
    ends = rng.random((count, LENGTH)) < chance(actions[..., 0], states[:, 1:])
    lengths = np.where(ends.any(axis=1), ends.argmax(axis=1) + 1, LENGTH)
    kept = [(states[index, : n + 1], actions[index, :n], np.ones(n)) for index, n in enumerate(lengths)]
    return episodes(*zip(*kept, strict=True), ends.any(axis=1))


def estimates(log, pushes):
    return values("model", log, [pushing(push, 0) for push in pushes], GAMMA, {"steps": 200, "rollouts": 256})


def test_rare_random_endings_are_not_learned_by_heart():
    pushes = np.array([-1.0, 0.0, 1.0])
    log = risky(lambda actions, _: expit(actions - 3.5))
    assert estimates(log, pushes) == pytest.approx(1 / (1 - GAMMA * expit(3.5 - pushes)), rel=0.1)


def test_sure_endings_stay_sharp():
    safe, fatal = estimates(risky(lambda actions, _: actions > 1.8), [1.6, 2.0])
    assert (safe, fatal) == pytest.approx((1 / (1 - GAMMA), 1), rel=0.1)
