"""Each of these findings appears when its cause does, with the right numbers, and not otherwise."""

import dataclasses

import numpy as np
import pytest
import torch

from datamodules.log import Log
from lightning_modules import DualDICE
from tests.known_problems import GAMMA, always, chain, drift, episodes, found, loop, pushing, rows

BARELY_TRAINED = {"exact_tables": False, "steps": 1, "learning_rate": 1e-9}


def test_the_share_of_actions_outside_the_logs_range():
    log = drift(20)
    log = dataclasses.replace(log, actions=log.actions.clip(-1, 1))
    median = float(np.median(log.observations[log.rows]))
    policies = [lambda states: torch.ones_like(states), lambda states: 2.0 * (states > median)]
    at_the_limit, half_beyond = rows("behaviour", log, policies)
    assert "actions_out_of_range" not in found(at_the_limit)
    assert found(half_beyond)["actions_out_of_range"]["share"] == pytest.approx(0.5, abs=0.01)


def test_the_bellman_residual_takes_an_untrained_q_to_the_best_constant():
    """Each step pays 1, and two steps of three go on."""
    (row,) = rows("fqe", chain(), [always(0)], settings=BARELY_TRAINED)
    best = 1 / (1 - GAMMA * 2 / 3)
    assert row.value + found(row)["bellman_residual"]["drift"] == pytest.approx(best, abs=0.02)
    assert "bellman_residual" not in found(rows("fqe", loop(), [always(0)], settings=BARELY_TRAINED)[0])


def test_dice_says_how_much_noise_it_adds_to_a_policy():
    log, settings = drift(20), {"steps": 1, "least_noise": 0.5}
    steady, noisy = rows("dualdice", log, [pushing(0.1, 0), pushing(0.1, 1)], settings=settings)
    assert found(steady)["added_action_noise"]["noise"] == pytest.approx(0.5 * log.actions.std(), rel=0.01)
    assert "added_action_noise" not in found(noisy)


@pytest.mark.parametrize(("ratio", "warns"), [(0.7, True), (1.1, False), (1.3, True)])
def test_ratios_whose_mass_is_far_from_one_are_rescaled_and_reported(ratio, warns, monkeypatch):
    monkeypatch.setattr(DualDICE, "ratios", lambda self, batch: torch.full_like(batch.rewards[None], ratio))
    (row,) = rows("dualdice", loop(), [always(0)], settings={"exact_tables": False, "steps": 1})
    assert row.value == pytest.approx(1 / (1 - GAMMA))
    assert found(row).get("occupancy_mass") == ({"mass": pytest.approx(ratio)} if warns else None)


def test_features_that_overflow_give_no_value():
    (row,) = rows("bcrl", drift(20), [pushing(0.1)], settings={"steps": 5, "learning_rate": 1e30})
    assert row.value is None
    assert "features_not_finite" in found(row)


def test_a_log_with_no_known_outcome_gives_no_value():
    log = Log.from_steps(np.arange(4), np.zeros(4, int), np.ones(4), np.ones(4, int), np.zeros(4, bool))
    (row,) = rows("fqe", log, [always(0)])
    assert (row.value, row.status, list(found(row))) == (None, "not_applicable", ["no_transitions"])


@pytest.mark.parametrize("estimator", ["dualdice", "bestdice", "vpm"])
def test_an_occupancy_takes_no_horizon(estimator):
    (row,) = rows(estimator, loop(), [always(0)], horizon=2)
    assert (row.value, row.status, list(found(row))) == (None, "not_applicable", ["needs_no_horizon"])


@pytest.mark.parametrize("count", [19, 20])
def test_resampling_says_when_the_episodes_are_too_few(count):
    log = episodes([[0, 0]] * count, [[0]] * count, np.arange(count)[:, None], True)
    (row,) = rows("behaviour", log, [always(0)], intervals=True)
    assert row.value == pytest.approx((count - 1) / 2)
    assert "ignores_policy" in found(row)
    assert found(row).get("few_episodes_to_resample") == ({"episodes": 19} if count == 19 else None)
