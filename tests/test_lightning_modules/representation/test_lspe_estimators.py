import numpy as np
import pytest
import torch

from datamodules.errors import InputError
from datamodules.problem import Problem
from lightning_modules import BCRL, CURL, SPR, RandomFeatures
from lightning_modules.representation import spr
from tests.known_problems import (
    GAMMA,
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
)

BRIEF = {"steps": 5, "batch_size": 32}
SETTINGS = {"bcrl": BRIEF, "curl": BRIEF, "spr": BRIEF, "random_features": {}}


def attached(estimator, log=None):
    estimator.attach(Problem(log or drift(20), {"a": pushing(0.3), "b": pushing(-0.3, 0)}, GAMMA))
    return estimator


def first_batch(estimator):
    return estimator.problem.data[torch.arange(100)]


@pytest.mark.parametrize("name", SETTINGS)
def test_small_problems_are_solved_exactly(name):
    assert value(name, toy(), leaning(0.8), settings=SETTINGS[name]) == pytest.approx(7.2, rel=1e-3)
    assert value(name, chain(), always(0), settings=SETTINGS[name]) == pytest.approx(2.71, rel=1e-3)


def test_a_time_limit_is_no_ending():
    assert value("bcrl", loop(), always(0), settings=BRIEF) == pytest.approx(10, rel=1e-3)


@pytest.mark.parametrize(("gamma", "horizon", "truth"), [(GAMMA, 1, 0), (GAMMA, 3, 1.368), (1.0, 11, 8)])
def test_a_horizon_is_the_number_of_iterations(gamma, horizon, truth):
    found = value("bcrl", toy(), leaning(0.8), gamma, BRIEF, horizon=horizon)
    assert found == pytest.approx(truth, abs=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"target_rate": None},
        {"activation": "relu", "m_bound": 1.0, "rho_bound": 10.0, "theta_bound": 1e3},
    ],
)
def test_bcrl_on_continuous_states_and_actions(settings):
    small = {"steps": 150, "widths": [32, 16], "batch_size": 64, "learning_rate": 1e-2}
    found = value("bcrl", drift(), pushing(0.3), settings=small | settings)
    assert found == pytest.approx(pushing_value(0.3), rel=0.1)


def test_the_solution_and_the_values_from_single_states_agree():
    estimator = attached(RandomFeatures())
    solution, values = estimator.solution(), [each.value for each in estimator.estimate()]
    assert solution.values.shape == (2, 1000)
    assert solution.values[:, -1].tolist() == values
    assert estimator.values_from(estimator.problem.data.starts).mean(dim=1).tolist() == pytest.approx(values)


def test_the_solution_follows_the_training():
    estimator = attached(BCRL(**BRIEF))
    before = estimator.solution()
    fit(estimator, estimator.problem)
    assert not torch.equal(estimator.solution().spectrum, before.spectrum)


class Doubling(RandomFeatures):
    """φ is the observation."""

    def network(self):
        phi = super().network()
        phi.states = lambda observations: observations[None].float()
        phi.expected = lambda states, choices: states
        return phi


def doubling(horizon=None, **settings):
    estimator = Doubling(**settings)
    log = episodes([[[1.0], [2.0]]], [[0]], [[1.0]])
    estimator.attach(Problem(log, {"a": always(0)}, GAMMA, horizon=horizon))
    return estimator


@pytest.mark.parametrize("settings", [{}, {"iterations": 2}, {"theta_bound": 10.0}, {"horizon": 6}])
def test_divergence_is_reported_even_if_the_value_looks_fine(settings):
    estimator = doubling(**settings)
    (estimate,) = estimator.estimate()
    assert (estimate.status, estimate.value) == ("diverged", None)
    assert found(estimate)["lspe_unstable"]["radius"] == pytest.approx(1.8, abs=1e-4)
    assert estimator.values_from(estimator.problem.data.starts).isnan().all()


class Stretching(Doubling):
    """φ is the observation and a constant."""

    def network(self):
        phi = super().network()
        phi.expected = lambda states, choices: torch.nn.functional.pad(states, (0, 1), value=1.0)
        return phi


def stretching(stabilise, factor):
    """Each step multiplies the observation by `factor`, and earns 1 plus the observation."""
    estimator = Stretching(stabilise=stabilise)
    log = episodes([[[1.0], [factor]], [[-1.0], [-factor]]], [[0], [0]], [[2.0], [0.0]])
    estimator.attach(Problem(log, {"a": always(0)}, GAMMA))
    return estimator


