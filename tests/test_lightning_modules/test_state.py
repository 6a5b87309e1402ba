"""Logs whose observation is not the state, and policies with memory, against known values."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from torch.distributions import Categorical

import ope_bench
from datamodules.errors import InputError
from datamodules.log import Log
from datamodules.problem import Problem
from datamodules.state.history import History, Trace
from lightning_modules import Model
from lightning_modules.world_models.constraints import Constraints
from lightning_modules.world_models.noise import imputed
from ope_bench.testing import problems
from tests.known_problems import GAMMA, always, drift, episodes, fit, found, leaning, pushing, rows, value

MODEL = {"steps": 300, "settling_steps": 30, "width": 32, "batch_size": 128, "rollouts": 512}


def linear_log(delay=0, dose=0.0, count=150, length=20):
    """s′ = s/2 + a + noise, with the action of `delay` steps ago. The reward is s + dose·(sum of actions)."""
    rng = np.random.default_rng(0)
    actions, states = rng.normal(size=(count, length, 1)), [np.zeros((count, 1))]
    for time in range(length):
        push = actions[:, time - delay] if time >= delay else 0
        states.append(states[-1] / 2 + push + 0.3 * rng.normal(size=(count, 1)))
    states = np.stack(states, axis=1)
    rewards = states[:, :-1] + dose * (actions.cumsum(axis=1) - actions)
    return episodes(states, actions, rewards[..., 0] + 0.1 * rng.normal(size=(count, length)))


def codes(history):
    return {finding.code for finding in history.findings}


def test_a_markov_log_gets_nothing_and_keeps_its_estimates():
    history = ope_bench.find_history(linear_log())
    assert (history, history.findings) == (History(), ())
    log = problems.pay_for_action().select_episodes(np.arange(200) % 40)[0]
    assert value("fqe", log, leaning(0.8), state="auto") == value("fqe", log, leaning(0.8))


def test_a_late_action_is_found_and_valued():
    log, settings = linear_log(delay=2, count=600), {"model": MODEL | {"rollouts": 4096}}
    report = ope_bench.evaluate(log, {"a": pushing(0.5)}, ["model"], 0.8, settings=settings)
    assert report.state["earlier"] == {"observations": 0, "actions": 2, "rewards": 0}
    # A step more or less of delay would move it by a fifth. Seeds move it by up to 7%.
    assert report.estimates[0].value == pytest.approx(0.8**2 * problems.pushing_value(0.5, 0.8), rel=0.1)
    assert [each["code"] for each in report.to_dict()["findings"]] == ["state_added"]


@pytest.mark.parametrize(("is_paid", "code"), [(False, "history_remains"), (True, "state_added")])
def test_a_small_gain_beside_hard_dynamics_is_added_only_if_it_bears_on_the_reward(is_paid, code):
    log = linear_log(delay=2)
    hard = np.zeros((len(log.observations), 12))
    hard[log.rows + 1] = np.sin(log.actions * np.linspace(1, 2, 12))
    rewards = log.observations[log.rows + 1, 0] if is_paid else log.actions[:, 0]
    log = replace(log, observations=np.hstack([log.observations, hard], dtype=np.float32), rewards=rewards)
    assert codes(ope_bench.find_history(log)) == {code}


def test_a_sum_over_the_episode_needs_a_summary():
    log = linear_log(dose=0.3)
    history = ope_bench.find_history(log)
    assert "learned_summary" in codes(history)
    summary = Problem(log, history=history).log.observations[log.rows, -len(history.summary)]
    doses = np.cumsum(log.actions.reshape(150, 20), axis=1) - log.actions.reshape(150, 20)
    assert abs(np.corrcoef(summary, doses.ravel())[0, 1]) > 0.95


def test_a_fading_sum_of_actions_is_found_with_its_decay():
    log = linear_log(count=100, length=60)
    burden = lfilter([0, 1], [1, -0.94], log.actions.reshape(100, 60))
    history = ope_bench.find_history(replace(log, rewards=log.rewards + 0.1 * burden.ravel()))
    trace = history.summary[0]
    assert (trace.decay, np.flatnonzero(trace.weights).tolist()) == (0.95, [1])


def test_an_outcome_on_the_last_step_is_paid_once():
    """Episodes end at random and then pay 1, so every policy's undiscounted value is 1."""
    rng = np.random.default_rng(0)
    lengths = rng.geometric(0.1, 200)
    states, actions = ([rng.normal(size=(n + more, 1)) for n in lengths] for more in (1, 0))
    log = episodes(states, actions, [[0] * (n - 1) + [1] for n in lengths], True)
    assert value("model", log, pushing(0.5), gamma=1, settings=MODEL) == pytest.approx(1, abs=0.005)


