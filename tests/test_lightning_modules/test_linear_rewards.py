import numpy as np
import pytest
import torch

from datamodules.log import Log
from tests.known_problems import value

GAMMA, SETTINGS = 0.9, {"steps": 300, "width": 32, "settling_steps": 1, "rollouts": 32}


def speed_log(reward):
    """s′ = 0.8·s + 0.2·a from s = 0. Uniform actions keep s far below the 1 that pushing reaches."""
    actions = np.random.default_rng(0).uniform(-1, 1, (100, 20, 1))
    speeds = [np.zeros((100, 1))]
    for time in range(20):
        speeds.append(0.8 * speeds[-1] + 0.2 * actions[:, time])
    now, following = (np.concatenate(np.stack(part, axis=1)) for part in (speeds[:-1], speeds[1:]))
    endless = np.full(100, 20), np.zeros(100, bool)
    return Log.from_steps(
        now, np.concatenate(actions), reward(following), *endless, next_observations=following
    )


def most_in_the_log(log):
    return log.rewards.max() / (1 - GAMMA)


def pushing(observations):
    return torch.full((len(observations), 1), 0.95)


def test_a_reward_that_the_state_holds_passes_the_logs_range():
    log, truth = speed_log(lambda speeds: speeds), 0.95 * (1 / (1 - GAMMA) - 0.8 / (1 - 0.8 * GAMMA))
    assert value("model", log, pushing, GAMMA, SETTINGS) == pytest.approx(truth, rel=0.1)
    assert truth > 1.1 * most_in_the_log(log)
    assert value("model", log, pushing, GAMMA, SETTINGS | {"linear_rewards": False}) <= most_in_the_log(log)


@pytest.mark.parametrize("reward", [np.square, lambda speeds: speeds.clip(max=0.4)])
def test_one_that_is_not_linear_or_has_a_cap_does_not(reward):
    log = speed_log(reward)
    assert value("model", log, pushing, GAMMA, SETTINGS) <= most_in_the_log(log)
