"""`ope-bench learn`, on a log whose best action is known."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from datamodules.log import Log
from datamodules.policies.file import read_policy_file
from datamodules.writer import save_log
from ope_bench.cli.main import main
from ope_bench.offline.learn import choose, split

SMALL = "{steps: 150, snapshots: 2, widths: [16], batch_size: 64, learning_rate: 0.03"
SETTINGS = [
    f"settings.bc={SMALL}}}",
    f"settings.rp={SMALL}, gamma: 0.5, cloning: 0, model_steps: 100, model_width: 16, rollouts: 100}}",
    "settings.auto.effort=0.1",
]


def log_of(episodes, terminated=False):
    """Return episodes of five uniform actions, which earn 1 − (a − 0.5)²: 5/12 on average."""
    rng = np.random.default_rng(0)
    states, actions = (rng.uniform(-1, 1, (episodes, count, 1)).astype(np.float32) for count in (6, 5))
    steps = states[:, :-1].reshape(-1, 1), actions.reshape(-1, 1), 1 - (actions.ravel() - 0.5) ** 2
    following = states[:, 1:].reshape(-1, 1)
    return Log.from_steps(*steps, [5] * episodes, [terminated] * episodes, next_observations=following)


def test_it_writes_the_policy_that_beats_the_logger(tmp_path, capsys):
    save_log(log_of(900), tmp_path / "log.hdf5")
    arguments = ["--method", "bc", "--method", "rp", "--gamma", "0.5", "--out", str(tmp_path), "--json"]
    assert main(["learn", str(tmp_path / "log.hdf5"), *arguments, *SETTINGS]) == 0
    printed = json.loads(capsys.readouterr().out)
    values = {row["policy"]: row["value"] for row in printed["estimates"]}
    assert list(values) == ["bc-75", "bc-150", "rp-75", "rp-150"]
    assert values["bc-150"] == pytest.approx(2 * 5 / 12, abs=0.25)
    assert printed["chosen"].startswith("rp") and printed["beats_logger"]
    assert printed["estimates"] == json.loads((tmp_path / "report.json").read_text())["estimates"]

    policy = read_policy_file(tmp_path / "policy.safetensors")
    snapshot = read_policy_file(tmp_path / "snapshots" / f"{printed['chosen']}.safetensors")
    assert policy.fingerprint == snapshot.fingerprint
    torch.manual_seed(0)
    assert policy(torch.zeros(1000, 1)).sample().mean() == pytest.approx(0.5, abs=0.2)


def test_a_horizon_gives_undiscounted_values(tmp_path, capsys):
    save_log(log_of(300), tmp_path / "log.hdf5")
    arguments = ["--method", "bc", "--gamma", "1", "--horizon", "3", "--out", str(tmp_path), "--json"]
    assert main(["learn", str(tmp_path / "log.hdf5"), *arguments, SETTINGS[0], SETTINGS[2]]) == 0
    assert json.loads(capsys.readouterr().out)["estimates"][-1]["value"] == pytest.approx(3 * 5 / 12, abs=0.3)


def test_no_episode_serves_both_the_training_and_the_choice():
    log = log_of(30)
    training, held_out = (set(each.rewards.tolist()) for each in split(log, seed=0))
    assert (len(training), len(held_out)) == (100, 50)
    assert training | held_out == set(log.rewards.tolist())


@pytest.mark.parametrize(
    ("values", "sure", "expected"),
    [
        ({"a": 1, "b": 2, "c": 3}, ["c", "a"], ("c", True)),
        ({"a": 1, "b": 2, "c": 3}, ["a"], ("c", False)),
        ({"a": 1, "b": 2, "c": None}, [], ("b", False)),
        ({"a": None}, [], (None, False)),
    ],
)
def test_the_highest_estimate_is_chosen_and_is_called_sure_only_if_it_is(values, sure, expected):
    rows = [SimpleNamespace(policy=name, value=value) for name, value in values.items()]
    verdict = SimpleNamespace(better_than_logger=sure)
    assert choose(SimpleNamespace(estimates=rows, verdict=verdict)) == expected


@pytest.mark.parametrize(
    ("log", "arguments", "named"),
    [
        (log_of(5), [], "5 episodes"),
        (log_of(6, terminated=True), [], "--termination"),
        (log_of(6), ["--method", "rq"], "rq"),
        (log_of(6), ["settings.mopo.steps=1"], "mopo"),
        (log_of(6), ["settings.auto.efort=1"], "efort"),
        (log_of(6), ["steps=1"], "steps"),
        (log_of(6), ["--gamma", "1"], "horizon"),
    ],
)
def test_wrong_input_is_refused_before_any_training(log, arguments, named, tmp_path, capsys):
    save_log(log, tmp_path / "log.hdf5")
    assert main(["learn", str(tmp_path / "log.hdf5"), "--out", str(tmp_path / "out"), *arguments]) == 2
    assert named in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
