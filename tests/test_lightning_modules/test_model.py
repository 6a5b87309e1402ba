import dataclasses
import itertools

import numpy as np
import pytest
import torch

from datamodules.findings import Finding
from datamodules.log import Log
from datamodules.problem import Problem
from lightning_modules import Model, RepBM, RepBSDE
from lightning_modules.estimators.repbm import factual_groups
from lightning_modules.world_models.dynamics import Dynamics
from lightning_modules.world_models.rollouts import thinned
from lightning_modules.world_models.simulation import limits_of
from tests.known_problems import (
    always,
    chain,
    drift,
    episodes,
    fit,
    found,
    leaning,
    loop,
    pushing,
    pushing_value,
    rows,
    toy,
    value,
    values,
)

SHORT = {
    "exact_tables": False,
    "steps": 300,
    "settling_steps": 30,
    "width": 32,
    "learning_rate": 1e-2,
    "batch_size": 128,
}


def countdown(complete=True):
    """From a start in (0, 1), s′ = s + 1 with reward 1, and the episode ends once s′ > 3: worth 2.71."""
    starts = np.random.default_rng(0).uniform(0.2, 0.8, size=(100, 1, 1))
    log = episodes(starts + np.arange(4)[:, None], [[0, 0, 0]] * 100, [[1, 1, 1]] * 100, True)
    if complete:
        return log
    return Log.from_steps(log.observations[log.rows], log.actions, log.rewards, log.lengths, log.terminated)


def past_three(observations):
    return observations[:, 0] > 3


@pytest.mark.parametrize("estimator", ["model", "repb_sde"])
@pytest.mark.parametrize(("log", "policy", "truth"), [(toy(), leaning(0.8), 7.2), (loop(), always(0), 10)])
def test_known_values(estimator, log, policy, truth):
    assert value(estimator, log, policy, settings=SHORT) == pytest.approx(truth, rel=0.01)


@pytest.mark.parametrize("estimator", ["model", "repb_sde"])
def test_a_table_is_modelled_by_its_counts(estimator):
    (row,) = rows(estimator, toy(), [leaning(0.8)])
    assert (row.value, found(row)) == (pytest.approx(7.2), {"few_episodes": {"episodes": 8}})


def test_the_ending_step_keeps_its_reward():
    assert value("model", chain(), always(0), settings=SHORT) == pytest.approx(2.71, rel=0.01)


@pytest.mark.parametrize(
    ("complete", "termination"), [(True, past_three), (False, past_three), (True, None), (False, None)]
)
def test_endings_by_rule_and_learned(complete, termination):
    estimate = value("model", countdown(complete), always(0), settings=SHORT, termination=termination)
    assert estimate == pytest.approx(2.71, rel=0.01)


def test_a_rule_that_does_not_fit_the_log_is_reported():
    (row,) = rows("model", countdown(), [always(0)], settings=SHORT, termination=lambda s: s[:, 0] > 2)
    (finding,) = (each for each in row.warnings if Finding.of(each).code == "ending_rule_disagrees")
    assert finding.numbers == {"steps": 100, "endings": 100}


@pytest.mark.parametrize(
    ("estimator", "settings"),
    [
        ("model", {}),
        ("model", {"representation": "state", "likelihood": "squared", "ensemble": 2}),
        ("repb_sde", {}),
        ("repb_sde", {"kernel": "rbf", "squared": True, "ensemble": 2}),
    ],
)
def test_continuous_actions(estimator, settings):
    estimates = values(estimator, drift(), [pushing(-0.3), pushing(0.3, 0)], settings=SHORT | settings)
    assert estimates == pytest.approx([pushing_value(-0.3), pushing_value(0.3)], abs=0.5)


def test_the_thinned_rollouts_of_many_policies_keep_their_values():
    means = np.linspace(-0.3, 0.3, 17).tolist()
    estimates = values("model", drift(), [pushing(mean, 0) for mean in means], settings=SHORT)
    assert estimates == pytest.approx([pushing_value(mean) for mean in means], abs=0.5)
    (alone,) = values("model", drift(), [pushing(0.3, 0)], settings=SHORT)
    assert 0 < abs(estimates[-1] - alone) < 0.05


def test_thinning_keeps_each_rollouts_expected_weight():
    torch.manual_seed(0)
    alive = torch.tensor([1.0, 0.5, 0.1, 0.0, 0.8])
    draws = torch.stack([thinned(alive) for _ in range(4000)])
    assert (draws > 0).sum(dim=1).max() == 3
    assert draws.mean(dim=0).tolist() == pytest.approx(alive.tolist(), abs=0.03)


def test_a_flag_beside_a_continuous_column_stays_a_flag():
    log = toy(list(itertools.product((0, 1), repeat=5)))
    noise = np.random.default_rng(0).normal(size=len(log.observations))
    log = dataclasses.replace(
        log, observations=np.stack([log.observations, noise], axis=1).astype(np.float32)
    )

    def policy(observations):
        assert set(observations[:, 0].tolist()) <= {0, 1}
        return leaning(0.8)(observations)

    assert value("model", log, policy, settings=SHORT) == pytest.approx(7.2, rel=0.02)


