"""Each term of the objectives, against values worked out by hand."""

import math

import numpy as np
import pytest
import torch

from datamodules.log import Log
from datamodules.problem import Problem
from lightning_modules.offline.actor import Actor
from lightning_modules.offline.diagnostics import rollout_figures
from lightning_modules.offline.elites import PenalisedModel
from lightning_modules.offline.logged import LoggedSteps
from lightning_modules.offline.mopo import MOPO
from lightning_modules.offline.repb_sde import OfflineRepBSDE, ipm
from lightning_modules.offline.rollouts import draw_rows, imagine, unpacked
from lightning_modules.offline.sac import PenalisedSAC
from lightning_modules.world_models.rollouts import STEPS_BETWEEN_WAITS

SMALL = {"widths": [8], "model_width": 8, "rollouts": 8, "rollout_length": 2, "batch_size": 40}


def set_outputs(model, means, stds):
    """Make each member predict constants for the reward and the change."""
    network, log_variances = model.best.network, 2 * torch.tensor(stds).log()
    network.decoder.last.weight.zero_()
    network.decoder.last.bias.copy_(torch.cat([torch.tensor(means), log_variances[:, 1:]], dim=1)[:, None])
    network.reward_log_variance.copy_(log_variances[:, :1, None] / 8)


def imagined(method, count, length, penalty):
    starts = method.problem.data.starts[:count]
    return imagine(PenalisedModel(method.model, penalty), method.actor, starts, length)


def ready(method, problem):
    method.attach(problem)
    method.plan()
    torch.manual_seed(0)
    return method


@pytest.mark.parametrize(("second", "expected"), [([3.0, 4.0], 0), ([-3.0, -4.0], 5)])
def test_the_uncertainty_is_the_population_deviation_of_the_means(second, expected):
    means = torch.tensor([[[3.0, 4.0]], [second]])
    assert PenalisedSAC().model.uncertainty(means, torch.ones_like(means)).item() == pytest.approx(expected)


@pytest.mark.parametrize("means", [[[0.0, 0.0], [0.0, 0.0]], [[5.0, 1.0], [-7.0, 2.0]]])
def test_mopos_penalty_is_the_largest_deviation_whatever_the_means(slide, means):
    method = ready(MOPO(**SMALL, penalty=2, members=2, elites=1), slide())
    set_outputs(method.model, means, [[1.0, 1.0], [4.0, 3.0]])
    model = PenalisedModel(method.model, method.penalty_weight)
    rewards = model.step(torch.zeros(10_000, 1), torch.zeros(10_000, 1)).rewards
    assert rewards.mean().item() == pytest.approx(means[0][0] - 2 * 5, abs=0.05)


@pytest.mark.parametrize("share", [0.0, 0.5, 100.0])
def test_the_penalty_is_lowered_to_its_share_of_the_rewards_and_never_raised(slide, share):
    method = ready(MOPO(**SMALL, penalty=2, max_penalty=share, members=1, elites=1), problem := slide())
    set_outputs(method.model, [[0.0, 0.0]], [[3.0, 4.0]])
    method.rollout_noise = 0
    method.before_step()
    unlimited = PenalisedModel(method.model, 2)
    penalty = unlimited.penalties(*unlimited.predict(torch.zeros(1, 1), torch.zeros(1, 1))).item()
    expected = min(penalty, share * np.sqrt(np.mean(problem.log.rewards**2)))
    assert unpacked(method.rounds[0], 1)[2].tolist() == pytest.approx([-expected] * 16, abs=0.01)


def test_the_ensemble_has_room_for_its_elites(slide):
    ensemble = ready(PenalisedSAC(**SMALL, members=2, elites=3), slide()).model
    assert sorted(PenalisedModel(ensemble, 0).elites.tolist()) == [0, 1, 2]


def test_rollouts_draw_from_elites_and_are_penalised_by_all_members(slide):
    method = ready(PenalisedSAC(**SMALL, penalty=2, gamma=0.5, members=2, elites=1), slide())
    model = method.model
    set_outputs(model, [[3.0, 4.0], [-3.0, -4.0]], [[1e-6] * 2] * 2)
    model.best.lowest.copy_(torch.tensor([2.0, 1.0]))
    rewards = unpacked(imagined(method, 20, 1, method.penalty_weight), 1)[2]
    elites_reward = model.spec.rewards.mean - 3 * model.spec.rewards.std
    assert rewards.tolist() == pytest.approx([elites_reward.item() - 0.5 * 2 * 5] * 20, abs=0.05)


