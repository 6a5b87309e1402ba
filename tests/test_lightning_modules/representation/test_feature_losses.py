import math

import pytest
import torch

from lightning_modules.representation.losses import (
    direction_distance,
    double_sampling_correction,
    info_nce,
    log_determinant,
    squared_distance,
)
from tests.known_problems import GAMMA
from tests.test_lightning_modules.representation.test_lspe import NEXT, REWARDS, Q

M = GAMMA * NEXT.T
# Each of the toy's pairs five times, with the next action 0 in one of them.
PAIRS = torch.eye(4).double().repeat_interleave(5, dim=0)
SAMPLED = GAMMA * torch.eye(4).double()[[0, 1, 1, 1, 1, 2, 3, 3, 3, 3] * 2]


def test_one_hot_features_are_complete_on_the_toy():
    assert squared_distance(PAIRS @ M.T, GAMMA * PAIRS @ NEXT) == 0
    assert torch.linalg.solve(torch.eye(4) - M.T, REWARDS).tolist() == pytest.approx(Q)
    assert log_determinant(PAIRS, 0.0) == pytest.approx(-5.545177)


def test_sampled_next_features_leave_a_bias():
    assert squared_distance(PAIRS @ M.T, SAMPLED) == pytest.approx(0.2592)


def test_the_correction_takes_away_the_gradient_of_that_bias():
    sampled, expected = SAMPLED.clone().requires_grad_(), (PAIRS @ M.T).requires_grad_()
    plain = squared_distance(PAIRS @ M.T, sampled)
    assert torch.autograd.grad(plain, sampled, retain_graph=True)[0].abs().max() > 0.01
    (plain + double_sampling_correction(expected, sampled)).backward()
    assert sampled.grad.abs().max() < 1e-12
    torch.testing.assert_close(expected.grad, (expected.detach() - SAMPLED) / 10)


def test_the_jitter_is_not_lost_to_rounding():
    assert log_determinant(torch.ones(5, 2), 1e-8) == pytest.approx(math.log(2e-8))


def test_info_nce():
    eye = torch.eye(8)
    assert info_nce(torch.ones(8, 8), torch.ones(8, 8), eye) == pytest.approx(math.log(8))
    assert info_nce(eye, eye, eye) == pytest.approx(1.274009)


def test_directions_count_and_lengths_do_not():
    predicted = torch.tensor([[1.0, 0]] * 3, requires_grad=True)
    target = torch.tensor([[1.0, 0], [0, 1], [-1, 0]], requires_grad=True)
    distances = direction_distance(3 * predicted, 0.1 * target)
    assert distances.tolist() == pytest.approx([0, 2, 4])
    distances.sum().backward()
    assert target.grad is None