def test_a_ridge_stops_divergence_and_spares_the_mean_reward():
    assert stretching(False, 2.0).estimate()[0].status == "diverged"
    (estimate,) = (estimator := stretching(True, 2.0)).estimate()
    assert estimate.value == pytest.approx(10)
    numbers = found(estimate)["lspe_stabilised"]
    assert numbers["radius"] == pytest.approx(1.8)
    assert 1 <= numbers["ridge"] < 2  # the radius is 1.8 / (1 + ridge), and must fall to about 0.9
    assert estimator.solution().spectrum.tolist() == [pytest.approx([1, 1])]


def test_an_iteration_that_converges_gets_no_ridge():
    estimator = stretching(True, 1.05)
    assert "lspe_stabilised" not in found(estimator.estimate()[0])
    assert estimator.values_from(torch.ones(1, 1)).item() == pytest.approx(10 + 1 / (1 - 1.05 * GAMMA))


def test_broken_features_are_reported():
    estimator = attached(BCRL())
    torch.nn.init.constant_(estimator.phi.heads.mlp.last.bias, torch.nan)
    assert [each.status for each in estimator.estimate()] == ["diverged"] * 2


@pytest.mark.parametrize(
    ("settings", "code"),
    [({"iterations": 10}, "lspe_not_converged"), ({"theta_bound": 0.1}, "theta_at_bound")],
)
def test_a_value_that_a_setting_holds_back_says_so(settings, code):
    (row,) = rows("random_features", toy(), [leaning(0.8)], settings=settings)
    assert row.value < 6
    assert code in found(row)


@pytest.mark.parametrize(("count", "is_thin"), [(2, True), (200, False)])
def test_a_log_that_the_features_can_learn_by_heart_is_reported(count, is_thin):
    (row,) = rows("random_features", drift(count), [pushing(0.3)], horizon=2)
    assert row.status == "ok"
    assert ("few_effective_transitions" in found(row)) == is_thin


def test_the_bounds_on_m_and_rho():
    estimator = attached(BCRL(m_bound=0.5, rho_bound=2.0))
    with torch.no_grad():
        estimator.m[1, 0, 0], estimator.rho[0] = 0.1, 1.0
    estimator.before_step()
    assert torch.linalg.svdvals(estimator.m)[:, [0, -1]].flatten().tolist() == pytest.approx(
        [0.5] * 3 + [0.1]
    )
    assert estimator.rho.norm(dim=(1, 2)).tolist() == pytest.approx([2, 0])


def test_each_of_bcrls_terms_can_be_left_out():
    def loss(completeness, logdet):
        estimator = attached(BCRL(completeness_weight=completeness, logdet_weight=logdet))
        return estimator.loss(first_batch(estimator)).item()

    rewards = drift(20).rewards
    alone = 2 * (((rewards[:100] - rewards.mean()) / rewards.std()) ** 2).mean()
    assert loss(0, 0) == pytest.approx(alone, rel=1e-5)
    assert min(loss(1, 0), loss(0, 1e-3)) > alone + 1e-3
    assert loss(1, 1e-3) == pytest.approx(loss(1, 0) + loss(0, 1e-3) - alone, rel=1e-5)


@pytest.mark.parametrize("kind", [BCRL, CURL, SPR])
def test_every_weight_gets_a_gradient_but_the_targets(kind):
    estimator = attached(kind())
    estimator.loss(first_batch(estimator)).backward()
    for name, weight in estimator.named_parameters():
        assert (weight.grad is None) == name.startswith("target"), name


def test_spr_looks_no_further_than_the_episode(monkeypatch):
    states = [np.arange(length + 1.0)[:, None] / 3 for length in (3, 1, 1)]
    actions = [each[1:] for each in states]
    estimator = attached(SPR(lookahead=3), episodes(states, actions, [each[:, 0] for each in actions]))
    monkeypatch.setattr(spr, "direction_distance", lambda predicted, _: torch.ones(len(predicted)))
    batches = (estimator.problem.data[step] for step in torch.arange(5)[:, None])
    losses = [estimator.self_supervised_loss(torch.zeros(1, estimator.phi.size), each) for each in batches]
    assert [3 * loss.item() / spr.WEIGHT for loss in losses] == pytest.approx([3, 2, 1, 1, 1])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (BCRL, {"target_rate": 0}),
        (BCRL, {"m_bound": 0}),
        (BCRL, {"logdet_weight": -1}),
        (CURL, {"cutoff": 1}),
        (SPR, {"lookahead": 0}),
        (RandomFeatures, {"iterations": 0}),
    ],
)
def test_wrong_settings(kind, settings):
    with pytest.raises(InputError, match=f"The setting {next(iter(settings))} is"):
        kind.from_settings(settings)