@pytest.mark.parametrize("noise", [1.0, 0.3])
def test_sampled_spread_is_in_the_logs_units(slide, noise):
    model = ready(PenalisedSAC(**SMALL, members=1, elites=1), slide()).model
    set_outputs(model, [[0.0, 0.0]], [[0.5, 0.5]])
    rewards = PenalisedModel(model, 0, noise).step(torch.zeros(5000, 1), torch.zeros(5000, 1)).rewards
    assert rewards.std() == pytest.approx(noise * 0.5 * model.spec.rewards.std.item(), rel=0.05)


@pytest.mark.parametrize(("limit", "steps"), [(0.0, 1), (0.9, 4), (None, 10)])
def test_a_rollout_stops_with_no_ending_once_the_disagreement_adds_up(slide, limit, steps):
    method = ready(MOPO(**SMALL, members=2, elites=1), slide())
    set_outputs(method.model, [[0.3, 0.4], [-0.3, -0.4]], [[1.0, 1.0]] * 2)  # 0.25 at each step
    rows = imagine(PenalisedModel(method.model, 0), method.actor, torch.zeros(3, 1), 10, limit)
    assert len(rows) == 3 * steps
    assert not unpacked(rows, 1)[-1].any()


@pytest.mark.parametrize("steps_between_waits", [1, 16])
def test_rollouts_stop_where_the_rule_says(slide, steps_between_waits, monkeypatch):
    monkeypatch.setitem(STEPS_BETWEEN_WAITS, "cpu", steps_between_waits)
    method = ready(MOPO(**SMALL, members=1, elites=1), slide(lambda states: states[:, 0] > 1.5))
    set_outputs(method.model, [[0.0, 0.5]], [[1e-6] * 2])
    states, _, _, following, ended = unpacked(imagined(method, 30, 1000, 0), 1)
    assert ended.sum() == 30
    assert states.max() <= 1.5 < following[ended].min()


def test_endless_rollouts_stay_finite(slide):
    method = ready(MOPO(**SMALL, members=1, elites=1), slide())
    set_outputs(method.model, [[0.0, 1e38]], [[1.0] * 2])
    rows = imagined(method, 2, 10, 1)
    assert len(rows) == 20
    assert rows.isfinite().all()


def test_rounds_give_rows_in_proportion():
    rows = torch.cat(draw_rows([torch.zeros(10, 1), torch.ones(30, 1)], 2, 244), dim=1)
    assert rows.shape == (2, 244, 1)
    assert rows.sum(dim=(1, 2)).tolist() == [183, 183]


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
    layer = method.model.best.network.encoder.last
    layer.weight.zero_()
    layer.bias.fill_(math.atanh(0.5))
    expected = 0.9 * problem.spec.ending_share * 0.5 * math.sqrt(8)
    for squared in (False, True):
        distances = ipm(method.model.best.network, method.actor, problem.data, 20_000, 0.9, squared)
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


@pytest.mark.parametrize("shared_pass", [False, True])
def test_the_critics_learn_from_the_bellman_error_alone(slide, shared_pass):
    method = ready(PenalisedSAC(**SMALL, shared_pass=shared_pass), slide())
    states, actions = torch.randn(2, 10, 1)
    values = method.critics(states, actions)
    rewards, ended = torch.arange(10.0), torch.ones(10, dtype=torch.bool)
    expected = torch.autograd.grad((values - rewards).square().mean(), list(method.critics.parameters()))
    method.sac_loss(states, actions, rewards, states, ended).backward()
    torch.testing.assert_close([weight.grad for weight in method.critics.parameters()], list(expected))
    assert not torch.allclose(values[0], values[1])


