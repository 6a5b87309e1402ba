from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
import yaml

from datamodules.errors import InputError
from datamodules.policies.network import NetworkPolicy
from datamodules.policies.sources import load_policies
from ope_bench.cli.main import main
from ope_bench.tasks.task import Training, load_task
from ope_bench.tasks.training import online, train_policies
from ope_bench.tasks.training.path import TrainingPath, without_noise
from ope_bench.tasks.truth import true_values

GOALS = {"stochastic": {"a": 0.0}, "deterministic": {"b": 0.0}}


def test_the_path_is_bisected_where_it_first_crosses_the_goal():
    snapshots = [NetworkPolicy([([[0.0]], [bias])], "deterministic") for bias in (0.0, 1.0, 5.0, -6.0)]
    path = TrainingPath(snapshots, lambda policy: policy.biases[0].item() ** 2)
    policy, value = path.nearest(4)
    assert (policy.biases[0].item(), value) == (2, 4)
    assert path.nearest(100)[1] == 36


@pytest.mark.parametrize(("algorithm", "simulator"), [("PPO", "CartPole-v1"), ("SAC", "Pendulum-v1")])
def test_a_snapshot_acts_as_its_agent_does(algorithm, simulator):
    baselines = pytest.importorskip("stable_baselines3")
    agent = getattr(baselines, algorithm)("MlpPolicy", simulator, seed=0, device="cpu")
    observations = np.random.default_rng(0).normal(size=(50, *agent.observation_space.shape)).astype("f4")
    policy, inputs = online.policy_of(agent), torch.from_numpy(observations)
    expected = agent.predict(observations, deterministic=True)[0]
    np.testing.assert_allclose(without_noise(policy)(inputs), expected, atol=1e-5)
    if algorithm == "SAC":
        log_stds = agent.actor.get_action_dist_params(inputs)[1]
        torch.testing.assert_close(policy(inputs).normal.scale, log_stds.exp())


@pytest.mark.parametrize(
    ("name", "algorithm", "settings"),
    [
        ("cartpole", "ppo", {"n_steps": 16, "batch_size": 16, "n_epochs": 1}),
        ("pendulum", "sac", {"learning_starts": 28, "buffer_size": 100}),
    ],
)
def test_the_command_writes_the_same_policies_each_time(name, algorithm, settings, tmp_path):
    pytest.importorskip("stable_baselines3")
    plan = Training(algorithm, steps=32, snapshots=2, episodes=4, settings=settings, **GOALS)
    file = tmp_path / "task.yaml"
    file.write_text(
        yaml.safe_dump({"data": {"task": asdict(replace(load_task(name), horizon=10, training=plan))}})
    )
    prints = []
    for _ in range(2):
        assert main(["train-policies", str(file), "--out", str(tmp_path / "out")]) == 0
        prints.append({key: each.fingerprint for key, each in load_policies([str(tmp_path / "out")]).items()})
    assert prints[0] == prints[1] and list(prints[0]) == ["a", "b"]


def test_fitted_q_iteration_finds_the_best_policy_of_a_small_mdp(tmp_path):
    settings = {"iterations": 8, "updates": 25, "batch_size": 64, "learning_rate": 0.02}
    plan = Training("fqi", 4000, 20, snapshots=2, deterministic={"best": 99}, settings=settings)
    task = replace(load_task("tabular"), gamma=0.7, horizon=20, options={"one_hot": True, "states": 6})
    train_policies(replace(task, training=plan), tmp_path)
    best = true_values(task)["best_greedy"].value
    assert true_values(replace(task, policies=str(tmp_path)))["best"].value == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("lqg", {}, "trains no policies"),
        ("cartpole", {"algorithm": "pp0"}, "Did you mean 'ppo'"),
        ("cartpole", {"algorithm": "sac"}, "ppo for discrete actions"),
        ("cartpole", {"steps": 0}, "'training.steps' is 0"),
        ("cartpole", {"stochastic": {"paper": 1}}, "each once"),
        ("cartpole", {"stochastic": {"../up": 1}}, "letters, digits"),
        ("cartpole", {"settings": {"n_step": 1}}, "training.settings|extra 'train'"),
        ("pendulum", {"algorithm": "fqi", "settings": {}}, "discrete actions"),
        ("hiv", {"settings": {"update": 1}}, "Did you mean 'training.settings.updates'"),
    ],
)
def test_a_wrong_plan_is_refused(name, edit, message, tmp_path):
    task = load_task(name)
    with pytest.raises(InputError, match=message):
        train_policies(replace(task, training=replace(task.training, **edit)), tmp_path)


def test_a_folder_with_other_policies_is_refused(tmp_path):
    (tmp_path / "old.safetensors").touch()
    with pytest.raises(InputError, match=r"old\.safetensors"):
        train_policies(load_task("cartpole"), tmp_path)