def test_alpha_zero_is_the_plain_model_exactly():
    tiny, policies = SHORT | {"steps": 20, "rollouts": 50}, [pushing(0.3), pushing(0.0)]
    plain = values("model", drift(20), policies, settings=tiny)
    assert values("repb_sde", drift(20), policies, settings=tiny | {"alpha": 0}) == plain
    assert values("repb_sde", drift(20), policies, settings=tiny | {"alpha": 1}) != plain


def test_the_chosen_alpha_costs_no_fit_where_a_large_one_does():
    def fitted(alpha):
        problem = Problem(drift(60), {"a": pushing(0.3, 0)}, 0.9)
        settings = {"steps": 150, "width": 16, "batch_size": 128, "settling_rate": 1e-3}
        estimator = RepBSDE(alpha, likelihood="squared", **settings)
        fit(estimator, problem)
        return estimator, torch.cat(estimator.models.misfits(problem.data[problem.data.usable]))

    (_, plain), (_, large), (estimator, chosen) = map(fitted, (0, 10, None))
    assert (large > plain + 0.5).any()
    assert (chosen < plain + 0.03).all()
    assert 1e-3 < estimator.search.alphas.item() < 1


@pytest.mark.parametrize(("representation", "depends"), [("state_action", True), ("state", False)])
def test_only_a_state_action_representation_makes_the_ipm_depend_on_the_policy(representation, depends):
    def loss(action):
        estimator, problem = (
            RepBSDE(alpha=1, representation=representation),
            Problem(toy(), {"a": always(action)}),
        )
        estimator.attach(problem)
        return estimator.loss(problem.data[problem.data.usable]).item()

    assert (loss(0) != loss(1)) == depends


def test_repbm_groups_and_weights():
    log = toy([(1, 1), (1, 1), (1, 0), (0, 0)])
    weights, factual, counterfactual = factual_groups(torch.tensor(log.actions == 1)[None], log)
    assert weights[0, 1::2].tolist() == [3, 3, 1, 1]
    assert factual[0, 1::2].tolist() == [True, True, False, False]
    assert counterfactual[0].tolist() == [False] * 5 + [True, True, False]


def test_repbm_on_the_targets_own_episodes_is_twice_the_plain_loss():
    problem = Problem(toy([(1,), (1,)]), {"a": always(1)})
    plain, balanced = Model(representation="state"), RepBM()
    for estimator in (plain, balanced):
        estimator.attach(problem)
    batch = problem.data[problem.data.usable]
    assert balanced.loss(batch).item() == pytest.approx(2 * plain.loss(batch).item())


def test_repbm_takes_only_deterministic_discrete_policies():
    fixed, random = rows("repbm", toy(), [always(1), leaning(0.8)], settings=SHORT)
    assert fixed.value == pytest.approx(9, rel=0.01)
    (continuous,) = rows("repbm", drift(5), [pushing(0.0, 0)])
    assert random.status == continuous.status == "not_applicable"
    assert random.warnings[0].code == "repbm_random_policy"
    assert continuous.warnings[0].code == "repbm_continuous_actions"


def test_rare_jumps_keep_their_weight():
    """s′ = 10 one time in twenty, and else about 0; r = s. A fit of the likely s′ alone would give 0."""
    rng = np.random.default_rng(0)
    states = 10.0 * (rng.random((400, 11, 1)) < 0.05) + 0.1 * rng.normal(size=(400, 11, 1))
    log = episodes(states, np.zeros((400, 10), int), states[:, :-1, 0])
    truth = states[:, 0].mean() + 9 * states[:, 1:].mean()
    assert value("model", log, always(0), settings=SHORT) == pytest.approx(truth, rel=0.15)


def test_early_stopping_keeps_a_model_from_learning_noise_by_heart():
    rng = np.random.default_rng(0)
    log = episodes(rng.normal(size=(60, 6, 4)), np.zeros((60, 5), int), rng.normal(size=(60, 5)))
    problem, fresh = Problem(log, {"a": always(0)}), torch.randn(500, 4, generator=torch.manual_seed(0))

    def spread_of_rewards(early_stopping):
        dynamics = Dynamics(steps=300, batch_size=128, early_stopping=early_stopping)
        fit(dynamics, problem)
        return (
            (dynamics.reward_model() or dynamics.model)(fresh, torch.zeros(500, dtype=torch.long))
            .reward.std()
            .item()
        )

    assert spread_of_rewards(True) < 0.3 < 0.6 < spread_of_rewards(False)


def test_rollouts_have_room_except_where_the_log_piles_up():
    low, high = limits_of(torch.linspace(-1, 3, 1000).clamp(min=0)[:, None])
    assert (low.item(), high.item()) == pytest.approx((0, 4.5))


def test_a_rollout_reaches_an_ending_that_the_log_never_shows():
    """s′ = s + a from 0, with reward 1. The log stays below 3.5, and the fourth step of 1 passes the rule."""
    actions = np.random.default_rng(0).uniform(-1.1, 1.1, size=(600, 3, 1))
    states = np.concatenate([np.zeros((600, 1, 1)), actions.cumsum(axis=1)], axis=1)
    log, rule = episodes(states, actions, np.ones((600, 3))), lambda s: s[:, 0] > 3.5
    assert value("model", log, pushing(1.0, 0), settings=SHORT, termination=rule) == pytest.approx(3.439)
