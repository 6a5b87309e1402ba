"""The offline methods through `fit`, `test` and `run`."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from datamodules.errors import InputError
from datamodules.policies.file import read_policy_file
from datamodules.policies.network import NetworkPolicy
from ope_bench.cli.main import main
from ope_bench.config import conf_files
from ope_bench.fitting.keys import identity
from ope_bench.fitting.methods import make
from ope_bench.offline import experiment
from ope_bench.offline.rollouts import Returns
from ope_bench.offline.scale import score_scale
from ope_bench.runner.planning import plan
from ope_bench.runner.suite import load_suite
from ope_bench.tasks.policies import target_policies
from ope_bench.tasks.task import load_task

SMALL_TASK = """
data:
  task:
    name: small
    simulator: Pendulum-v1
    gamma: 0.9
    horizon: 50
    policies: shipped:pendulum
    ending_rule: never
    truth_episodes: 50
    datasets:
      mixed: {loggers: [poor, good], steps: 400, time_limit: 10}
"""
TINY = "{steps: 4, model_steps: 4, model_width: 8, rollouts: 4, rollout_length: 2, snapshots: 2}"


@pytest.fixture
def small_task(tmp_path):
    (tmp_path / "small.yaml").write_text(SMALL_TASK)
    return str(tmp_path / "small.yaml")


def scalars(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


@pytest.mark.parametrize("method", conf_files.shipped("offline"))
def test_fit_then_test_scores_the_saved_policy(method, small_task, tmp_path):
    sizes = [
        "--trainer.max_steps",
        "20",
        "--model.snapshots",
        "2",
        "--trainer.default_root_dir",
        str(tmp_path),
    ]
    sizes += ["--model.rollout_length", "2"] * (method != "bc")
    assert main(["fit", "-c", small_task, "-c", f"offline/{method}", *sizes]) == 0
    assert main(["test", "--ckpt_path", str(tmp_path / "last.ckpt")]) == 0

    logged, returns = scalars(tmp_path / "tensorboard"), Returns(load_task(small_task))
    mean = returns.final(read_policy_file(tmp_path / "policy.safetensors"), seed=0).mean()
    assert len(logged["train/return"]) == 3
    for whole, discounted in zip(logged["train/return"], logged["train/discounted_return"], strict=True):
        assert whole < discounted < 0.9**9 * whole  # ten rewards, all negative
    figures = {tag.partition("/")[2] for tag in logged} & {"start_value", "reward", "penalty", "distance"}
    assert len(figures) == 4 * (method != "bc")
    assert logged["test/return"] == pytest.approx([mean])
    assert logged["test/normalised_score"] == pytest.approx([returns.scale.score(mean)], rel=1e-5)


def test_a_discrete_task_is_refused(capsys, tmp_path):
    assert (
        main(["fit", "-c", "task/tabular", "-c", "offline/bc", "--trainer.default_root_dir", str(tmp_path)])
        == 2
    )
    assert "continuous actions" in capsys.readouterr().err


def test_cells_share_stages_and_publish_their_rows(small_task, tmp_path):
    arguments = [f"tasks=[{small_task}]", "estimators=[repb_sde,rp,base]", "seeds=[0]"]
    arguments += [f"settings.{name}={TINY}" for name in ("repb_sde", "rp", "base")]
    suite = load_suite("offline-rl", arguments)
    cells = plan(suite, "offline-rl", arguments, tmp_path)
    rows = [row for cell in cells for row in experiment.run_cell(cell)]
    fitted = sorted(path.name.partition("-")[0] for path in (tmp_path / "stages").glob("*.ckpt"))
    assert fitted == ["BalancedEnsemble", "EliteEnsemble", "OfflineRepBSDE", "PenalisedSAC", "PenalisedSAC"]
    assert [[step for step, _ in row["curve"]] for row in rows] == [[0, 2, 4]] * 3
    assert [row["alpha_policy"] for row in rows] == [1.0, None, None]

    rows += experiment.failed_rows(replace(cells[1], seed=1), "It broke.")
    experiment.publish(json.loads(json.dumps(rows)), suite, tmp_path)
    table = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [row["status"] for row in table] == ["ok", "ok", "ok", "failed"]
    policy = read_policy_file(cells[0].folder / "policy.safetensors")
    assert float(table[0]["mean_return"]) == Returns(cells[0].task).final(policy, 0).mean()


@pytest.mark.parametrize("profile", ["cpu", "paper"])
@pytest.mark.parametrize("name", ["offline-rl", "offline-rl-sweep"])
def test_in_each_suite_repb_sde_starts_from_rp(name, profile):
    suite = load_suite(name, [f"profile={profile}"])
    for task in suite.tasks:
        methods = {
            each: make(
                suite.variants.get(each, each), suite.settings_for(each, task), experiment.METHOD, "offline"
            )
            for each in suite.estimators
        }
        balanced = [each for each in methods.values() if hasattr(each, "alpha_model")]
        assert {identity(each.model.stages["first"]) for each in balanced} == {identity(methods["rp"])}
        assert len(set(map(identity, methods.values()))) == len(methods)


def test_the_methods_share_one_recipe():
    recipes = [
        make(name, {}, experiment.METHOD, "offline").settings for name in ("base", "rp", "mopo", "repb_sde")
    ]
    differing = {name for each in recipes for name in recipes[0] if each[name] != recipes[0][name]}
    assert differing == {"penalty", "max_penalty"}
    assert len({each["max_penalty"] for each in recipes if each["penalty"]}) == 1


@pytest.mark.parametrize("name", ["offline-rl", "offline-rl-sweep"])
def test_the_papers_profile_has_none_of_our_departures(name):
    suite = load_suite(name, ["profile=paper"])
    published = {"floor": False, "cloning": 0, "early_share": 0, "soft_target": True, "optimiser": "adam"}
    published |= {"entropy_per_action": -1, "real_share": 0.05, "members": 7, "elites": 5, "rounds_kept": 5}
    published |= {"rollout_noise": 1, "max_disagreement": None, "shared_pass": False, "target_rate": 0.005}
    for each in set(suite.estimators) - {"bc"}:
        source, settings = suite.variants.get(each, each), suite.settings_for(each, "walker2d")
        assert published.items() <= make(source, settings, experiment.METHOD, "offline").settings.items()


@pytest.mark.parametrize(
    ("task", "random", "expert"), [("halfcheetah", -280, 12135), ("hopper", -20, 3234), ("walker2d", 2, 4592)]
)
def test_d4rls_scale(task, random, expert):
    scale = score_scale(load_task(task))
    assert [scale.score(value) for value in (random, (random + expert) / 2, expert)] == [0, 50, 100]


def test_elsewhere_the_best_policy_scores_100(small_task):
    returns = Returns(load_task(small_task))
    returns.episodes = 50
    means = [returns.final(policy, 0).mean() for policy in target_policies(returns.task).values()]
    assert returns.scale.score(max(means)) == pytest.approx(100)
    assert returns.scale.random < returns.scale.expert


def test_a_scale_that_would_be_upside_down_is_refused(small_task, monkeypatch):
    returns = iter([[1.0]] * 6 + [[2.0]])  # the six targets, then the random policy
    monkeypatch.setattr("ope_bench.offline.scale.episode_returns", lambda *_: np.array(next(returns)))
    with pytest.raises(InputError, match="beats a random one"):
        score_scale(replace(load_task(small_task), truth_episodes=2))


def test_without_noise_a_policy_takes_its_squashed_mean():
    policy = NetworkPolicy([(torch.zeros(2, 1), torch.tensor([0.5, 1.0]))], "tanh_gaussian")
    actions = experiment.without_noise(policy)(torch.zeros(9, 1)).sample()
    assert actions[:, 0].tolist() == pytest.approx([0.462117] * 9, abs=1e-6)
