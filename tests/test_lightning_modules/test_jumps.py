"""Columns that jump, on logs whose values are known."""

import numpy as np
import pytest
import torch

from lightning_modules.nn.mixtures import Mixtures
from lightning_modules.world_models.jumps import MAY_JUMP, Changes, Jumps
from tests.known_problems import always, episodes, found, rows

GAMMA, COUNT, LENGTH = 0.9, 200, 40
ROWS = 4000


def played(step):
    """Return a log of one column under random actions, 0 or 1. The reward is that column."""
    rng = np.random.default_rng(0)
    actions, states = rng.integers(2, size=(COUNT, LENGTH)), [np.zeros(COUNT)]
    for taken in actions.T:
        states.append(step(states[-1], taken, rng))
    states = np.stack(states, axis=1)
    return episodes(states[..., None], actions, states[:, :-1])


def estimates(log):
    made = rows("model", log, [always(0), always(1)], GAMMA, {"steps": 300, "rollouts": 2048})
    assert not any("jumps_ignored" in found(row) for row in made)
    return [row.value for row in made]


def test_an_action_sets_the_chance_of_a_shock():
    chances = np.array([0.02, 0.06])

    def step(states, actions, rng):
        return states / 2 + rng.normal(0, 0.05, COUNT) + (rng.random(COUNT) < chances[actions])

    worth = chances * GAMMA / (1 - GAMMA) / (1 - GAMMA / 2)
    assert estimates(played(step)) == pytest.approx(worth, rel=0.15)


def test_a_reset_goes_to_its_own_level_from_any_state():
    chances = np.array([0.05, 0.15])

    def step(states, actions, rng):
        return (states + 1) * (rng.random(COUNT) > chances[actions]) + rng.normal(0, 0.05, COUNT)

    kept = GAMMA * (1 - chances)
    worth = kept / (1 - kept) / (1 - GAMMA)
    assert estimates(played(step)) == pytest.approx(worth, rel=0.07)


def test_in_many_columns_the_model_says_that_it_ignores_jumps():
    rng = np.random.default_rng(0)
    changes = rng.normal(size=(50, LENGTH + 1, 12))
    changes[..., :2] += 30 * (rng.random((50, LENGTH + 1, 2)) < 0.05)
    log = episodes(changes.cumsum(axis=1), rng.integers(2, size=(50, LENGTH)), np.ones((50, LENGTH)))
    (row,) = rows("model", log, [always(0)], GAMMA, {"steps": 50, "rollouts": 16})
    assert found(row)["jumps_ignored"] == {"columns": 2}


def find(logged, log_variance=0.0, is_known=True):
    parts = (torch.as_tensor(each).expand_as(logged) for each in (0.0, log_variance, is_known))
    return Jumps.find(torch.randn(ROWS, 1), Changes(logged, *parts), torch.arange(ROWS) % 10 == 0)


def shocks():
    return 3.0 * (torch.rand(ROWS, 1) < 0.1) + 0.1 * torch.randn(ROWS, 1)


@torch.inference_mode()
def test_only_columns_that_jump_are_taken_over_and_they_keep_their_ties_to_the_others():
    torch.manual_seed(0)
    jumping, variances = shocks(), (torch.rand(ROWS, 1) < 0.9) * -6.0
    logged = torch.cat([torch.randn(ROWS, 1), torch.randn(ROWS, 1) * (variances / 2).exp(), jumping], dim=1)
    jumps = find(logged, log_variance=torch.cat([0 * variances, variances - 0.3, 0 * variances - 4], dim=1))
    assert jumps.columns.tolist() == [2]
    drawn = jumps.draw(torch.randn(ROWS, 1), torch.arange(ROWS))
    assert ((drawn > 1.5) == (jumping > 1.5)).float().mean() > 0.98


@torch.no_grad()
def test_blank_cells_do_not_count_as_steps_with_no_jump():
    torch.manual_seed(0)
    is_known = torch.rand(ROWS, 1) < 0.5
    jumps = find(shocks() * is_known, log_variance=-4.0, is_known=is_known)
    drawn = jumps.draw(torch.randn(ROWS, 1), torch.arange(ROWS))
    assert (drawn > 1.5).float().mean().item() == pytest.approx(0.1, abs=0.02)


def test_blank_cells_are_no_jumps():
    torch.manual_seed(0)
    zeros = torch.zeros(ROWS, 1)
    changes = Changes(torch.randn(ROWS, 1), zeros, zeros, torch.rand(ROWS, 1) < 0.1)
    assert changes.jumping_columns(MAY_JUMP) == []


def test_a_draw_does_not_wait_for_the_host():
    mixtures = Mixtures(3, torch.randn(ROWS, 2)).to("meta")
    assert mixtures.draw(torch.empty(5, 3, device="meta"), torch.empty(5, 2, device="meta")).shape == (5, 2)


@torch.no_grad()
def test_draws_follow_the_mixture():
    torch.manual_seed(0)
    mixtures, inputs = Mixtures(3, 2 * torch.randn(ROWS, 2)), torch.randn(1, 3).expand(ROWS, -1)
    uniform = ((torch.arange(ROWS) + 0.5) / ROWS)[:, None].expand(-1, 2)
    quantiles = mixtures.cdf(inputs, mixtures.draw(inputs, uniform)).sort(dim=0).values
    assert quantiles == pytest.approx(uniform, abs=0.005)