def test_rollouts_keep_the_equations_that_the_log_obeys():
    torch.manual_seed(0)
    angles, free = 6 * torch.rand(500), torch.randn(500)
    logged = torch.stack([angles.cos(), free, angles.sin()], dim=1)
    restored = Constraints(logged, torch.arange(3)).restored(logged * 1.02)
    assert restored[:, ::2].norm(dim=1) == pytest.approx(1, abs=1e-3)
    assert restored[:, 1] == pytest.approx(free * 1.02, abs=1e-4)
    assert torch.equal(Constraints(logged, torch.arange(2)).restored(2 * logged), 2 * logged)


def test_hidden_errors_keep_their_correlation():
    torch.manual_seed(0)
    errors = torch.randn(4000, 1) + 0.5 * torch.randn(4000, 3)
    is_known = torch.rand(4000, 3) < torch.tensor([1, 0.5, 0.3])
    filled = imputed(errors * is_known, is_known)
    assert torch.equal(filled[is_known], errors[is_known])
    assert filled.T.cov() == pytest.approx(errors.T.cov(), abs=0.2)


@pytest.mark.parametrize(("effect", "is_confounded"), [(1, True), (0, False)])
def test_a_logger_that_knew_more_lowers_the_trust(effect, is_confounded):
    rng = np.random.default_rng(0)
    hidden = rng.integers(2, size=(600, 5))
    chances = 0.2 + 0.6 * hidden
    actions = (rng.random(hidden.shape) < chances) * 1
    logged = np.where(actions, chances, 1 - chances).ravel()
    log = episodes([[0] * 6] * 600, actions, actions + effect * hidden, False, logged)
    (row,) = rows("auto", log, [always(1)], state="auto", settings={"effort": 0.2})
    assert ("logger_knew_more" in found(row), row.trust != "high") == (is_confounded, is_confounded)


@pytest.mark.parametrize("trait", [0, 0.4])
def test_a_hidden_response_to_treatment_is_a_finding(trait):
    """The treatment moves the level down for half of the patients, and up for the others."""
    rng = np.random.default_rng(0)
    responses, actions = rng.choice([-trait, trait], (500, 1)), rng.integers(2, size=(500, 20))
    moves, levels = rng.choice([-1, 1], (500, 20)), [np.full(500, 2)]
    moves = np.where(rng.random(moves.shape) < abs(responses) * actions, np.sign(responses), moves)
    for move in moves.T.astype(int):
        levels.append((levels[-1] + move).clip(0, 4))
    levels = np.stack(levels, axis=1)
    history = ope_bench.find_history(episodes(levels, actions, levels[:, :-1]))
    assert codes(history) - {"state_added"} == ({"hidden_trait"} if trait else set())


def test_final_outcomes_that_are_left_out_make_the_trust_low():
    log = problems.capped_follow_up()
    log = replace(log, terminated=~log.terminated, complete=~log.complete)
    (row,) = rows("auto", log, [leaning(0.8)], gamma=0.1)
    assert ("unused_last_rewards" in found(row), row.trust) == (True, "low")


@pytest.mark.filterwarnings("error")
def test_whole_numbers_have_no_constraints():
    logged = torch.arange(50.0)[:, None]
    assert torch.equal(Constraints(logged, torch.arange(0)).restored(logged + 1), logged + 1)


@pytest.mark.parametrize("horizon", [4, None])
def test_a_capped_follow_up_needs_no_hint(horizon):
    log = problems.capped_follow_up()
    if horizon:  # as --episode-limit reads it: cut short, and with no last observation
        log = replace(log, terminated=~log.terminated, complete=~log.complete)
    report = ope_bench.evaluate(
        log, {"a": leaning(0.8)}, gamma=1, horizon=horizon, settings={"auto": {"effort": 0.2}}
    )
    (row,) = report.estimates
    assert (report.state["clock"], report.horizon, row.value) == (True, 4, pytest.approx(0.8))
    assert 0 <= row.low <= row.high <= 1


