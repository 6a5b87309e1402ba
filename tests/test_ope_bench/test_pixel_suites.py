from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from datamodules.errors import InputError
from lightning_modules import Behaviour, Estimator
from lightning_modules.estimator import Estimate
from ope_bench.fitting.methods import make
from ope_bench.results.merging import merge_results
from ope_bench.runner import values
from ope_bench.runner.hashes import problem_hashes
from ope_bench.runner.planning import plan
from ope_bench.runner.suite import load_suite
from ope_bench.tasks.datamodule import TaskDataModule
from ope_bench.tasks.scoring import Scoring
from ope_bench.tasks.task import load_task
from ope_bench.tasks.truth import later_values, true_values

pytestmark = pytest.mark.usefixtures("pixels")


def planned(out, *arguments, source="pixels-quick"):
    return plan(load_suite(source, arguments), source, arguments, out)


@pytest.fixture
def cheetah(monkeypatch):
    """Its policies read a second stream."""
    monkeypatch.setattr("ope_bench.tasks.truth.LATER_TIMES", (3,))
    task = load_task("cheetah_run@16px@24steps")
    for dataset in task.datasets.values():
        dataset.time_limit = 12
    return replace(task, gamma=0.5, horizon=10, truth_episodes=2, start_episodes=2)


def test_the_main_comparison_comes_first_and_the_mixed_logs_last(tmp_path):
    cells = planned(tmp_path, "estimators=[bcrl_without_logdet,bcrl,dreamer]")
    assert [(cell.estimator, cell.dataset) for cell in cells] == [
        ("bcrl", "noisy"),
        ("bcrl", "logger"),
        ("dreamer", "logger"),
        ("bcrl_without_logdet", "logger"),
        ("bcrl", "mixed-best"),
    ]
    assert cells[3].model["init_args"]["logdet_weight"] == 0 < cells[0].model["init_args"]["logdet_weight"]


@pytest.mark.parametrize(("profile", "encoder", "size"), [("cpu", "strided", 64), ("paper", "drqv2", 100)])
def test_a_profile_gives_every_estimator_the_same_encoder(profile, encoder, size):
    suite = load_suite("pixels", [f"profile={profile}"])
    methods = [
        make(suite.variants.get(name, name), suite.settings_for(name, "humanoid_stand"), Estimator)
        for name in suite.estimators
        if name not in suite.states
    ]
    parts = [dict(method.stages).get("q", method) for method in methods]
    images = [(part.images.encoder, part.images.size) for part in parts if hasattr(part, "images")]
    assert images == [(encoder, size)] * 11  # all but the models and behaviour


def test_how_the_policies_were_trained_is_no_part_of_a_cells_key():
    task = load_task("cheetah_run")
    tasks = (task, replace(task, training=replace(task.training, steps=1)), replace(task, gamma=0.9))
    first, same, other = (problem_hashes(each, "logger", 0, ["best"], True, []) for each in tasks)
    assert first == same != other


def test_the_noisy_log_is_no_part_of_the_other_logs_keys():
    task = load_task("cheetah_run@20steps@noisy=40steps")
    assert [task.datasets[name].steps for name in ("logger", "noisy", "mixed-best")] == [20, 40, 40]
    before = replace(task, datasets={name: log for name, log in task.datasets.items() if name != "noisy"})
    assert problem_hashes(task, "logger", 0, [], True, []) == problem_hashes(
        before, "logger", 0, [], True, []
    )


def test_an_estimator_without_pixels_gets_the_state_behind_them(cheetah):
    seen, behind = (
        TaskDataModule(cheetah, "noisy", 0, state=state) for state in ("observation", "simulator")
    )
    assert np.array_equal(behind.log.observations, seen.log.policy_observations)
    assert not behind.spec.has_policy_stream and len(behind.candidates) == 7
    with pytest.raises(InputError):
        TaskDataModule(load_task("lqg"), state="simulator")


def test_a_task_that_lacks_the_chosen_datasets_is_left_out(tmp_path):
    cells = planned(tmp_path, "estimators=[auto]", "datasets=[logger]")
    assert [cell.task.name for cell in cells] == ["cartpole_swingup"]


