import dataclasses
from functools import partial

import numpy as np
import pytest
import torch
from torch.distributions import Categorical

import ope_bench
from datamodules.findings import Finding
from datamodules.spaces import Discrete
from lightning_modules import Auto
from tests.known_problems import (
    GAMMA,
    always,
    drift,
    episodes,
    fit,
    leaning,
    pushing,
    pushing_value,
    rows,
    toy,
)

QUICK = {"effort": 0.15}


def report(log, policies, gamma=GAMMA, settings=QUICK, **options):
    return ope_bench.evaluate(log, policies, gamma=gamma, settings={"auto": settings}, **options)


def noisy_toy(count, seed, length=5):
    """`toy`, with noise on the rewards."""
    rng = np.random.default_rng(seed)
    log = toy(rng.integers(2, size=(count, length)).tolist())
    return dataclasses.replace(log, rewards=log.rewards + rng.normal(size=log.steps).astype(np.float32))


def findings(row):
    return {finding.code: finding for finding in map(Finding.of, row.warnings)}


def shares(row):
    return {part.estimator: part.weight for part in row.parts}


def test_it_is_the_default_and_solves_a_table():
    (row,) = ope_bench.evaluate(toy(), {"a": leaning(0.8)}, gamma=GAMMA).estimates
    assert (row.estimator, row.value) == ("auto", pytest.approx(7.2))


def test_intervals_hold_the_truth_nine_times_in_ten_and_narrow_with_data():
    found = [
        rows("auto", noisy_toy(60, seed), [leaning(0.8)], settings=QUICK, seed=seed)[0] for seed in range(40)
    ]
    assert 0.8 <= np.mean([row.low < 7.2 < row.high for row in found]) <= 0.98
    (large,) = rows("auto", noisy_toy(6000, 0), [leaning(0.8)])
    assert large.high - large.low == pytest.approx(np.median([r.high - r.low for r in found]) / 10, rel=0.3)
    assert large.trust == "high"


def test_it_recommends_a_clear_winner_and_sets_it_beside_the_logger():
    found = report(noisy_toy(2000, 0), {"good": leaning(0.8), "poor": leaning(0.2)}, settings={})
    assert found.recommended == "good"
    assert found.verdict.logger.low < 4.5 < found.verdict.logger.high
    assert [each.chance_better for each in found.verdict.against_logger] == pytest.approx([1, 0], abs=0.01)


def test_a_model_on_continuous_states_and_two_copies_that_cannot_be_told_apart():
    policies = {"a": pushing(0.3), "copy": pushing(0.3), "poor": pushing(-0.3), "far": pushing(9.0, 0)}
    found = report(drift(), policies)
    a, copy, poor, far = found.estimates
    for row, mean in ((a, 0.3), (poor, -0.3)):
        assert row.value == pytest.approx(pushing_value(mean), abs=0.5)
        assert row.low < pushing_value(mean) < row.high
        assert row.trust != "low"
    assert (a.value, a.low) == pytest.approx((copy.value, copy.low))
    assert far.trust == "low"
    assert findings(far)["uncovered_steps"].numbers["share"] > 0.9
    assert found.recommended is None
    assert {"a", "copy"} <= set(found.verdict.in_the_running) - {"poor"}
    assert "ensemble of dynamics models" in " ".join(found.explanations["auto"])


@pytest.mark.parametrize("jitter", [0.0, 0.1], ids=["table", "model"])
def test_an_action_that_the_log_never_tried_gets_low_trust(jitter):
    rng = np.random.default_rng(0)
    actions, states = rng.choice([0, 2], size=(100, 5)), jitter * rng.normal(size=(100, 6, 1))
    log = episodes(states, actions, actions / 2, action_space=Discrete(3))
    untried, tried = rows("auto", log, [always(1), always(2)], settings=QUICK)
    assert untried.trust == "low"
    assert findings(untried)["takes_untried_action"].numbers["share"] == 1
    assert (tried.value, tried.trust != "low") == (pytest.approx(10, rel=0.03), True)


def test_true_weights_overrule_a_table_whose_states_hide_something():
    """The last step pays if the two actions were alike, but the state does not show the first."""
    actions = np.random.default_rng(0).integers(2, size=(4000, 2))
    rewards = np.stack([np.zeros(4000), actions[:, 0] == actions[:, 1]], axis=1)
    log = episodes([[0, 1, 2]] * 4000, actions, rewards, True, 0.5)
    (row,) = rows("auto", log, [always(1)])
    assert rows("fqe", log, [always(1)])[0].value == pytest.approx(GAMMA / 2, abs=0.03)
    assert row.value == pytest.approx(GAMMA, abs=0.03)
    assert shares(row)["wdr"] > 0.9