def episodes(rewards, length, terminated=True):
    """Return a problem with an episode for each reward, which it earns at every step."""
    steps = len(rewards) * length
    states = np.linspace(-1, 1, steps + 1, dtype=np.float32)[:, None]
    columns = states[:-1], states[1:], np.repeat(rewards, length), [length] * len(rewards)
    log = Log.from_steps(*columns, [terminated] * len(rewards), next_observations=states[1:])
    return Problem(log, termination=lambda states: states[:, 0] > 9)


def critics_target(method, reward, ended):
    """Return the target of critics that give 0, from the gradient of their last bias."""
    for critics in (method.critics, method.targets):
        for weight in critics.network.last.parameters():
            weight.data.zero_()
    states = torch.zeros(2000, 1)
    rewards, ended = torch.full((2000,), reward), torch.full((2000,), ended)
    method.sac_loss(states, states, rewards, states, ended).backward()
    return -method.critics.network.last.bias.grad[0].item() / method.critics.unit


@pytest.mark.parametrize(
    ("floor", "rewards", "expected"),
    [(False, [1.0, 2.0], -9), (True, [1.0, 2.0], 0), (True, [-2.0, 2.0], -3.5)],
)
def test_the_floor_is_the_logs_lowest_return_to_go_or_0(floor, rewards, expected):
    method = ready(PenalisedSAC(**SMALL, floor=floor, gamma=0.5), episodes(rewards, 3))
    assert critics_target(method, -9.0, ended=True) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("soft", [False, True])
def test_only_a_soft_target_counts_the_entropy(soft):
    method = ready(PenalisedSAC(**SMALL, soft_target=soft, gamma=0.5), episodes([1.0, 2.0], 3))
    method.actor.layers[-1].weight.data.zero_()
    method.actor.layers[-1].bias.data.copy_(torch.tensor([0.0, -5.0]))
    entropy = math.log(2 * math.pi * math.e) / 2 - 5
    assert critics_target(method, 1.0, ended=False) == pytest.approx(
        1 + soft * 0.5 * math.e * entropy, abs=0.1
    )


def test_cloning_weighs_a_step_by_the_rank_of_its_episode():
    logged = LoggedSteps(episodes([5.0, -1.0], 2), gamma=0.9)
    assert logged.cloning_weights.tolist() == [(3.5 / 4) ** 2] * 2 + [(1.5 / 4) ** 2] * 2


def test_early_steps_take_their_share():
    torch.manual_seed(0)
    problem = episodes([1.0, 2.0], 1000)
    times = problem.data.times[LoggedSteps(problem, gamma=0.9).with_early(torch.full((20_000,), 999), 0.25)]
    assert (times == 999).sum() == 15_000
    assert times[times < 999].float().mean().item() == pytest.approx(0.98 / 0.02, rel=0.05)


def test_the_figures_tell_the_reward_from_its_penalty_and_see_rollouts_stray(slide):
    method = ready(MOPO(**SMALL, members=1, elites=1), slide())
    figures = {}
    for change in (0.0, 1.5):
        set_outputs(method.model, [[2.0, change]], [[4e-3, 3e-3]])
        figures[change] = rollout_figures(PenalisedModel(method.model, 1000), imagined(method, 500, 1, 1000))
    near, far = figures.values()
    assert [near[name].item() for name in ("reward", "endings")] == pytest.approx([2, 0], abs=0.01)
    assert near["penalty"].item() == pytest.approx(1000 * math.sqrt(25e-6 + 2 * math.exp(-12)), rel=0.01)
    assert near["distance"] < 4 and far["distance"] > 100


def test_the_balanced_model_leaves_the_first_policy_alone(slide):
    model = ready(OfflineRepBSDE(**SMALL), slide()).model
    model.loss(model.problem.data[torch.arange(40)]).backward()
    assert all(weight.grad is None for weight in model.stages.parameters())
    assert all(weight.grad is not None for weight in model.model.parameters())


def test_members_differ_and_none_sees_the_steps_that_choose_the_elites(slide):
    model = ready(PenalisedSAC(**SMALL), slide()).model
    held_out = model.is_held_out(0)
    assert held_out.sum().item() == pytest.approx(100, abs=10)
    assert torch.equal(held_out, model.is_held_out(6))
    assert not model.step_weights[:, held_out].any()
    assert len(model.step_weights.unique(dim=0)) == len(model.model.encoder.last.weight.unique(dim=0)) == 7