def test_no_discount_and_no_horizon():
    lengths = [1] * 8 + [2] * 4 + [3] * 2 + [4]
    actions = [[0] * (length - 1) + [1] for length in lengths]  # action 1 ends the episode
    log = episodes([[0] * (len(each) + 1) for each in actions], actions, [[1] * n for n in lengths], True)
    ending, lasting = rows("fqe", log, [leaning(0.5), always(0)], gamma=1)
    assert (ending.value, found(ending)) == (pytest.approx(2, abs=0.01), {})
    assert found(lasting)["outlasts_the_log"] == {"steps": 8, "share": pytest.approx(1)}
    with pytest.raises(InputError, match="episode 0"):
        rows("fqe", problems.toy(), [always(0)], gamma=1)


def test_the_columns_of_a_state():
    log = episodes([[[1.0], [np.nan], [4.0], [6.0]]], [[1, 0, 1]], [[10, 20, 30]])
    history = History(
        clock=True, observations=1, actions=1, rewards=2, summary=(Trace(0.5, (1, 0, 0, 0, 0), 0, -9, 9),)
    )
    problem = Problem(log, history=history)
    assert problem.log.observations.tolist() == [
        [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1],
        [1, 1, 1, 0, 0, 1, 0, 1, 10, 0, 1.5],
        [4, 0, 2, 1, 3, -1, 1, 0, 20, 10, 4.75],
        [6, 0, 2, 1, 2, 0, 0, 1, 30, 20, 8.375],
    ]
    np.testing.assert_array_equal(problem.states.observe(problem.data.observations), log.observations)
    assert problem.states.describe()["blanks"] == ["obs_0"]


def test_a_next_observation_that_is_not_the_following_one():
    steps = np.array([[0.0], [5.0]]), np.array([0, 0]), np.zeros(2), [2], [False]
    log = Log.from_steps(*steps, next_observations=np.array([[1.0], [7.0]]))
    assert Problem(log, history=History(observations=1)).log.observations[:, -1].tolist() == [0, 1, 5, 2]


def noisy_blanks():
    """Action 1 pays 1, and leaves the next lab value blank with chance 0.8, against 0.1."""
    rng = np.random.default_rng(0)
    actions, states = rng.integers(2, size=(300, 10)), rng.normal(size=(300, 11, 2))
    states[:, 1:, 1][rng.random(actions.shape) < 0.1 + 0.7 * actions] = np.nan
    return episodes(states, actions, actions, False, 0.5)


@pytest.mark.parametrize(
    ("estimator", "settings"), [("model", MODEL), ("fqe", {"steps": 500, "target_rate": 0.5})]
)
def test_a_rule_that_tests_for_a_blank(estimator, settings):
    moves = np.array([[0.2, 0.8], [0.9, 0.1]])  # between known and blank
    truth = np.linalg.solve(np.eye(2) - 0.8 * moves, [1, 0])[0]
    estimate = value(estimator, noisy_blanks(), lambda seen: seen[:, 1].isfinite().long(), 0.8, settings)
    assert estimate == pytest.approx(truth, rel=0.04)


def test_uniform_keeps_to_the_allowed_actions_in_rollouts():
    """Action 1 pays 1, and is barred at the step after it."""
    rng, taken = np.random.default_rng(0), [np.zeros(300, int)]
    for _ in range(10):
        taken.append(rng.integers(2, size=300) * (1 - taken[-1]))
    taken = np.stack(taken, axis=1)
    log = episodes(rng.normal(size=(300, 11, 1)), taken[:, 1:], taken[:, 1:])
    log = replace(log, allowed=np.stack([taken.ravel() >= 0, taken.ravel() == 0], axis=1))
    uniform, barred = rows("model", log, [ope_bench.load_policy("uniform", log), always(1)], 0.8, MODEL)
    assert uniform.value == pytest.approx(0.5 / (1 - 0.8 * 0.5 - 0.8**2 * 0.5), rel=0.04)
    assert "takes_barred_action" not in found(uniform)
    assert found(barred)["takes_barred_action"]["share"] == pytest.approx(taken[:, :-1].mean())


class Integral:
    """It pushes by a tenth of the running sum of 1 − s."""

    def initial_state(self, observations):
        return (torch.zeros(len(observations), 1), torch.full((len(observations),), -torch.inf))

    def __call__(self, observations, state):
        total = state[0] + 1 - observations
        return total / 10, (total, state[1])


