import math
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from datamodules.errors import InputError
from datamodules.problem import Problem
from lightning_modules import FQE, WDR, Behaviour, Estimator, RepBSDE
from tests.known_problems import GAMMA, always, chain, drift, fit, leaning, pushing, toy


def problem(**policies):
    return Problem(drift(20), policies or {"a": pushing(0.3)}, GAMMA)


def test_a_users_own_trainer_fits_and_predicts():
    estimator, toy_problem = (
        FQE(exact_tables=False, target_rate=0.5),
        Problem(toy(), {"a": leaning(0.8)}, GAMMA),
    )
    trainer = fit(estimator, toy_problem, max_steps=300)
    ((estimate,),) = trainer.predict(estimator, toy_problem)
    assert trainer.global_step == 300
    assert estimate.value == pytest.approx(7.2, rel=0.02)


def test_max_steps_is_shared_among_the_stages():
    estimator = RepBSDE(steps=900, settling_steps=100)
    fit(estimator, problem(), max_steps=20)
    assert [stage.steps_done for stage in estimator.all_stages() if stage.steps_done] == [18, 2]


@pytest.mark.parametrize(
    "estimator", [FQE(steps=20), WDR(q={"steps": 20}), RepBSDE(steps=20, settling_steps=5)]
)
def test_a_checkpoint_needs_no_shapes_and_gives_the_same_estimate(estimator, tmp_path):
    fit(estimator, problem()).save_checkpoint(tmp_path / "a.ckpt")
    loaded = type(estimator).load_from_checkpoint(tmp_path / "a.ckpt", weights_only=True)
    loaded.attach(problem())
    assert loaded.estimate() == estimator.estimate()


class Level(Estimator):
    """It never calls `save_hyperparameters`."""

    def __init__(self, level, shape=abs, **settings):
        super().__init__(**{"batch_size": 8} | settings)
        self.level, self.shape = level, shape

    def values(self):
        return torch.tensor([self.shape(self.level)]), [[]]


class Narrow(FQE):
    def __init__(self, **settings):
        super().__init__(widths=[4], **settings)


class ReadsTheLog(Estimator):
    def build(self):
        self.value = torch.nn.Parameter(self.problem.data.rewards.mean()[None])
        self.noise = torch.rand(1) / 10  # no part of the state_dict

    def default_steps(self):
        return 3

    def loss(self, batch):
        return self.value.sum()

    def values(self):
        return self.value + self.noise, [[]]


def saved(estimator, folder, on=None):
    fit(estimator, on or problem()).save_checkpoint(folder / "a.ckpt")
    return folder / "a.ckpt"


@pytest.mark.parametrize(("settings", "batch_size"), [({}, 8), ({"batch_size": 256}, 256)])
def test_the_settings_of_a_class_that_saves_none_come_back(settings, batch_size, tmp_path):
    loaded = Level.load_from_checkpoint(
        saved(Level(np.float64(0.353), **settings), tmp_path), weights_only=True
    )
    assert (loaded.level, loaded.batch_size) == (0.353, batch_size)


def test_a_setting_that_a_checkpoint_cannot_hold_must_be_given_again(tmp_path):
    path = saved(Level(0.25, math.sqrt), tmp_path)
    with pytest.raises(InputError, match="shape"):
        Level.load_from_checkpoint(path, weights_only=True)
    assert Level.load_from_checkpoint(path, weights_only=True, shape=math.sqrt).values()[0] == 0.5


def test_a_class_that_fixes_a_setting_of_its_base_loads(tmp_path):
    loaded = Narrow.load_from_checkpoint(saved(Narrow(steps=2), tmp_path), weights_only=True)
    assert (loaded.steps, loaded.settings["widths"]) == (2, [4])


def test_a_class_that_builds_from_the_problem_loads_once_it_has_one(tmp_path):
    estimator, seeded = ReadsTheLog(learning_rate=0.1), Problem(drift(20), {"a": pushing(0.3)}, GAMMA, seed=5)
    loaded = ReadsTheLog.load_from_checkpoint(saved(estimator, tmp_path, seeded), weights_only=True)
    with pytest.raises(InputError, match="policies"):
        loaded.attach(problem(b=pushing(0.3)))
    assert estimator.trainer.predict(loaded, seeded) == [estimator.estimate()]


@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true"])
def test_another_precision_is_refused_by_name(precision):
    with pytest.raises(InputError, match=precision):
        fit(FQE(steps=2), problem(), precision=precision)


def test_apples_gpu_is_refused_by_name():
    estimator, strategy = FQE(steps=2), SimpleNamespace(root_device=torch.device("mps"))
    estimator.trainer = SimpleNamespace(datamodule=problem(), precision="32-true", strategy=strategy)
    with pytest.raises(InputError, match="mps"):
        estimator.setup("fit")


@pytest.mark.parametrize(("epochs", "count"), [(3, 1), (1, 0), (-1, 0), (None, 0)])
def test_several_epochs_get_a_warning(epochs, count, recwarn):
    fit(FQE(steps=2), problem(), max_epochs=epochs)
    assert sum(each.filename.endswith("stage.py") for each in recwarn) == count


def test_a_new_process_gives_the_same_estimate(tmp_path):
    estimator = FQE(steps=20)
    fit(estimator, problem()).save_checkpoint(tmp_path / "a.ckpt")
    program = f"""
from tests.known_problems import *
from lightning_modules import FQE
estimator = FQE.load_from_checkpoint({str(tmp_path / "a.ckpt")!r})
estimator.attach(ope_bench.Problem(drift(20), {{"a": pushing(0.3)}}, GAMMA))
print(estimator.estimate()[0].value)"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    assert float(printed) == pytest.approx(estimator.estimate()[0].value, rel=1e-6)


def test_a_fitted_estimator_refuses_other_policies():
    estimator = FQE(steps=2)
    fit(estimator, problem())
    with pytest.raises(InputError, match="fitted with policies"):
        estimator.attach(problem(b=pushing(0.3)))


def test_nothing_to_train():
    estimator = Behaviour()
    fit(estimator, Problem(chain(), {"a": always(0)}, GAMMA))
    assert estimator.estimate()[0].value == pytest.approx(2.71)


@pytest.mark.parametrize(
    ("given", "status", "code"),
    [
        (12.0, "ok", "outside_return_range"),
        (1e4, "diverged", "diverged"),
        (math.nan, "diverged", "not_finite"),
    ],
)
def test_an_impossible_value_is_flagged(given, status, code):
    class Fixed(Estimator):
        def values(self):
            return torch.tensor([given]), [[]]

    estimator = Fixed()
    estimator.attach(Problem(toy(), {"a": leaning(0.8)}, GAMMA))
    (estimate,) = estimator.estimate()
    assert (estimate.status, estimate.value is None) == (status, status != "ok")
    assert estimate.warnings[0].code == code


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"step": 5}, "Did you mean 'steps'"),
        ({"steps": "many"}, "steps .* int or null"),
        ({"steps": 0}, "1 or more"),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises(InputError, match=message):
        FQE.from_settings(settings)
