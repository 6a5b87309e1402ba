"""Each term of the objectives, against values worked out by hand."""

import math

import pytest
import torch

from lightning_modules.offline.actor import Actor
from lightning_modules.offline.ensemble import Ensemble
from lightning_modules.offline.mopo import MOPO
from lightning_modules.offline.objectives import disagreement, softly_bounded
from lightning_modules.offline.repb_sde import OfflineRepBSDE, ipm
from lightning_modules.offline.rollouts import draw_rows, imagine, unpacked
from lightning_modules.offline.sac import PenalisedSAC

SMALL = {"widths": [8], "model_width": 8, "rollouts": 8, "rollout_length": 2, "batch_size": 40}


def set_outputs(model, means, stds):
    """Make each member predict constants."""
    last = model.kept.layers[-1]
    last.weight.zero_()
    last.bias.copy_(torch.cat([torch.tensor(means), 2 * torch.tensor(stds).log()], dim=1)[:, None])
    model.kept.max_log_variance.fill_(30)
    model.kept.min_log_variance.fill_(-60)


def ready(method, problem):
    method.attach(problem)
    method.plan()
    torch.manual_seed(0)
    return method


def test_identical_members_have_no_penalty():
    assert disagreement(torch.tensor([[[1.0, -2.0]]]).repeat(7, 1, 1)).item() == 0


def test_opposite_members_give_the_population_deviation():
    assert disagreement(torch.tensor([[[3.0, 4.0]], [[-3.0, -4.0]]])).item() == pytest.approx(5)


@pytest.mark.parametrize("means", [[[0.0, 0.0], [0.0, 0.0]], [[5.0, 1.0], [-7.0, 2.0]]])
def test_mopos_penalty_is_the_largest_deviation_whatever_the_means(slide, means):
    method = ready(MOPO(**SMALL, penalty=2, members=2, elites=1), slide())
    set_outputs(method.model, means, [[3.0, 4.0], [1.0, 1.0]])
    uncertainty = method.model.step(torch.zeros(3, 1), torch.zeros(3, 1))[2]
    assert (method.penalty_weight * uncertainty).tolist() == pytest.approx([10] * 3, rel=1e-5)


def test_rollouts_draw_from_elites_and_are_penalised_by_all_members(slide):
    method = ready(PenalisedSAC(**SMALL, penalty=2, gamma=0.5, members=2, elites=1), slide())
    model = method.model
    set_outputs(model, [[3.0, 4.0], [-3.0, -4.0]], [[1e-6] * 2] * 2)
    model.errors.copy_(torch.tensor([2.0, 1.0]))
    rewards = unpacked(imagine(model, method.actor, 20, 1, method.penalty_weight), 1)[2]
    elites_reward = model.spec.rewards.mean - 3 * model.spec.rewards.std
    assert rewards.tolist() == pytest.approx([elites_reward.item() - 0.5 * 2 * 5] * 20, abs=1e-3)


def test_sampled_spread_is_in_the_logs_units(slide):
    model = ready(PenalisedSAC(**SMALL, members=1, elites=1), slide()).model
    set_outputs(model, [[0.0, 0.0]], [[0.5, 0.5]])
    rewards = model.step(torch.zeros(5000, 1), torch.zeros(5000, 1))[0]
    assert rewards.std() == pytest.approx(0.5 * model.spec.rewards.std.item(), rel=0.05)


def test_rollouts_stop_where_the_rule_says(slide):
    method = ready(MOPO(**SMALL, members=1, elites=1), slide(lambda states: states[:, 0] > 1.5))
    set_outputs(method.model, [[0.0, 0.5]], [[1e-6] * 2])
    states, _, _, following, ended = unpacked(imagine(method.model, method.actor, 30, 1000, 0), 1)
    assert ended.sum() == 30
    assert states.max() <= 1.5 < following[ended].min()


def test_endless_rollouts_stay_finite(slide):
    method = ready(MOPO(**SMALL, members=1, elites=1), slide())
    set_outputs(method.model, [[0.0, 1e38]], [[1.0] * 2])
    rows = imagine(method.model, method.actor, 2, 10, 1)
    assert len(rows) == 20
    assert rows.isfinite().all()


