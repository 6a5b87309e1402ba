import numpy as np
import pytest
import torch
from scipy.stats import chi2
from torch.distributions import Normal

from datamodules.checks.coverage import MATCH_DISTANCE, coverage_warnings, matched_shares
from datamodules.log import Log
from datamodules.problem import Problem
from tests.known_problems import found, rows

GAMMA = 0.5


def noise_log(size, shape=(1, 4, 4)):
    """Standard normal actions, on a screen of noise. The reward is the action's mean square."""
    rng, episodes, length = np.random.default_rng(0), 100, 20
    actions = rng.normal(size=(episodes * length, size))
    images = rng.integers(256, size=(episodes, length + 1, *shape), dtype=np.uint8)
    now, following = (part.reshape(-1, *shape) for part in (images[:, :-1], images[:, 1:]))
    endless = (np.full(episodes, length), np.zeros(episodes, bool))
    return Log.from_steps(
        now, actions, np.square(actions).mean(axis=1), *endless, next_observations=following
    )


def policies(size):
    return {
        "still": lambda observations: torch.zeros(len(observations), size),
        "logger": lambda observations: Normal(torch.zeros(len(observations), size), 1.0),
    }


@pytest.mark.parametrize("size", [1, 2, 12])
def test_the_matched_share_is_the_loggers_mass_near_the_policy(size):
    problem = Problem(noise_log(size), policies(size), GAMMA)
    still, logger = matched_shares(problem).tolist()
    assert still == pytest.approx(chi2.cdf(MATCH_DISTANCE**2 * size, size), abs=0.02)
    assert logger == pytest.approx(0.5, abs=0.1)  # within the median of a small sample
    warned = [
        any(each.code == "unmatched_actions" for each in warnings) for warnings in coverage_warnings(problem)
    ]
    assert warned == [size == 12, False]


def test_a_log_of_vectors_is_left_to_the_models_tests():
    assert coverage_warnings(Problem(noise_log(12, shape=(3,)), policies(12), GAMMA)) == [[], []]


def test_auto_distrusts_and_widens_the_unmatched_policy():
    settings = {"effort": 0.1, "latent": False}
    still, logger = rows("auto", noise_log(12), list(policies(12).values()), GAMMA, settings)
    assert still.trust == "low"
    assert "unmatched_actions" in found(still)
    assert still.low == 0 < still.high  # no reward is negative
    assert "unmatched_actions" not in found(logger)
    assert logger.low < 1 / (1 - GAMMA) < logger.high
