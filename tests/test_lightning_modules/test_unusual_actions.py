"""Named estimators warn of a policy that leaves the log, and of a log with few episodes."""

import numpy as np
import pytest
from torch.distributions import Categorical, Normal
from torch.nn.functional import one_hot

from datamodules.checks.unusual_actions import unusual_action_warnings
from datamodules.problem import Problem
from tests.known_problems import balanced_toy, episodes, found, leaning, rows


def steered_log(act, count=100):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(count, 21, 3))
    return episodes(states, act(states[:, :-1], rng), rng.normal(size=(count, 20)))


def following(states, rng):
    return states[..., :1] + 0.1 * rng.normal(size=(*states.shape[:2], 1))


def shares(log, *policies):
    problem = Problem(log, {str(index): policy for index, policy in enumerate(policies)})
    return [own[0].numbers["share"] if own else None for own in unusual_action_warnings(problem)]


def test_the_share_of_unusual_actions_depends_on_the_state():
    """The last two policies take the log's own actions, but in all or half of the states the wrong ones."""
    found_shares = shares(
        steered_log(following),
        lambda states: Normal(states[:, :1], 0.1),
        lambda states: states[:, :1],
        lambda states: -states[:, :1],
        lambda states: states[:, :1].abs(),
    )
    assert found_shares == [None, None, pytest.approx(0.9, abs=0.05), pytest.approx(0.45, abs=0.06)]


@pytest.mark.parametrize(("exploration", "is_warned"), [(0.0, True), (0.5, False)])
def test_a_discrete_action_is_unusual_only_if_the_logger_seldom_explores(exploration, is_warned):
    def act(states, rng):
        return ((states[..., 0] > 0) ^ (rng.random(states.shape[:2]) < exploration / 2)).astype(int)

    def choosing(sign):
        return lambda states: Categorical(one_hot((sign * states[:, 0] > 0).long(), 2).float())

    same, opposite = shares(steered_log(act), choosing(1), choosing(-1))
    assert (same, opposite is not None) == (None, is_warned)


@pytest.mark.parametrize("estimator", ["fqe", "model", "bcrl"])
def test_estimators_that_learn_share_the_check(estimator):
    policies = [lambda states: states[:, :1], lambda states: -states[:, :1]]
    near, far = rows(estimator, steered_log(following), policies, 0.5, {"steps": 5})
    assert ["unusual_actions" in found(row) for row in (near, far)] == [False, True]


@pytest.mark.parametrize("estimator", ["fqe", "pdis"])
@pytest.mark.parametrize(("count", "numbers"), [(9, {"episodes": 9}), (10, None)])
def test_few_episodes_are_a_finding(estimator, count, numbers):
    log, _ = balanced_toy().select_episodes(np.zeros(count, int))
    assert found(rows(estimator, log, [leaning(0.5)])[0]).get("few_episodes") == numbers
