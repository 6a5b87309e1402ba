"""What a release stored still opens, and gives the answers that the release gave. See make_samples.py."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from lightning.pytorch import Trainer

from lightning_modules import RepBSDE
from ope_bench.tasks.logs import log_recipe
from ope_bench.tasks.task import load_task
from tests.release import make_samples as samples

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("samples/*/answers.json"))
LEADERBOARDS = Path(__file__).parents[2] / "leaderboards"
ACROSS_CPUS = {"rel": 1e-3, "abs": 1e-4}
AS_RELEASED = "task_settings.small_lqg.fqe.target_steps=1"  # as docs/estimators.md advises


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def answers(release):
    return json.loads((release / "answers.json").read_text())


@pytest.fixture
def in_a_copy(release, tmp_path, monkeypatch, on_cpu):
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def results(folder):
    with Path(folder, "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def columns(rows, *names):
    return sorted(tuple(row[name] for name in names) for row in rows)


@pytest.mark.parametrize("name", samples.ESTIMATORS)
def test_an_estimators_checkpoint_gives_the_same_values(release, answers, name):
    released = [value and pytest.approx(value, **ACROSS_CPUS) for value in answers["values"][name]]
    assert samples.loaded_values(release, name) == released  # None where it does not apply


def test_a_checkpoint_with_a_fixed_alpha_loads_into_an_estimator_that_would_choose_it(release, answers):
    estimator, path = RepBSDE(alpha=None, **samples.MODEL), release / "checkpoints" / "repb_sde.ckpt"
    (rows,) = samples.trainer().predict(estimator, samples.problem_of(release, "continuous"), ckpt_path=path)
    assert [row.value for row in rows] == pytest.approx(answers["values"]["repb_sde"], **ACROSS_CPUS)


@pytest.mark.parametrize("name", samples.LEARNERS)
def test_an_offline_rl_checkpoint_gives_the_same_actions(release, answers, name):
    assert samples.loaded_actions(release, name) == pytest.approx(answers["actions"][name], **ACROSS_CPUS)


@pytest.mark.parametrize("name", samples.FITS)
def test_the_checkpoint_of_a_fit_gets_the_same_score_with_no_other_flag(in_a_copy, answers, name):
    assert samples.mse_of_fit(name) == pytest.approx(answers["mse"][name], rel=5e-3)


def test_evaluate_goes_on_from_its_folder_with_no_training(in_a_copy, answers, monkeypatch):
    trained = []
    monkeypatch.setattr(Trainer, "fit", lambda _, stage, *args, **kwargs: trained.append(type(stage)))
    values = samples.evaluated_values()
    assert trained == []
    assert values == pytest.approx(answers["evaluated"], **ACROSS_CPUS)


def test_a_finished_run_runs_no_cell_again(in_a_copy, release):
    samples.printed("run", "suite.yaml", AS_RELEASED, "--out", "run")
    stored = sorted(path.relative_to(release) for path in release.glob("run/jobs/**/result.json"))
    assert [path.read_bytes() for path in stored] == [(release / path).read_bytes() for path in stored]
    kept = ("estimator", "policy", "estimate", "seconds", "warnings", "settings", "recipe")
    assert columns(results("run"), *kept) == columns(results(release / "run"), *kept)


def test_a_run_merges_with_a_new_one_and_with_the_published_rows(in_a_copy):
    samples.printed(
        "run", "suite.yaml", AS_RELEASED, "tasks=[task.yaml,tabular]", "seeds=[3]", "--out", "new"
    )
    folders = ("run", "new", LEADERBOARDS / "exact")
    samples.printed("leaderboard", *folders, "--out", "merged")
    kept = ("task", "estimator", "policy", "seed", "estimate")
    every_row = [row for folder in folders for row in results(folder)]
    assert columns(results("merged"), *kept) == columns(every_row, *kept)


@pytest.mark.parametrize("suite", ["exact", "classic"])
def test_the_published_logs_keep_their_recipes(suite):
    published = set(columns(results(LEADERBOARDS / suite), "task", "dataset", "seed", "recipe"))
    for task, dataset, seed, recipe in published:
        if task != "sepsis":  # its recipe holds another package's version
            assert log_recipe(load_task(task), dataset, int(seed)) == recipe, task
