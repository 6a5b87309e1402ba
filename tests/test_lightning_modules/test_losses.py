import math

import pytest
import torch

from lightning_modules.nn import losses

ONE_HOT = torch.eye(4)  # φ(s,a) for the pairs 00, 01, 10, 11
NEXT = torch.tensor([[0.2, 0.8, 0, 0], [0, 0, 0.2, 0.8]]).repeat(2, 1)  # s′ = a, and π(1|s) = 0.8
NONE_END = torch.zeros(4, dtype=torch.bool)


def test_bellman_target_stops_only_at_endings():
    target = losses.bellman_target(
        torch.ones(2), torch.tensor([[10.0, 10.0]]), torch.tensor([False, True]), 0.9
    )
    assert target.tolist() == [[10.0, 1.0]]


def test_a_column_is_not_broadcast_against_a_row():
    with pytest.raises(ValueError, match="differ"):
        losses.bellman_target(torch.ones(3, 1), torch.ones(3), torch.zeros(3, dtype=torch.bool), 0.9)


def test_beta_nll_is_weighted_by_sigma_without_gradient():
    log_variance = torch.tensor([math.log(4.0)], requires_grad=True)
    loss = losses.beta_nll(torch.tensor([0.0]), log_variance, torch.tensor([2.0]))
    loss.backward()
    assert loss.item() == pytest.approx(2 * (1 + math.log(4)))
    assert log_variance.grad.item() == pytest.approx(0, abs=1e-6)  # the variance is already right


def test_beta_nll_stays_finite_where_an_outlier_gets_a_huge_variance():
    log_variance = torch.tensor([400.0], requires_grad=True)
    losses.beta_nll(torch.tensor([0.0]), log_variance, torch.tensor([2.0])).backward()
    assert log_variance.grad.item() == pytest.approx(math.exp(losses.MAX_WEIGHED / 2))


def test_flow_imbalance_on_the_toy():
    imbalance = losses.flow_imbalance(ONE_HOT, NEXT, NEXT[:1], NONE_END, 0.9)
    assert imbalance.tolist() == pytest.approx([0.14, -0.19, 0.16, -0.11])
    assert imbalance.square().sum().item() == pytest.approx(0.0934)


def test_data_from_the_target_is_balanced():
    rows = torch.arange(4).repeat_interleave(torch.tensor([7, 28, 18, 72]))
    imbalance = losses.flow_imbalance(ONE_HOT[rows], NEXT[rows], NEXT[:1], NONE_END[rows], 0.9)
    assert imbalance.abs().max() < 1e-6


def test_flow_imbalance_of_state_features_and_of_constant_ones():
    states = torch.eye(2)
    imbalance = losses.flow_imbalance(states[[0, 0, 1, 1]], states[[0, 1, 0, 1]], states[:1], NONE_END, 0.9)
    assert imbalance.square().sum().item() == pytest.approx(0.005)
    constant = torch.full((4, 1), 2.0)
    one_ends = torch.tensor([True, False, False, False])
    assert losses.flow_imbalance(constant, constant, constant, one_ends, 0.9).item() == pytest.approx(
        0.9 * 0.25 * 2
    )


@pytest.mark.parametrize("kernel", [lambda points: points @ points.mT, losses.rbf_kernel])
def test_the_six_terms_agree_with_the_quadratic_form(kernel):
    torch.manual_seed(0)
    logged, following, starting = (torch.rand(size, 3, dtype=torch.float64) for size in (6, 6, 4))
    ends, gamma = torch.tensor([0, 1, 0, 0, 1, 0]).bool(), 0.9
    gram, goes_on = kernel(torch.cat([logged, following, starting])), (~ends).double()
    now, then, start = slice(0, 6), slice(6, 12), slice(12, 16)
    six_terms = (
        gram[now, now].mean()
        + gamma**2 * (goes_on[:, None] * gram[then, then] * goes_on).mean()
        + (1 - gamma) ** 2 * gram[start, start].mean()
        - 2 * gamma * (gram[now, then] * goes_on).mean()
        - 2 * (1 - gamma) * gram[now, start].mean()
        + 2 * gamma * (1 - gamma) * (gram[start, then] * goes_on).mean()
    ).item()
    assert losses.kernel_ipm_squared(
        logged, following, starting, ends, gamma, kernel
    ).item() == pytest.approx(six_terms, 1e-5)
    if kernel is not losses.rbf_kernel:
        one_norm = losses.flow_imbalance(logged, following, starting, ends, gamma).square().sum()
        assert one_norm.item() == pytest.approx(six_terms)


def test_rbf_kernel():
    gram = losses.rbf_kernel(torch.tensor([[0.0, 0, 0, 0], [1, 1, 0, 0]]))
    assert gram.flatten().tolist() == pytest.approx([1, math.exp(-1), math.exp(-1), 1])


def test_group_imbalance():
    features = torch.tensor([[1.0, 0], [0, 1], [1, 1], [5, 5]])
    factual, counterfactual = torch.tensor([[1, 1, 0, 0], [0, 0, 1, 0]]).bool()
    assert losses.group_imbalance(features, factual, counterfactual).item() == 0.5
    assert losses.group_imbalance(features, factual, NONE_END).item() == 0


def test_dualdice_saddle_point_on_the_toy():
    nu = torch.tensor([-14.8337, -16.5828, -15.1857, -17.9908], requires_grad=True)
    zeta = torch.tensor([0.224, 0.896, 0.576, 2.304], requires_grad=True)
    objective = losses.dice_lagrangian(zeta, 0.9 * NEXT @ nu - nu, NEXT[:1] @ nu, 0.9)
    objective.backward()
    assert objective.item() == pytest.approx(-0.811648, abs=1e-5)
    assert torch.cat([nu.grad, zeta.grad]).abs().max() < 1e-4
