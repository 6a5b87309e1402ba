import numpy as np
import pytest
import torch

from datamodules.log import Log
from datamodules.problem import Problem
from lightning_modules import FQE, RandomFeatures
from tests.known_problems import fit, found, rows

GAMMA, PUSH = 0.6, 0.8
VALUE = PUSH * GAMMA**2 / (1 - GAMMA)


def delayed_log(is_drawn):
    """The reward is the action of two steps before. The screen shows the last two actions, or neither."""
    episodes, length = 40, 20
    actions = np.random.default_rng(0).uniform(-1, 1, (episodes, length))
    padded = np.pad(actions, ((0, 0), (2, 0)))
    states = np.stack([padded[:, :-1], padded[:, 1:]], axis=2) * is_drawn
    images = np.uint8(100 * (states + 1))[..., None, None] * np.ones((4, 4), np.uint8)
    now, following = (part.reshape(-1, 2, 4, 4) for part in (images[:, :-1], images[:, 1:]))
    endless = (np.full(episodes, length), np.zeros(episodes, bool))
    return Log.from_steps(
        now, actions.reshape(-1, 1), padded[:, :-2].ravel(), *endless, next_observations=following
    )


def pushing(observations):
    return torch.full((len(observations), 1), PUSH)


@pytest.mark.parametrize("is_drawn", [True, False])
@pytest.mark.parametrize(("name", "settings"), [("fqe", {"steps": 200}), ("random_features", {})])
def test_a_value_is_right_or_says_that_the_screen_hides_the_actions(name, settings, is_drawn):
    (row,) = rows(name, delayed_log(is_drawn), [pushing], GAMMA, settings)
    assert row.value == pytest.approx(VALUE * is_drawn, abs=0.15)
    assert ("blind_to_actions" in found(row)) != is_drawn


def test_the_errors_are_the_unseen_rewards_and_the_effects_those_of_the_true_q():
    effects = {}
    for is_drawn in (True, False):
        estimator = FQE(steps=200)
        fit(estimator, Problem(delayed_log(is_drawn), {"pushing": pushing}, GAMMA))
        effects[is_drawn] = estimator.action_effects()
    assert effects[True].effects.item() == pytest.approx(GAMMA**2 * (PUSH**2 + 1 / 3) ** 0.5, rel=0.1)
    assert effects[False].errors.item() == pytest.approx(delayed_log(False).rewards.std(), rel=0.05)


def test_a_horizon_does_not_hide_the_actions():
    estimator = RandomFeatures()
    estimator.attach(Problem(delayed_log(True), {"pushing": pushing}, 1.0, horizon=4))
    (row,) = estimator.estimate()
    assert row.value == pytest.approx(2 * PUSH, abs=0.15)
    assert "blind_to_actions" not in found(row)


def test_autos_interval_holds_a_value_that_both_its_parts_miss():
    (row,) = rows("auto", delayed_log(False), [pushing], GAMMA, {"effort": 0.2, "latent": False})
    assert [part.value for part in row.parts] == pytest.approx([0, 0], abs=0.2)
    assert row.trust == "low"
    assert row.low < VALUE < row.high
