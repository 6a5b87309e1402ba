from dataclasses import replace

import numpy as np
import pytest
import torch

from datamodules.errors import InputError
from datamodules.policies.candidate import Candidate
from datamodules.readers import load_log
from ope_bench.cli.main import main
from ope_bench.tasks.datamodule import TaskDataModule
from ope_bench.tasks.logs import log_recipe, task_log
from ope_bench.tasks.pixels.renderer import SETTINGS, Renderer
from ope_bench.tasks.policies import logging_policies, target_policies
from ope_bench.tasks.rollouts import discounted_returns, roll_out
from ope_bench.tasks.simulators.choice import make_simulator, simulator_recipe
from ope_bench.tasks.simulators.control_tasks import TASKS
from ope_bench.tasks.task import load_task
from ope_bench.tasks.truth import TRUTH_SEED, later_values, start_values, true_values

pytestmark = pytest.mark.usefixtures("pixels")


def small(name):
    task = load_task(f"{name}@32px@20steps")
    for dataset in task.datasets.values():
        dataset.time_limit = 8
    return replace(task, gamma=0.5, horizon=10, truth_episodes=2, start_episodes=2)


@pytest.fixture
def frames_drawn(monkeypatch):
    counts, draw = [], Renderer.frames
    monkeypatch.setattr(
        Renderer, "frames", lambda self, states: counts.append(len(states)) or draw(self, states)
    )
    return counts


@pytest.mark.parametrize("name", TASKS)
def test_each_task_ships_four_targets_and_a_logger_with_densities(name):
    task = load_task(name)
    targets, (logger,) = target_policies(task), logging_policies(task, "logger")
    assert sorted(targets) == ["best", "fair", "good", "poor"]
    assert {policy.head for policy in [logger, *targets.values()]} == {"tanh_gaussian"}
    assert logger.fingerprint not in {policy.fingerprint for policy in targets.values()}


def test_the_noisy_log_adds_three_targets_and_leaves_the_other_logs_theirs():
    task = load_task("cheetah_run")
    targets = target_policies(task, "noisy")
    added = {name: targets[name].epsilon for name in targets.keys() - target_policies(task, "logger").keys()}
    assert added == {"best-eps0.2": 0.2, "best-eps0.6": 0.6, "best-eps1": 1}
    assert logging_policies(task, "noisy")[0].fingerprint == targets["best"].but(epsilon=0.4).fingerprint
    uniform = targets["best-eps1"](torch.zeros(1, 17)).log_prob(torch.zeros(1, 6))
    assert uniform.item() == pytest.approx(-6 * np.log(2))


@pytest.mark.parametrize("name", sorted(set(TASKS) - {"cartpole_swingup"}))
def test_the_noisy_mixed_log_joins_the_best_policy_to_the_noisy_logger(name):
    task = load_task(name)
    expected = [target_policies(task)["best"], *logging_policies(task, "noisy")]
    found = logging_policies(task, "noisy-mixed-best")
    assert [policy.fingerprint for policy in found] == [policy.fingerprint for policy in expected]
    assert target_policies(task, "noisy-mixed-best").keys() == target_policies(task, "noisy").keys()


@pytest.mark.parametrize("logger", ["best-eps1.5", "bset-eps0.4", "best-eps"])
def test_a_logger_with_noise_must_name_a_policy_and_a_chance(logger):
    task = load_task("cheetah_run")
    task.datasets["noisy"].loggers = [logger]
    with pytest.raises(InputError):
        logging_policies(task, "noisy")


def test_cheetahs_targets_are_graded():
    task = load_task("cheetah_run")
    simulator, targets, returns = make_simulator(task), target_policies(task), []
    for name in ("poor", "fair", "good", "best"):
        policy = Candidate(name, targets[name], simulator.action_space)
        returns.append(
            np.median(discounted_returns(simulator, policy, 8, 1.0, 500, np.random.default_rng(0)))
        )
    assert returns[-1] > 600
    np.testing.assert_allclose(np.array(returns) / returns[-1], [0.1, 0.5, 0.75, 1], atol=0.12)


@pytest.mark.parametrize("name", ["cheetah_run", "cartpole_swingup"])
def test_a_logs_rows_line_up(name):
    task = small(name)
    log, (logger,) = task_log(task, "logger", 0), logging_policies(task, "logger")
    assert (
        log.lengths.tolist() == [8, 8, 4]
        and log.observation_shape == (9, 32, 32)
        and not log.terminated.any()
    )
    assert (log.policy_observations is None) == (name == "cartpole_swingup")
    images, following = log.observations[log.rows], log.observations[log.rows + 1]
    np.testing.assert_array_equal(images[:, 3:], following[:, :6])
    np.testing.assert_array_equal(images[log.first_steps, :3], images[log.first_steps, 6:])
    assert (images[7] != following[7]).any()
    seen = images if log.policy_observations is None else log.policy_observations[log.rows]
    scores = logger(torch.from_numpy(seen)).log_prob(torch.from_numpy(log.actions))
    np.testing.assert_allclose(log.log_probs, scores, atol=1e-3)


