import numpy as np
import pytest

from datamodules.log import Log
from datamodules.problem import Problem
from lightning_modules.world_models.table import TabularMdp
from tests.known_problems import (
    GAMMA,
    always,
    chain,
    drift,
    episodes,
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

NEURAL = {"exact_tables": False, "steps": 400, "target_rate": 0.5, "batch_size": 64, "widths": [32]}
ONE_STEP, MULTI_STEP = NEURAL | {"target_steps": 1}, NEURAL | {"steps": 1500}
CLASSIC = {"steps": 500, "target_rate": 0.3, "learning_rate": 1e-3, "batch_size": 64, "widths": [32, 32]}
KNOWN = [(toy(), leaning(0.8), 7.2), (chain(), always(0), 2.71), (loop(), always(0), 10)]


@pytest.mark.parametrize(("log", "policy", "truth"), KNOWN)
@pytest.mark.parametrize(
    ("estimator", "settings", "error"),
    [("fqe", {}, 1e-6), ("fqe", ONE_STEP, 0.01), ("fqe", MULTI_STEP, 0.01), ("fqe_classic", CLASSIC, 0.02)],
)
def test_known_values(estimator, settings, error, log, policy, truth):
    assert value(estimator, log, policy, settings=settings) == pytest.approx(truth, rel=error)


def test_the_toys_q():
    q = TabularMdp(Problem(toy(), {"a": leaning(0.8)}, GAMMA)).q()
    assert q.flatten().tolist() == pytest.approx([6.48, 7.38, 7.48, 8.38])


@pytest.mark.parametrize("settings", [{}, ONE_STEP, MULTI_STEP])
def test_a_policy_that_acts_differently_in_each_state(settings):
    def alternating(observations):
        return 1 - observations.flatten()

    assert value("fqe", toy(), alternating, settings=settings) == pytest.approx(0.9 / 0.19, rel=0.01)


def test_an_untried_action_is_reported_and_stands_for_the_logged_ones():
    log = episodes([[0, 0]] * 3, [[0], [2], [3]], [[0], [3], [6]], True)
    (row,) = rows("fqe", log, [always(1)])
    assert row.value == pytest.approx(3)
    assert found(row)["takes_untried_action"] == {"actions": [1], "share": 1}


def test_continuous_actions_and_five_times_the_training():
    policies, truths = [pushing(-0.5), pushing(0.5, 0)], [pushing_value(-0.5, 0.7), pushing_value(0.5, 0.7)]
    for steps in (300, 1500):
        settings = {"steps": steps, "target_rate": 0.3, "widths": [32, 32]}
        assert values("fqe", drift(), policies, 0.7, settings) == pytest.approx(truths, abs=0.12)


def test_too_little_training_is_reported():
    (row,) = rows("fqe", drift(50), [pushing(1.0)], settings={"steps": 20})
    assert found(row)["undertrained"]["steps"] == 20


@pytest.mark.parametrize(("target_steps", "error"), [(1, 1e-4), (8, 1e-3)])  # SOAP magnifies rounding
def test_a_policys_estimate_does_not_depend_on_its_company(target_steps, error, on_cpu):
    settings = {"steps": 30, "target_steps": target_steps}
    alone = value("fqe", drift(20), pushing(0.5), settings=settings)
    _, in_company = values("fqe", drift(20), [pushing(-1.0), pushing(0.5)], settings=settings)
    assert in_company == pytest.approx(alone, error)


def test_rare_endings_tell_values_apart():
    """Action 1 ends the episode once in 50 steps, and the logger takes it once in 20."""
    rng = np.random.default_rng(0)
    actions = rng.random(100_000) < 0.05
    ends = actions & (rng.random(len(actions)) < 0.02)
    states = rng.normal(size=(len(actions) + 1, 1))
    lengths = np.diff([0, *(np.flatnonzero(ends[:-1]) + 1), len(actions)])
    log = Log.from_steps(
        states[:-1],
        actions * 1,
        np.ones(len(ends)),
        lengths,
        ends[lengths.cumsum() - 1],
        next_observations=states[1:],
    )
    settings = {"steps": 1200, "target_rate": 1.0, "widths": [8], "batch_size": 2048}
    chance = ends.sum() / actions.sum()
    truths = [1 / (1 - 0.99 * (1 - chance * share)) for share in (0.0, 0.7)]
    assert values("fqe", log, [always(0), leaning(0.7)], 0.99, settings) == pytest.approx(truths, abs=5)