def test_a_horizon():
    (row,) = rows("auto", drift(), [pushing(0.3)], gamma=1.0, settings=QUICK, horizon=3)
    assert row.value == pytest.approx(0.3 + 0.45, abs=0.15)
    assert row.low < 0.75 < row.high


def test_policies_that_read_a_second_stream_get_no_model():
    log = drift()
    log = dataclasses.replace(log, policy_observations=log.observations * 2)
    (row,) = rows("auto", log, [pushing(0.3)], settings=QUICK, termination=lambda s: s[:, 0] > 99)
    assert row.value == pytest.approx(pushing_value(0.3), abs=1)
    assert {"ending_rule_unused", "coverage_unchecked"} <= findings(row).keys()
    assert {"bcrl", "fqe"} <= shares(row).keys()
    assert row.trust != "high"


def test_one_start_state_and_a_deterministic_policy_still_have_a_width():
    states = np.cumsum(np.full((1, 41, 1), 0.025), axis=1)
    log = episodes(states, np.zeros((1, 40), int), states[:, :-1, 0])
    (row,) = rows("auto", log, [lambda s: Categorical(torch.ones(len(s), 1))], 0.5, settings=QUICK)
    assert row.high > row.low
    assert findings(row)["rough_interval"].numbers == {"episodes": 1}
    assert row.trust == "low"


def test_a_plain_trainer_predicts_intervals():
    estimator, problem = Auto(effort=0.01), ope_bench.Problem(drift(40), {"a": pushing(0.3)}, GAMMA)
    ((estimate,),) = fit(estimator, problem, limit_val_batches=0).predict(estimator, problem)
    assert np.quantile(estimate.draws, 0.05) < estimate.value < np.quantile(estimate.draws, 0.95)
    assert estimate.trust != "high"


def test_weights_that_die_late_do_not_make_the_interval_narrow():
    """The only reward is a noisy one at step 40, which no logged episode reaches by the target's actions."""
    rng = np.random.default_rng(0)
    actions, rewards = (rng.random((300, 40)) < 0.75).astype(int), np.zeros((300, 40))
    rewards[:, -1] = rng.normal(size=300)
    log = episodes([range(41)] * 300, actions, rewards, True, np.where(actions, 0.75, 0.25).flatten())
    (row,) = rows("auto", log, [always(1)], settings=QUICK)
    assert row.high - row.low > 2 * GAMMA**39 / np.sqrt(225)


def test_an_action_that_was_seldom_tried_gets_a_wide_interval():
    actions = (np.arange(1000) < 5).astype(int)[:, None]
    rewards = (np.arange(1000) % 2)[:, None] * (1 - actions)
    (row,) = rows("auto", episodes([[0, 0]] * 1000, actions, rewards, True), [always(1)], settings=QUICK)
    assert (row.value, row.high > 0.1, row.trust != "high") == (0, True, True)


def test_guesses_at_different_actions_do_not_cancel():
    """In one state of ten the log tried only action 0. Elsewhere 1 pays a little more than 2."""
    states = np.arange(3000) % 10
    actions = np.where(states == 0, 0, np.arange(3000) % 3)
    rewards = np.array([0, 1, 0.99])[actions]
    log = episodes(np.stack([states, states], axis=1), actions[:, None], rewards[:, None], True)
    assert report(log, {"one": always(1), "two": always(2)}).recommended is None


def test_a_policy_that_leaves_the_logs_range_gets_low_trust():
    """s′ = s + 1 and r = s, cut after 10 steps."""
    states = np.random.default_rng(0).random((100, 1, 1)) + np.arange(11)[:, None]
    (row,) = rows(
        "auto", episodes(states, np.zeros((100, 10), int), states[:, :-1, 0]), [always(0)], settings=QUICK
    )
    assert row.trust == "low"
    assert findings(row)["rollouts_leave_range"].numbers["share"] == pytest.approx(0.35, abs=0.05)


def test_an_interval_reaches_away_from_the_logger_where_a_policy_earns_more_than_the_log_ever_did():
    """s′ = 0.9 s + a and r = s·|s|. Random actions keep s small, and a steady push takes it far beyond."""
    actions, gamma = np.random.default_rng(0).uniform(-1, 1, (100, 30, 1)), 0.95
    states = np.zeros((100, 31, 1))
    for time in range(30):
        states[:, time + 1] = 0.9 * states[:, time] + actions[:, time]
    log = episodes(states, actions, (states * abs(states))[:, :-1, 0])
    policies = {str(push): partial(torch.full_like, fill_value=push) for push in (0.7, -0.7, 0.0)}
    forwards, backwards, still = report(log, policies, gamma, state="observation").estimates
    truth = sum(gamma**time * (7 * (1 - 0.9**time)) ** 2 for time in range(500))
    assert 0 < forwards.low < truth < forwards.high and backwards.low < -truth < backwards.high < 0
    assert -truth / 10 < still.low < still.high < truth / 10
