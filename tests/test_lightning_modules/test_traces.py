"""FQE's multi-step targets."""

import math

import numpy as np
import pytest
import torch

from datamodules.problem import Problem
from lightning_modules.estimators.traces import later_errors, runs_from, trace_coefficients
from tests.known_problems import GAMMA, always, drift, episodes, leaning, pushing, toy, value

SMALL = {"exact_tables": False, "widths": [32], "batch_size": 64, "target_rate": 0.5}


def test_later_errors_are_weighed_by_the_product_of_the_traces():
    errors, traces = torch.tensor([1.0, 10, 100, 1000]), torch.tensor([0.5, 0.1, 0])
    assert later_errors(errors.view(1, 4, 1), traces.view(1, 3, 1)).flatten().tolist() == [10, 10, 0, 0]


def test_a_run_goes_on_from_the_logs_end_to_its_beginning():
    data = Problem(toy()).data
    assert runs_from(data, torch.tensor([4, 23]), 3).steps.tolist() == [4, 23, 5, 0, 6, 1]


def test_the_trace_is_the_probability_of_a_discrete_action():
    problem = Problem(toy([(0, 1, 1)]), {"a": leaning(0.8)}, GAMMA)
    assert trace_coefficients(problem, problem.data[torch.arange(3)], 0, None)[0].tolist() == pytest.approx(
        [0.2, 0.8, 0.8]
    )


def test_the_trace_falls_with_the_distance_from_a_continuous_action():
    log = episodes([[[0.0]] * 3], [[[-1.0], [1.0]]], [[0, 0]])
    problem = Problem(log, {"a": pushing(1.0, 0)}, GAMMA)
    expected = pytest.approx([math.exp(-1), 1])
    assert trace_coefficients(problem, problem.data[torch.arange(2)], 0, 2.0)[0].tolist() == expected


def test_a_distant_reward_arrives_in_fewer_gradient_steps():
    """A corridor of 60 states, with a reward of 1 on leaving the last."""
    log = episodes([np.eye(61)], [[0] * 60], [np.arange(60) == 59], True)
    settings = SMALL | {"steps": 300, "target_rate": 0.1}
    multi, single = (value("fqe", log, always(0), 0.95, settings | {"target_steps": n}) for n in (8, 1))
    assert multi == pytest.approx(0.95**59, abs=0.01)
    assert single > 2 * 0.95**59


def test_a_target_stops_at_the_horizon_and_does_not_follow_the_logger():
    truth = sum(GAMMA**time * (1 - 0.5**time) / 0.5 for time in range(4))
    estimate = value("fqe", drift(), pushing(1.0, 0.3), settings=SMALL | {"steps": 800}, horizon=4)
    assert estimate == pytest.approx(truth, rel=0.05)


def test_a_value_at_the_end_of_the_range_is_not_clipped_from_one_side():
    """Each step pays 1, and a positive action may end the episode. The policy takes none."""
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (2000, 30, 1))
    ends = rng.random(actions.shape[:2]) < 0.6 * actions[..., 0]
    lengths = np.where(ends.any(axis=1), ends.argmax(axis=1) + 1, 30)
    steps = [(rng.normal(size=(n + 1, 1)), a[:n], np.ones(n)) for a, n in zip(actions, lengths, strict=True)]
    log = episodes(*zip(*steps, strict=True), ends.any(axis=1))
    assert value("fqe", log, pushing(-0.2, 0), 0.99) == pytest.approx(100, abs=2)


def test_the_default_fit_is_long_enough_where_the_policy_seldom_takes_the_logged_action():
    rng = np.random.default_rng(0)
    actions = rng.integers(10, size=(100, 50))
    log = episodes(rng.normal(size=(100, 51, 1)), actions, 1.0 + (actions == 0))
    assert value("fqe", log, always(0), 0.99) == pytest.approx(200, abs=1)
