import io
import json
import sys

import h5py
import numpy as np
import pytest

import ope_bench
from datamodules.findings import Finding
from datamodules.writer import save_log
from lightning_modules import Estimator
from ope_bench.cli.main import main
from ope_bench.fitting.keys import identity
from ope_bench.fitting.methods import make
from ope_bench.fitting.pipeline import Pipeline
from tests.known_problems import always, drift, leaning, pushing, toy

PROGRAM = """
import torch
from torch.distributions import Categorical
from lightning_modules import Estimator

print("imported")

def leaning(observations):
    print("called")
    return Categorical(torch.tensor([0.2, 0.8]).expand(len(observations), 2))

def first(observations):
    return torch.zeros(len(observations), dtype=torch.long)

def wide(observations):
    return torch.zeros(len(observations), 5)

def never(observations):
    return torch.zeros(len(observations), dtype=torch.bool)

class Constant(Estimator):
    def __init__(self, level: float = 1.0):
        super().__init__()
        self.level = level

    def values(self):
        return torch.full((len(self.spec.policies),), self.level), [[] for _ in self.spec.policies]

class Scalar(Constant):
    def values(self):
        return torch.tensor(1.0), [[]]

class Broken(Constant):
    def values(self):
        raise RuntimeError("out of order")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_log(toy(), tmp_path / "log.hdf5")
    (tmp_path / "mine.py").write_text(PROGRAM)
    return tmp_path


def command(text):
    return main(["evaluate", *text.split()])


def test_json_is_all_of_stdout(folder, capsys):
    status = command(
        "log.hdf5 --policy a=mine.py:leaning --policy mine.py:first --gamma 0.9 --json --out answer "
        "--estimator fqe"
    )
    document = json.loads(capsys.readouterr().out)
    assert status == 0
    assert document == json.loads((folder / "answer" / "report.json").read_text())
    assert (document["gamma"], document["recommended"]) == (0.9, None)
    assert [row["policy"] for row in document["estimates"]] == ["a", "first"]
    assert document["estimates"][0] == {
        "policy": "a",
        "estimator": "fqe",
        "value": pytest.approx(7.2),
        "low": None,
        "high": None,
        "status": "ok",
        "trust": None,
        "warnings": [Finding("few_episodes", episodes=8)],
        "findings": [{"code": "few_episodes", "severity": "warning", "numbers": {"episodes": 8}}],
        "lower_bound": None,
        "parts": [],
    }
    assert document["verdict"] is None


def test_the_table_states_gamma_and_each_warning_once(folder, capsys):
    command(
        "log.hdf5 --policy mine.py:leaning --estimator pdis --estimator wpdis --termination mine.py:never"
    )
    printed = capsys.readouterr().out
    assert "gamma 0.99" in printed
    assert "1.5761 [1]" in printed  # 0.8·(0.99 + 0.99²)
    assert [line[:3] for line in printed.splitlines() if line.startswith("[")] == ["[1]", "[2]", "[3]"]


def test_a_users_estimator_and_one_that_fails(folder, capsys):
    status = command(
        "log.hdf5 --policy mine.py:first --estimator mine.py:Broken --estimator mine.py:Constant --json"
    )
    broken, constant = json.loads(capsys.readouterr().out)["estimates"]
    assert status == 1
    assert (broken["status"], broken["value"]) == ("failed", None)
    assert broken["findings"] == [
        {"code": "failed", "severity": "severe", "numbers": {"reason": "RuntimeError: out of order"}}
    ]
    assert constant["value"] == 1


@pytest.mark.parametrize("name", ["mine.py:Constant", "./constant.yaml"])
def test_an_estimator_with_dots_in_its_name_takes_settings(folder, capsys, name):
    (folder / "constant.yaml").write_text("model: {class_path: 'mine.py:Constant'}")
    assert (
        command(f"log.hdf5 --policy mine.py:first --estimator {name} settings.{name}.level=2.5 --json") == 0
    )
    assert json.loads(capsys.readouterr().out)["estimates"][0]["value"] == 2.5


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [("evaluate log.hdf5 --policy π=mine.py:first --estimator pdis", rb"\u03c0"), ("list", rb"\u03b5")],
)
def test_an_output_that_cannot_show_a_letter_still_gets_the_answer(folder, monkeypatch, arguments, shown):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(arguments.split()) == 0
    assert shown in sys.stdout.buffer.getvalue()


def test_values_of_the_wrong_shape_name_the_right_one(folder, capsys):
    assert command("log.hdf5 --policy mine.py:first --estimator mine.py:Scalar") == 1
    assert "Scalar.values must return a tensor of shape (1,)" in capsys.readouterr().out


def write_arrays(path, **changes):
    arrays = {
        "observations": np.zeros((4, 1)),
        "actions": [0, 1, 0, 1],
        "rewards": np.ones(4),
        "terminals": [0, 1, 0, 1],
    }
    with h5py.File(path, "w") as file:
        for name, array in (arrays | changes).items():
            file[name] = array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.hdf5", "missing.hdf5"),
        ("cut.hdf5", "cut.hdf5"),
        ("nan.hdf5", "row 2"),
        ("uneven.hdf5", "rewards"),
        ("log.hdf5 --policy mine.py:wide", "'wide'"),
        ("log.hdf5 --policy mine.py:leanin", "Did you mean 'leaning'"),
        ("log.hdf5 --estimator fqe --estimator modle", "Did you mean 'model'"),
        ("log.hdf5 --estimator mine.py:first", "no subclass"),
        ("log.hdf5 --gamma 1", "gamma is 1"),
        ("log.hdf5 --gamma -0.1", "gamma is -0.1"),
        ("log.hdf5 --gamma nan", "gamma is nan"),
        ("log.hdf5 --horizon 0", "horizon is 0"),
        ("log.hdf5 --seed -1", "seed is -1"),
        ("log.hdf5 --termination mine.py:wide", "ending rule"),
        ("log.hdf5 --out log.hdf5", "log.hdf5"),
        ("log.hdf5 --gama 0.9", "--gama"),
        ("log.hdf5 setings.fqe.steps=5", "Did you mean 'settings'"),
        ("log.hdf5 settings.auto.efort=5", "Did you mean 'effort'"),
        ("log.hdf5 settings.model.steps=5", "'model'"),
        ("log.hdf5 interval=true", "Did you mean 'intervals'"),
        ("log.hdf5 cache=never", "cache=false"),
        ("log.hdf5 intervals=90", "intervals=true"),
        ("log.hdf5 --estimator fqe settings.fqe=5", "settings.fqe.steps"),
    ],
)
def test_wrong_input_exits_2_before_any_training(folder, capsys, monkeypatch, arguments, message):
    (folder / "cut.hdf5").write_bytes((folder / "log.hdf5").read_bytes()[:2000])
    write_arrays("nan.hdf5", rewards=[1, 1, np.nan, 1])
    write_arrays("uneven.hdf5", rewards=np.ones(3))
    monkeypatch.setattr(Pipeline, "estimates", lambda *_: pytest.fail("it began to train"))
    assert command(f"{arguments} --policy mine.py:first") == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert message in printed.err


def test_python_form():
    report = ope_bench.evaluate(
        toy(), {"a": leaning(0.8), "b": always(1)}, estimators=["fqe", "dr"], gamma=0.9
    )
    frame = report.to_frame()
    assert frame.estimator.tolist() == ["fqe", "fqe", "dr", "dr"]
    assert frame.value.tolist() == pytest.approx([7.2, 9, 7.2, 9])


def test_estimators_share_one_q_and_a_changed_policy_gets_another(tmp_path):
    q = {"steps": 5, "target_steps": 8}
    settings = {"fqe": q, "dr": {"q": q}, "wdr": {"q": q}}
    for count, mean in ((1, 0.1), (1, 0.1), (2, 0.2)):
        ope_bench.evaluate(drift(20), {"a": pushing(mean)}, list(settings), settings=settings, out=tmp_path)
        assert len(list(tmp_path.glob("stages/*.ckpt"))) == count


def test_the_seed_alone_decides_the_numbers():
    def estimate(seed):
        return ope_bench.evaluate(
            drift(20), {"a": pushing(0.1)}, ["fqe"], seed=seed, settings={"fqe": {"steps": 5}}
        ).estimates

    assert estimate(0) == estimate(0) != estimate(1)


@pytest.mark.parametrize(
    ("names", "stage"),
    [
        (["model", "repb_sde", "repbm"], "endings"),
        (["model", "repb_sde"], "dynamics"),
        (["is", "wdr"], "logger"),
    ],
)
def test_a_stage_is_the_same_whoever_relies_on_it(names, stage):
    assert len({identity(make(name, {}, Estimator).stages[stage]) for name in names}) == 1