def test_a_log_for_other_targets_is_skipped(tmp_path):
    assert {cell.dataset for cell in planned(tmp_path, "estimators=[fqe]", "policies=[poor]")} == {"logger"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("datasets=[mixed-best] policies=[poor]", "are for other targets"),
        ("datasets=[mixed-best] estimators=[behaviour]", "'only' keeps"),
        ("only.fqe=['*/loger']", "log under 'only'"),
        ("tasks=[lqg]", "later_mse=false"),
    ],
)
def test_a_suite_that_cannot_run_is_refused(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        planned(tmp_path, "estimators=[fqe]", *arguments.split())


def test_a_task_keeps_its_profiles_sizes_when_it_is_picked_out(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "{tasks: [a@32px, b@32px], estimators: [fqe], profiles: {paper: {tasks: [a]}}}"
    )

    def tasks(*arguments):
        return load_suite(str(tmp_path / "s.yaml"), arguments).tasks

    assert tasks("tasks=[a,b@64px,c]") == ["a@32px", "b@64px", "c"]
    assert tasks("tasks=[a]", "profile=paper") == ["a"]


def test_each_policy_is_scored_on_its_own_later_states(cheetah):
    class Reader(Behaviour):
        def values_from(self, starts, policy_starts=None):
            return policy_starts[:, 0] + torch.arange(4)[:, None]

    estimator = Reader()
    estimator.attach(TaskDataModule(cheetah))
    *names, last = estimator.spec.policies
    estimates = [*(Estimate(name, 0.0) for name in names), Estimate(last, None, "diverged")]
    truths = later_values(cheetah)
    expected = {
        name: np.mean((truths[name].policy_observations[:, 0] + row - truths[name].values) ** 2)
        for row, name in enumerate(names)
    }
    assert Scoring(cheetah).later_mse(estimator, estimates) == pytest.approx(expected | {last: np.inf})
    assert Scoring(cheetah).later_mse(Behaviour(), estimates) == {}


def test_later_states_come_with_the_history_that_the_estimator_was_fitted_on(cheetah):
    problem, seen = TaskDataModule(cheetah, policies=["best"], state="history"), []

    class Reader(Behaviour):
        def values_from(self, starts, policy_starts=None):
            seen.append(starts)
            return torch.zeros(1, len(starts))

    estimator, truths = Reader(), later_values(cheetah)["best"]
    estimator.attach(problem)
    errors = Scoring(cheetah).later_mse(estimator, [Estimate("best", 0.0)])
    assert errors == pytest.approx({"best": np.mean(truths.values**2)})
    steps = later_values(cheetah, depth=3)["best"].last_steps
    assert np.array_equal(seen[0][:, 3:-3], truths.observations)
    assert np.array_equal(seen[0][:, :9], steps.images[:, -1])


def test_cells_leave_traces_spreads_and_figures_in_tensorboard(cheetah, tmp_path):
    (tmp_path / "task.yaml").write_text(yaml.safe_dump({"data": {"task": asdict(cheetah)}}))
    arguments = [f"tasks=[{tmp_path / 'task.yaml'}]", "estimators=[bcrl]", "settings.bcrl.steps=2"]
    _, main, mixed = planned(tmp_path, *arguments, "settings.bcrl.cutoff=0.1", "settings.bcrl.iterations=20")
    values.publish([*values.run_cell(main), *values.run_cell(mixed)], None, tmp_path)

    rows, _ = merge_results([tmp_path])
    spread = np.ptp([truth.value for truth in true_values(cheetah).values()])
    assert [row.task_spread for row in rows] == [None] * 4 + [spread]
    assert [row.trace["values"][-1] for row in rows] == pytest.approx(
        [row.estimate for row in rows], rel=1e-5
    )
    assert all(0 < row.later_mse < np.inf for row in rows)
    assert [(row["policy"], row["task_spread"]) for row in values.failed_rows(mixed, "")] == [
        ("best", spread)
    ]

    images = EventAccumulator(str(tmp_path / "tensorboard" / "leaderboard")).Reload().Tags()["images"]
    names = ["error", "spearman", "lspe", "mixed", "later", "singular-values"]
    assert images == [f"experiments/{name}" for name in names]
