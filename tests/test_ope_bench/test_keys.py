"""What changes the hashes that results and fits are kept under, and what does not."""

import json
from dataclasses import asdict, field, make_dataclass, replace
from pathlib import Path

import pytest

from datamodules.problem import Problem
from lightning_modules import FQE, WDR, Auto, Estimator, Model
from lightning_modules.auto.adapted_ensemble import AdaptedEnsemble
from lightning_modules.stage import Stage
from lightning_modules.world_models.endings import Endings
from ope_bench.fitting.first_release import counted_fields
from ope_bench.fitting.keys import identity
from ope_bench.fitting.methods import make
from ope_bench.runner.hashes import problem_hashes
from ope_bench.tasks.task import Dataset, Task, load_task
from tests.known_problems import GAMMA, always, chain, drift, pushing

RELEASED = json.loads((Path(__file__).parent / "samples" / "hashes_v1.json").read_text())
MINE = """from lightning_modules import FQE


class Mine(FQE):
    def __init__(self, level: float = 1.0, **settings):
        super().__init__(widths=[4], **settings)
"""


@pytest.mark.parametrize(("name", "settings", "released"), RELEASED)
def test_an_estimator_has_the_first_releases_hash(name, settings, released, monkeypatch):
    as_released = {"auto": {}, "repb_sde": {"alpha": 0.01}, "fqe": {"target_steps": 1}}  # have new results
    assert (identity(make(name, settings, Estimator)) == released) != (name in as_released)
    for kind in (Auto, AdaptedEnsemble):
        monkeypatch.setattr(kind, "version", 1)
    estimator = make(name, as_released.get(name, {}) | settings, Estimator)
    if name == "auto":
        estimator.stages["wdr"] = WDR.from_settings({})
    assert identity(estimator) == released


def test_so_has_a_users_own(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    assert identity(make(f"{tmp_path}/mine.py:Mine", {"steps": 3}, Estimator)) == "4957c847079f9b1b"


def test_a_new_setting_counts_only_where_it_differs_from_its_default(monkeypatch):
    def with_a_new_setting(self, steps=None, batch_size=512, learning_rate=1e-2, sizes=(4, 4)):
        Stage.__init__(self, steps, batch_size, learning_rate)
        self.save_hyperparameters({"steps": steps, "batch_size": batch_size, "learning_rate": learning_rate})
        self.hparams["sizes"] = sizes

    before = identity(Endings()), identity(Model())
    monkeypatch.setattr(Endings, "__init__", with_a_new_setting)
    assert (identity(Endings(sizes=[4, 4])), identity(Model())) == before
    assert identity(Endings(sizes=[4, 5])) != before[0]


def test_a_new_stage_counts_for_checkpoints_and_for_results_once_its_version_rises(monkeypatch):
    before, after = WDR(), WDR()
    after.stages["new"] = Endings()
    assert identity(after) == identity(before)
    assert identity(after, every_stage=True) != identity(before, every_stage=True)
    monkeypatch.setattr(Endings, "version", 2)
    assert identity(after) != identity(before)


@pytest.mark.parametrize(("log", "trains"), [(chain(), True), (drift(20), False)])
def test_a_raised_fit_version_changes_only_the_hash_of_fits_that_train_the_stage(log, trains, monkeypatch):
    model = Model(exact_tables=False)
    model.attach(Problem(log, {"a": always(0) if trains else pushing(0.0)}, GAMMA))
    of_rows, of_fits = identity(model), identity(model, every_stage=True)
    monkeypatch.setattr(Endings, "fit_version", Endings.fit_version + 1)
    assert identity(model) == of_rows
    assert (identity(model, every_stage=True) != of_fits) == trains


def test_a_raised_version_changes_the_hash_of_all_that_rely_on_it(monkeypatch):
    names = ("fqe", "fqe_classic", "wdr", "auto", "model")
    before = {name: identity(make(name, {}, Estimator)) for name in names}
    monkeypatch.setattr(FQE, "version", 2)
    assert [name for name in names if identity(make(name, {}, Estimator)) == before[name]] == ["model"]


def test_a_renamed_class_keeps_its_hash_and_its_seeds():
    def named(name, **attributes):
        stage = type(name, (FQE,), {"__module__": FQE.__module__, **attributes})()
        return identity(stage), stage.purpose

    assert named("FittedQ", stable_name="FQE") == (identity(FQE()), "FQE") != named("FittedQ")


def test_the_settings_of_a_stage_that_saves_none_count():
    class Level(Stage):
        def __init__(self, level=1.0):
            super().__init__()

    assert identity(Level()) == identity(Level(1.0)) != identity(Level(2.0))


def test_a_new_field_of_a_task_counts_only_where_it_differs_from_its_default():
    def later(kind, record):
        extended = make_dataclass(
            kind.__name__, [("extras", list, field(default_factory=list))], bases=(kind,)
        )
        return extended(**vars(record))

    def key(task):
        return problem_hashes(task, "default", 0, [], True, [])["problem_key"]

    task, dataset = load_task("tabular"), Dataset(["logger"], steps=10)
    assert key(later(Task, task)) == key(task) != key(replace(later(Task, task), extras=[1]))
    released = {name: value for name, value in asdict(dataset).items() if name != "target_epsilons"}
    assert counted_fields({"log": later(Dataset, dataset)}) == {"log": released}


def test_a_log_that_was_added_since_the_release_is_no_part_of_the_others_keys():
    task = replace(load_task("tabular"), name="hopper")
    grown = replace(task, datasets=task.datasets | {"replay": Dataset(["logger"], steps=10)})
    before, after = (problem_hashes(each, "default", 0, [], True, []) for each in (task, grown))
    assert before == after