@pytest.mark.parametrize(
    ("estimator", "settings"), [("model", MODEL), ("fqe", {"steps": 800, "target_rate": 0.5})]
)
def test_an_integral_controller(estimator, settings):
    state = total = truth = 0.0
    for time in range(100):
        truth, total = truth + 0.7**time * state, total + 1 - state
        state = state / 2 + total / 10
    assert value(estimator, drift(), Integral(), 0.7, settings) == pytest.approx(truth, abs=0.12)


@pytest.mark.parametrize("estimator", ["pdis", "wdr", "model", "random_features"])
def test_a_policy_that_remembers_its_action(estimator):
    policies = [problems.Alternating(), always(1)]
    alternating, steady = rows(estimator, problems.pay_for_action(), policies, horizon=3)
    assert (alternating.value, steady.value) == pytest.approx((1 + GAMMA**2, 2.71), abs=1e-3)


class Counting:
    """It starts to take action 1 after 25 steps, which is longer than any logged episode."""

    def initial_state(self, observations):
        return torch.zeros(len(observations))

    def __call__(self, observations, count):
        return (count >= 25).long(), count + 1


@pytest.mark.parametrize(("horizon", "is_past"), [(None, True), (2, False)])
def test_a_memory_that_outruns_the_log_is_a_finding(horizon, is_past):
    policies = [Counting(), problems.Alternating(), always(1)]
    estimates = rows("fqe", problems.pay_for_action(), policies, horizon=horizon, settings={"steps": 20})
    assert ["memory_past_logged_time" in found(row) for row in estimates] == [is_past, False, False]


class WinStay:
    """It takes action 1 until a step pays nothing."""

    def initial_state(self, observations):
        return torch.ones(len(observations), dtype=torch.bool)

    def __call__(self, observations, is_winning):
        return is_winning.long(), is_winning

    def update(self, is_winning, actions, rewards):
        return is_winning & (rewards == 1)


def test_a_memory_gets_drawn_rewards_in_a_model():
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(500, 10))
    log = episodes(rng.normal(size=(500, 11, 1)), actions, actions * (rng.random(actions.shape) < 0.7))
    estimator = Model(**MODEL | {"rollouts": 4096})
    fit(estimator, Problem(log, {"a": WinStay()}, 0.8))
    assert estimator.estimate()[0].value == pytest.approx(0.7 / (1 - 0.8 * 0.7), rel=0.06)


def keeping(step):
    kept = {"state": 0.0}

    def policy(observations):
        action, kept["state"] = step(observations, kept["state"])
        return action

    return policy


@pytest.mark.parametrize(
    "step",
    [
        lambda seen, total: ((total + seen).clamp(-2, 2), total + seen),
        lambda seen, last: (seen - last, seen),
        lambda seen, count: (seen * 0 + (count > 10), count + 1),
        lambda seen, count: (seen * 0 + count % 2, count + 1),
        lambda seen, total: (torch.distributions.Normal(total + seen, 1.0), total + seen),
    ],
)
def test_a_callable_with_hidden_state_is_refused(step):
    with pytest.raises(InputError, match="initial_state"):
        Problem(drift(20), {"a": keeping(step)})


@pytest.mark.parametrize("chance", [0.5, 0.02, 0.001])
def test_a_callable_that_samples_is_not(chance):
    rng = np.random.default_rng(0)
    policies = {f"own {index}": lambda seen: (rng.random(len(seen)) < chance) * 1 for index in range(10)}
    policies["torch"] = lambda seen: Categorical(torch.ones(len(seen), 2)).sample()
    assert len(Problem(problems.toy(), policies).candidates) == 11


def test_no_interval_passes_a_stated_bound():
    actions = [[0], [1]] * 4
    log = episodes([[0, 1]] * 8, actions, [[0], [5], [0], [5], [0], [5], [0], [1]], True, 0.5)
    free, bounded = (
        rows("fqe", log, [always(1)], intervals=True, reward_range=own)[0] for own in (None, [0, 5])
    )
    assert free.high > 5 == bounded.high
    with pytest.raises(InputError, match="row 1"):
        rows("fqe", log, [always(1)], reward_range=[None, 2])


@pytest.mark.parametrize("estimator", ["is", "fqe", "auto"])
def test_rewards_with_a_large_constant(estimator):
    actions = np.arange(40).reshape(-1, 1) % 2
    log = episodes([[0, 1]] * 40, actions, 1e10 + 20 * actions, True, 0.5)
    values = [row.value - 1e10 for row in rows(estimator, log, [always(0), always(1)])]
    assert values == pytest.approx([0, 20], abs=0.01)
