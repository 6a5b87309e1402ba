"""Tasks whose observation is not the state, each held to an answer that is found another way."""

from dataclasses import replace
from functools import cache

import gymnasium
import numpy as np
import pytest
import torch
from scipy.stats import norm

from ope_bench.tasks.datamodule import TaskDataModule
from ope_bench.tasks.endings import ending_rule
from ope_bench.tasks.logs import log_recipe, task_log
from ope_bench.tasks.scoring import logger_value
from ope_bench.tasks.simulators import clinical
from ope_bench.tasks.simulators.choice import make_simulator
from ope_bench.tasks.simulators.lqg import LinearQuadratic
from ope_bench.tasks.task import Dataset, load_task
from ope_bench.tasks.truth import START_SEEDS, start_values, true_values


def agrees(truth, value):
    return abs(truth.value - value) < 4 * truth.standard_error + 1e-6


def with_log(task, logger, episodes, time_limit):
    return replace(task, datasets={"default": Dataset([logger], episodes=episodes, time_limit=time_limit)})


def follow_up_value(chance):
    """Backward induction, for a chance of treating by severity, earlier severity and treatments given."""

    @cache
    def value(visit, level, earlier, given):
        total, treats = 0.0, float(chance(level, earlier, given))
        for action, weight in enumerate([1 - treats, treats]):
            better, worse = clinical.BETTER[level, action], clinical.WORSE[level, action]
            for reached, move in {level - 1: better, level: 1 - better - worse, level + 1: worse}.items():
                if weight * move:
                    ends = 1 if visit == 19 else clinical.ENDS_EARLY[reached]
                    later = 0 if visit == 19 else value(visit + 1, reached, level, given + action)
                    total += weight * move * (ends * clinical.ENDS_WELL[reached] + (1 - ends) * later)
        return total

    return np.dot([0.1, 0.25, 0.35, 0.25, 0.05], [value(0, level, level, 0) for level in range(5)])


def test_follow_up_agrees_with_backward_induction(caplog):
    task = replace(load_task("follow_up"), truth_episodes=10_000, start_episodes=2)
    truth, starts = true_values(task), start_values(task)
    rules = {
        "uniform": lambda level, earlier, given: 0.5,
        "moderate_up": lambda level, earlier, given: level >= 2,
        "if_worse": lambda level, earlier, given: level > earlier or level == 4,
        "ten_treatments": lambda level, earlier, given: level >= 2 and given < 10,
    }
    assert all(agrees(truth[name], follow_up_value(rule)) for name, rule in rules.items())
    assert truth["moderate_up"].standard_error == 0 and "leaves out" not in caplog.text
    assert (np.diff(starts.values["uniform"][starts.observations[:, 0].argsort()]) <= 0).all()


def test_follow_ups_log_ends_at_the_cap_with_its_outcome():
    problem = TaskDataModule(load_task("follow_up"), seed=100)
    log = problem.states.logged
    assert (problem.gamma, problem.horizon, log.episodes, log.lengths.max()) == (1, 20, 1200, 20)
    assert log.terminated.all() and not log.rewards[~log.step_terminated].any()
    expected = follow_up_value(lambda level, earlier, given: 1 / (1 + np.exp(1 - level / 2)))
    assert logger_value(problem) == pytest.approx(log.returns(1).mean())
    assert logger_value(problem) == pytest.approx(expected, abs=0.045)


@pytest.mark.parametrize("time_limit", [3, 8])
@pytest.mark.parametrize(("gamma", "value"), [(1.0, 5), (0.9, 4.0951)])
def test_the_loggers_value_sums_the_horizon(time_limit, gamma, value):
    task = replace(load_task("cartpole_positions"), gamma=gamma, horizon=5, finite_horizon=True)
    problem = TaskDataModule(with_log(task, "pd_greedy", 4, time_limit), policies=["uniform"])
    assert logger_value(problem) == pytest.approx(value)


def test_cartpoles_controller_earns_the_same_in_gymnasium():
    task = replace(load_task("cartpole_positions"), gamma=1.0, horizon=60, start_episodes=2)
    log, env = task_log(with_log(task, "pd_greedy", 1, 60), "default", 100), gymnasium.make("CartPole-v1")
    env.reset(seed=0)
    rng = np.random.default_rng([100, 0])
    rng.integers(2**63)  # the policy's seed comes first
    env.unwrapped.state = state = rng.uniform(-0.05, 0.05, 4)
    earlier = state[::2]
    for seen, action in zip(log.observations[log.rows], log.actions, strict=True):
        np.testing.assert_allclose(seen, state[::2], atol=1e-6)
        assert action == (seen @ [0.03, 1] + (seen - earlier) @ [3, 12.5] > 0)
        earlier, state = seen, env.step(action)[0]
    starts = start_values(task)
    assert (starts.values["pd_greedy"] == 60).all() and not starts.standard_errors["pd_greedy"].any()


def test_cartpoles_ending_rule_reads_the_positions():
    task = with_log(load_task("cartpole_positions"), "uniform", 20, 20)
    log = task_log(task, "default", 100)
    ends = ending_rule(task)(torch.from_numpy(log.observations[log.rows + 1]))
    assert ends.any() and ends.tolist() == log.step_terminated.tolist()


def test_pendulums_controller_swings_up_without_the_speed():
    task = load_task("pendulum_positions")
    log = task_log(with_log(task, "swing_steady", 20, 150), "default", 100)
    assert (log.observations[log.rows[log.last_steps], 0] > 0.99).all()
    seen, whole = (
        make_simulator(each).reset_to(START_SEEDS, np.random.default_rng(0))
        for each in (task, load_task("pendulum"))
    )
    assert np.array_equal(seen, whole[:, :2])


