"""Sweeps over an estimator's settings, and curves over a log's size, its horizon and its logger."""

import json
import shlex

import pytest

from ope_bench.cli.main import main
from ope_bench.results.table import read_results
from ope_bench.runner.planning import plan
from ope_bench.runner.suite import load_suite
from tests.test_ope_bench.test_manual import in_this_process

SHIFTED = """
from lightning_modules import FQE

class Shifted(FQE):
    def __init__(self, shift: float = 0.0, sign: int = 1):
        super().__init__()
        self.added = sign * shift

    def values(self):
        values, warnings = super().values()
        return values + 2 + self.added, warnings
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ope_bench.runner.run.run_locally", in_this_process)
    (tmp_path / "mine.py").write_text(SHIFTED)
    return lambda *arguments: main(["run", "quick", "--out", "out", "tasks=[tabular]", *arguments])


def test_a_sweep_chooses_on_the_tuning_seeds_and_reports_on_the_others(run, tmp_path, on_cpu):
    sweep = ["variants.mine=mine.py:Shifted", "sweep.mine.shift=[0.5,2.0]", "sweep.mine.sign=[1,-1]"]
    assert run("estimators=[mine,behaviour]", *sweep) == 0
    tuning, reported = (read_results(tmp_path / name / "results.csv") for name in ("out/tuning", "out"))
    assert ({row.seed for row in tuning}, len({row.estimator for row in tuning})) == ({100}, 4)
    assert {(row.estimator, row.seed, row.changed_settings) for row in reported} == {
        ("behaviour", 0, ""),
        ("mine_shift_2.0_sign_-1", 0, json.dumps({"shift": 2.0, "sign": -1})),
    }
    assert main([*shlex.split(reported[-1].command)[1:], "--out", "again"]) == 0
    assert read_results(tmp_path / "again/results.csv")[-1].estimate == reported[-1].estimate


def test_a_point_keeps_its_estimators_other_settings_and_state():
    arguments = ["variants.slow=fqe", "settings.slow.batch_size=8", "task_settings.lqg.slow.steps=5"]
    suite = load_suite("quick", [*arguments, "states.slow=auto", "sweep.slow.steps=[7]"])
    assert suite.settings_for("slow_steps_7", "lqg") == {"batch_size": 8, "steps": 7}
    assert (suite.variants["slow_steps_7"], suite.states["slow_steps_7"]) == ("fqe", "auto")


@pytest.mark.parametrize(
    "arguments",
    [
        "sweep.fqe.steps=[1,2] seeds=[0,100]",
        "sweep.fqee.steps=[1,2]",
        "sweep.fqe.stepz=[1,2]",
        "sweep.fqe.steps=[]",
        "sweep.fqe.steps=[1,1]",
        "sweep.fqe.steps=3",
        "datasets=[defalt@steps100]",
        "datasets=[default@steps0]",
        "datasets=[default@steps1.5]",
        "datasets=[default@horizon0]",
        "datasets=[default@random2]",
    ],
)
def test_a_wrong_sweep_or_curve_is_refused_before_any_cell(arguments, run, tmp_path):
    assert run(*arguments.split()) == 2
    assert not list(tmp_path.rglob("result.json"))


def test_a_variation_changes_its_own_cell_alone(tmp_path):
    arguments = [
        "tasks=[tabular]",
        "estimators=[fqe]",
        "datasets=[default@horizon3,default@random0.5,default]",
    ]
    cells = plan(load_suite("quick", arguments), "quick", arguments, tmp_path)
    facts = [(c.task.horizon, c.task.finite_horizon, c.task.datasets[c.dataset].epsilon) for c in cells]
    assert facts == [(3, True, 0), (1000, False, 0.5), (1000, False, 0)]


def test_curves_show_the_error_against_each_quantity(run, tmp_path):
    varied = "datasets=[default@steps500,default@steps50000,default@horizon1,default@horizon20]"
    assert run("estimators=[fqe]", varied) == 0
    rows = read_results(tmp_path / "out/results.csv")
    errors, truths = {}, {}
    for row in rows:
        errors[row.dataset] = errors.get(row.dataset, 0) + abs(row.estimate - row.truth)
        truths[row.dataset] = max(truths.get(row.dataset, 0), abs(row.truth))
    assert errors["default@steps50000"] < errors["default@steps500"] / 3
    assert errors["default@horizon20"] < 0.1 * truths["default@horizon20"]
    assert truths["default@horizon1"] < truths["default@horizon20"] < truths["default@steps500"]
    figures = {path.stem for path in tmp_path.glob("out/*.png")}
    assert figures == {"leaderboard-steps", "leaderboard-horizon"}