def test_rounds_give_rows_in_proportion():
    rows = torch.cat(draw_rows([torch.zeros(10, 1), torch.ones(30, 1)], 244))
    assert (len(rows), rows.sum()) == (244, 183)


def test_soft_bounds():
    bounded = softly_bounded(torch.tensor([-100.0, -5.0, 100.0]), torch.tensor(-10.0), torch.tensor(0.5))
    assert bounded.tolist() == pytest.approx([-10, -5, 0.5], abs=0.01)


def test_the_actors_density_is_that_of_its_policy_file(slide):
    problem = slide()
    torch.manual_seed(0)
    actor, states = Actor(problem.spec, [8]), problem.data.starts[:50]
    actions, log_densities = actor.draw(states)
    stretch = math.log((actor.high - actor.low).item() / 2)
    torch.testing.assert_close(
        actor.policy()(states).log_prob(actions), log_densities - stretch, atol=1e-3, rtol=0
    )


def test_a_constant_representation_is_off_by_the_share_of_endings(slide):
    problem = slide(lambda states: states[:, 0] > 0)
    method = ready(PenalisedSAC(**SMALL), problem)
    layer = method.model.kept.layers[2]
    layer.weight.zero_()
    layer.bias.fill_(math.atanh(0.5))
    expected = 0.9 * problem.spec.ending_share * 0.5 * math.sqrt(8)
    for squared in (False, True):
        distances = ipm(method.model.kept, method.actor, problem.data, 20_000, 0.9, squared)
        assert distances.tolist() == pytest.approx([expected ** (1 + squared)] * 7, rel=0.04)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_with_no_value_and_no_entropy_only_the_ipm_moves_the_actor(slide, alpha):
    method = ready(OfflineRepBSDE(alpha_policy=alpha, **SMALL), slide())
    with torch.no_grad():
        method.critics.network.last.weight.zero_()
        method.critics.network.last.bias.zero_()
        method.log_temperature.fill_(-1e4)
    method.before_step()
    method.loss(method.problem.data[torch.arange(40)]).backward()
    assert any(weight.grad.any() for weight in method.actor.parameters()) == (alpha > 0)
    assert all(weight.grad is None for weight in method.model.parameters())


def test_the_critics_learn_from_the_bellman_error_alone(slide):
    method = ready(PenalisedSAC(**SMALL), slide())
    states, actions = torch.randn(2, 10, 1)
    values = method.critics(method.critics.inputs(states, actions))
    rewards, ended = torch.arange(10.0), torch.ones(10, dtype=torch.bool)
    expected = torch.autograd.grad((values - rewards).square().mean(), list(method.critics.parameters()))
    method.sac_loss(states, actions, rewards, states, ended).backward()
    torch.testing.assert_close([weight.grad for weight in method.critics.parameters()], list(expected))
    assert not torch.allclose(values[0], values[1])


def test_the_balanced_model_leaves_the_first_policy_alone(slide):
    model = ready(OfflineRepBSDE(**SMALL), slide()).model
    model.loss(model.problem.data[torch.arange(40)]).backward()
    assert all(weight.grad is None for weight in model.stages.parameters())
    assert all(weight.grad is not None for weight in model.network.parameters())


def test_members_differ_and_never_see_the_held_out_steps(slide):
    model = ready(Ensemble(10, 16, 1e-3, 8, 7, 5), slide())
    held_out, resamples = model.split
    assert (len(held_out), resamples.shape) == (200, (7, 800))
    assert not torch.isin(held_out, resamples).any()
    assert len(resamples.unique(dim=0)) == len(model.network.layers[0].weight.unique(dim=0)) == 7


def test_a_member_is_kept_only_if_it_improves_by_a_hundredth(slide):
    model = ready(Ensemble(10, 16, 1e-3, 8, 2, 1), slide())
    model.keep_improved_members()
    model.errors *= torch.tensor([1.005, 1.02])
    model.kept.layers[0].bias.fill_(9)
    model.keep_improved_members()
    assert model.kept.layers[0].bias[:, 0, 0].tolist() == [9, 0]
