import math

import pytest
import torch

from lightning_modules.representation.lspe import Statistics, solve
from tests.known_problems import GAMMA

# The toy's pairs 00, 01, 10, 11 as one-hot features, under a policy that picks 1 with chance 0.8.
NEXT = torch.tensor([[0.2, 0.8, 0, 0], [0, 0, 0.2, 0.8]] * 2, dtype=torch.float64)
REWARDS = torch.tensor([0.0, 0, 1, 1], dtype=torch.float64)
Q = [6.48, 7.38, 7.48, 8.38]


def solved(features, following, rewards, start, iterations, **options):
    means = (each / len(rewards) for each in Statistics.of(features[None], following[None], rewards))
    return solve(Statistics(*means), start[None].double(), GAMMA, iterations, 1e-9, **options)


def toy(iterations, mixing=None, **options):
    mixing = torch.eye(4).double() if mixing is None else mixing
    return solved(mixing, NEXT @ mixing, REWARDS, NEXT[0] @ mixing, iterations, **options)


@pytest.mark.parametrize(
    ("iterations", "weights"), [(2, [0, 0.9, 1, 1.9]), (3, [0.648, 1.548, 1.648, 2.548]), (1000, Q)]
)
def test_the_toys_iterates(iterations, weights):
    assert toy(iterations).weights[0].tolist() == pytest.approx(weights)


def test_the_toys_solution():
    solution = toy(1000)
    assert solution.values[0, [0, 1, 2, -1]].tolist() == pytest.approx([0, 0.72, 1.368, 7.2])
    assert solution.spectrum[0].tolist() == pytest.approx([0.25] * 4)
    assert solution.spectral_radius.tolist() == pytest.approx([GAMMA])


def test_the_effective_share_is_that_of_the_toys_occupancy_ratios():
    ratios = torch.tensor([0.224, 0.896, 0.576, 2.304])
    assert toy(1000).effective_share[0] == pytest.approx(1 / ratios.square().mean().item())
    assert toy(1).effective_share[0] == pytest.approx(1 / (4 * (0.2**2 + 0.8**2)))


def test_a_pair_that_the_log_lacks_leaves_no_effective_share():
    solution = solved(torch.eye(4)[:3], NEXT[:3], REWARDS[:3], NEXT[0], 1000)
    assert solution.spectral_radius[0] < 1
    assert solution.effective_share[0] < 1e-6


def test_features_that_repeat_each_other_change_nothing():
    solution = toy(1000, torch.randn(4, 9, dtype=torch.float64, generator=torch.Generator().manual_seed(0)))
    assert solution.values[0, -1] == pytest.approx(7.2)
    assert solution.spectral_radius[0] == pytest.approx(GAMMA)
    assert solution.effective_share[0] == pytest.approx(toy(1000).effective_share[0])
    assert solution.spectrum[0, 3] > 1e-3 > 1e-12 > solution.spectrum[0, 4]


def test_features_that_double_diverge():
    one = torch.ones(1, 1)
    solution = solved(one, 2 * one, one[0], one[0], 10)
    assert solution.values[0, -1] == pytest.approx(445.058, abs=1e-3)
    assert solution.spectral_radius[0] == pytest.approx(1.8)


def test_a_bound_gives_the_best_fit_within_it():
    """Variances 1/2 and 2 and moments 9/10 and 12/5: a penalty of 1 gives (3/5, 4/5)."""
    features, rewards = torch.tensor([[1.0, 0], [0, 2]]), torch.tensor([1.8, 2.4])
    bounded = solved(features, 0 * features, rewards, torch.ones(2), 1, bound=1.0)
    assert bounded.weights[0].tolist() == pytest.approx([0.6, 0.8])
    assert toy(1000, bound=100.0).weights[0].tolist() == pytest.approx(Q)


def test_one_policys_broken_features_leave_the_others_alone():
    features = torch.stack([torch.eye(4), torch.full((4, 4), math.nan)])
    means = Statistics(*(each / 4 for each in Statistics.of(features, NEXT[None], REWARDS)))
    solution = solve(means, NEXT[[0, 0]], GAMMA, 1000, 1e-9)
    assert solution.values[:, -1].tolist() == pytest.approx([7.2, math.nan], nan_ok=True)
    assert solution.spectral_radius.isnan().tolist() == [False, True]