def test_late_actuator_agrees_with_the_closed_form():
    task, system = replace(load_task("late_actuator"), horizon=30, truth_episodes=4000), LinearQuadratic()
    truth, best = true_values(task), system.best_gain(0.96)
    # The state is the observation, the action that is due, and the one after it.
    drift, costs = np.zeros((8, 8)), np.array([1] * 4 + [system.action_cost] * 2 + [0] * 2)
    drift[:4, :6], drift[4:6, 6:] = np.hstack([system.A, system.B]), np.eye(2)
    now, predicted = np.eye(4, 8), (drift @ drift)[:4]
    for name, gain, noise in [("hasty", 0.3 * best @ now, 0.5), ("predictor_steady", best @ predicted, 0)]:
        loop, moments, value = np.vstack([drift[:6], gain]), np.diag([1.0] * 4 + [0] * 4), 0.0
        for time in range(task.horizon):
            value -= task.gamma**time * costs @ moments.diagonal()
            moments = loop @ moments @ loop.T + np.diag([system.noise**2] * 4 + [0] * 2 + [noise**2] * 2)
        assert agrees(truth[name], value)


def test_infection_agrees_with_dynamic_programming_on_a_grid():
    task = replace(load_task("infection_blanks"), horizon=30, truth_episodes=3000)
    edges = np.linspace(0, 3, 301)
    severity, truth = (edges[1:] + edges[:-1]) / 2, true_values(task)
    means = severity + 0.3 * abs(np.arange(3)[:, None] + 0.5 - severity) - 0.22
    below = norm.cdf(edges, means[..., None], 0.25)  # (actions, severities, edges)
    by_lactate = np.diff(norm.cdf([[-np.inf], [1], [2], [np.inf]], severity, 0.2 / 1.5), axis=0)
    taken = 1 / (1 + np.exp(1.8 - 1.2 * severity))
    rules = {"uniform": 1 / 3, "blank_is_well": taken * by_lactate + (1 - taken) * [[1], [0], [0]]}
    for name, chances in rules.items():
        values = np.zeros(len(severity))
        for _ in range(task.horizon):
            values = (chances * (below[..., 0] + task.gamma * np.diff(below) @ values)).sum(axis=0)
        assert agrees(truth[name], values[abs(severity - 1.5) < 0.8].mean())


def test_labs_are_blank_more_often_for_the_mildly_ill():
    log = task_log(with_log(load_task("infection_blanks"), "ward", 100, 50), "default", 100)
    is_blank, is_sick = np.isnan(log.observations), log.observations[:, 0] > 100
    assert log.observation_names[2] == "lactate" and log.complete.all() and not is_blank[:, :2].any()
    assert (is_blank[~is_sick, 2:].mean(axis=0) > is_blank[is_sick, 2:].mean(axis=0) + 0.15).all()


def test_cumulative_dose_agrees_with_its_moments():
    task = replace(load_task("cumulative_dose"), horizon=40, truth_episodes=4000)
    symptom, burden, variance, value = 3.0, 0.0, 0.0, 0.0
    for time in range(task.horizon):  # of the uniform policy
        value -= task.gamma**time * (0.6 * symptom + (burden**2 + variance) / 49)
        symptom, burden, variance = 0.9 * symptom + 0.3, 0.95 * burden + 0.5, 0.95**2 * variance + 0.25
    assert agrees(true_values(task)["uniform"], value)


@pytest.mark.parametrize(
    ("name", "logger", "target"),
    [
        ("pendulum_positions", "swing_noisy", "swing_fair"),
        ("late_actuator", "noisy", "predictor_fair"),
        ("cumulative_dose", "clinic", "tapering"),
    ],
)
def test_importance_sampling_finds_the_value_of_a_policy_with_memory(name, logger, target):
    task = with_log(replace(load_task(name), horizon=5, truth_episodes=10_000), logger, 5000, 5)
    problem = TaskDataModule(task, seed=100, policies=[target])
    log = problem.log
    chosen = problem.candidates[0].log_prob(*map(torch.tensor, (log.observations[log.rows], log.actions)))
    weights = np.exp(chosen.numpy() - log.log_probs).reshape(-1, 5).cumprod(axis=1)
    weights /= weights.mean(axis=0)
    rewards, discounts = log.rewards.reshape(-1, 5), task.gamma ** np.arange(5)
    means, truth = (weights * rewards).mean(axis=0), true_values(task)[target]
    error = ((weights * (rewards - means)) @ discounts).std() / np.sqrt(log.episodes)
    assert abs(means @ discounts - truth.value) < 4 * np.hypot(error, truth.standard_error)


def test_loggers_with_and_without_memory_record_what_a_replay_finds():
    names, task = ["uniform", "last_lactate"], load_task("infection_blanks")
    problem = TaskDataModule(replace(task, datasets={"two": Dataset(names, episodes=20)}), policies=names)
    log = problem.log
    steps = [torch.tensor(each) for each in (log.observations[log.rows], log.actions)]
    first, second = (each.log_prob(*steps) for each in problem.candidates)
    replayed = np.where(np.arange(log.steps) < log.first_steps[10], first, second)
    np.testing.assert_allclose(log.log_probs, replayed, atol=1e-5)


def test_discrete_actions_come_late_too():
    task = with_log(load_task("cartpole"), "poor", 5, 6)
    late = replace(task, action_delay=2)
    log = task_log(late, "default", 100)
    pushed_right = (log.observations[log.rows + 1, 1] > log.observations[log.rows, 1]).reshape(5, 6)
    assert np.array_equal(pushed_right, np.pad(log.actions.reshape(5, 6)[:, :-2], [(0, 0), (2, 0)]))
    assert log_recipe(late, "default", 100) != log_recipe(task, "default", 100)