def test_a_mixed_log_reuses_the_loggers_episodes_and_is_for_one_target(empty_cache, frames_drawn):
    task = small("cheetah_run")
    log = task_log(task, "logger", 1)
    problem = TaskDataModule(task, "mixed-good", 1)
    assert frames_drawn == [9] * 6 and problem.spec.policies == ("good",) and problem.log.steps == 40
    np.testing.assert_array_equal(problem.log.observations[problem.log.rows[:20]], log.observations[log.rows])
    with pytest.raises(InputError, match=r"is for \['good'\] alone"):
        TaskDataModule(task, "mixed-good", 1, ["best"])

    next(empty_cache.glob("episodes/*/1.npz")).write_bytes(b"torn")
    assert task_log(task, "mixed-good", 1).fingerprint == problem.log.fingerprint and len(frames_drawn) == 7


@pytest.mark.parametrize(("name", "key"), [("cheetah_run", "state"), ("cartpole_swingup", None)])
def test_collect_writes_a_drq_folder_and_resumes(name, key, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("ope_bench.tasks.task.load_task", small)
    command = ["collect", name, "--out", str(tmp_path / "log")]
    assert main(command) == 0
    next((tmp_path / "log").glob("*_1_8.npz")).unlink()
    assert main(command) == 0
    read, log = load_log(tmp_path / "log", policy_observation_key=key), task_log(small(name), "logger", 0)
    assert read.format == "drqv2" and read.fingerprint == log.fingerprint
    np.testing.assert_array_equal(read.policy_observations, log.policy_observations)
    assert main([*command, "--seed", "1"]) == 2 and "no part of this log" in capsys.readouterr().err


def test_images_belong_to_a_logs_identity_but_not_to_a_state_policys_truth(monkeypatch):
    tasks = [
        load_task(f"{name}@{size}px") for name in ("cheetah_run", "cartpole_swingup") for size in (32, 48)
    ]
    assert simulator_recipe(tasks[0]) == simulator_recipe(tasks[1])
    assert simulator_recipe(tasks[2]) != simulator_recipe(tasks[3])
    recipes = {log_recipe(task, "logger", 0) for task in tasks}
    monkeypatch.setitem(SETTINGS, "left_out", [])
    assert len(recipes | {log_recipe(task, "logger", 0) for task in tasks}) == 8


def test_a_state_policys_truth_draws_nothing(empty_cache, frames_drawn):
    assert all(0 <= truth.value < 4 for truth in true_values(small("cheetah_run")).values())
    assert not frames_drawn


def test_later_values_go_on_from_where_each_target_has_got_to():
    task = small("cheetah_run")
    later, starts = later_values(task), start_values(task)
    best = later["best"]
    assert best.observations.shape == (40, 9, 32, 32) and starts.observations.shape == (100, 9, 32, 32)
    assert best.times.tolist() == np.repeat([100, 200, 300, 400, 500], 8).tolist()
    # At this discount, a value is about twice a step's reward, which is a fifth of the speed.
    for states in later.values():
        speeds = states.policy_observations[:, 8].clip(0, 10)
        assert states.values.mean() == pytest.approx(2 * speeds.mean() / 5, abs=0.15)
    assert best.values.mean() > 2 > 0.5 > starts.values["best"].mean()


def test_the_last_steps_of_later_states_lead_to_them():
    task = small("cheetah_run")
    later, simulator = later_values(task, depth=3)["best"], make_simulator(task)
    policy = Candidate("best", target_policies(task)["best"], simulator.action_space)
    *_, last = steps = [*roll_out(simulator, policy, 8, 100, np.random.default_rng([TRUTH_SEED, 1]))]
    assert np.array_equal(later.policy_observations[:8], last.next_observations)
    assert np.array_equal(later.last_steps.actions[:8], np.stack([each.actions for each in steps[-3:]], 1))
    assert np.array_equal(later.last_steps.rewards[:8, -1], last.rewards)


def test_a_pixel_policy_goes_on_from_the_frames_that_it_had():
    task = small("cartpole_swingup")
    simulator, rng = make_simulator(task), np.random.default_rng(0)
    simulator.reset(2, rng)
    for _ in range(4):
        images, _, _ = simulator.step(np.arange(2), np.array([[1.0], [-1.0]]))
    onward = simulator.starting_from(simulator.histories)
    np.testing.assert_array_equal(onward.reset_to(np.array([1, 0, 1]), rng), images[[1, 0, 1]])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cartpole@32px", "has no images"),
        ("cheetah_run@4px", "16 to 512"),
        ("cheetah_run@0steps", "1 or more"),
    ],
)
def test_a_wrong_size_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        make_simulator(load_task(name))
