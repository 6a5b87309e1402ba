import numpy as np
import pytest
import torch

from lightning_modules.world_models.ending_limits import ending_limits
from tests.known_problems import GAMMA, episodes, found, pushing, rows

POINTS = torch.randn(20_000, 3, generator=torch.Generator().manual_seed(0))
TIMES = torch.arange(len(POINTS)) % 20


def limits_where(ends, points=POINTS):
    return ending_limits(points[~ends], points[ends], TIMES[~ends])


def test_it_finds_the_limits_that_the_log_shows_and_puts_the_others_beyond_its_range():
    points = torch.cat([POINTS, torch.full((len(POINTS), 1), 0.5), TIMES[:, None] + POINTS[:, 2:]], dim=1)
    low, high = limits_where((POINTS[:, 0] < -1) | (POINTS[:, 1] > 2), points)
    assert (low[0], high[1]) == pytest.approx((-1, 2), abs=0.01)
    assert POINTS[:, 2].max() + 1.9 < high[2] < POINTS[:, 2].max() + 2.1
    assert (-low[3:]).tolist() == high[3:].tolist() == [np.inf] * 2  # one is constant, and one keeps growing


@pytest.mark.parametrize(
    "ends",
    [
        POINTS[:, 0] + POINTS[:, 1] > 2,
        torch.arange(len(POINTS)) % 50 == 0,
        (POINTS[:, 0] > 2) | (torch.arange(len(POINTS)) % 5000 == 0),
        POINTS[:, 0] > POINTS[:, 0].topk(6).values[-1],
    ],
    ids=["two columns", "chance", "seldom chance", "too few"],
)
def test_other_endings_have_no_limits(ends):
    assert limits_where(ends) is None


def walks(count=300, length=60):
    """x′ = x/2 + a from 0, with a ~ N(0, 1) and r = 1. Passing x = 1 ends the episode."""
    actions = np.random.default_rng(0).normal(size=(count, length, 1))
    states = np.zeros((count, length + 1, 1))
    for time in range(length):
        states[:, time + 1] = states[:, time] / 2 + actions[:, time]
    lengths = (states[..., 0] > 1).argmax(axis=1)
    kept = [(states[index, : n + 1], actions[index, :n], np.ones(n)) for index, n in enumerate(lengths) if n]
    return episodes(*zip(*kept, strict=True), True)


def test_a_model_ends_episodes_at_the_limit_and_warns_where_it_guesses_an_ending():
    forward, backward = rows("model", walks(), [pushing(0.6, 0), pushing(-3.5, 0)], settings={"steps": 400})
    assert forward.value == pytest.approx(1 + GAMMA + GAMMA**2, abs=0.01)  # 0.6, 0.9, 1.05
    assert "rollouts_leave_range" not in found(forward)
    assert found(backward)["rollouts_leave_range"]["share"] > 0.5
