import math
import subprocess
import sys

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
    assert [stage.steps_done for stage in estimator.all_stages()] == [0, 18, 2]


@pytest.mark.parametrize(
    "estimator", [FQE(steps=20), WDR(q={"steps": 20}), RepBSDE(steps=20, settling_steps=5)]
)
def test_a_checkpoint_needs_no_shapes_and_gives_the_same_estimate(estimator, tmp_path):
    fit(estimator, problem()).save_checkpoint(tmp_path / "a.ckpt")
    loaded = type(estimator).load_from_checkpoint(tmp_path / "a.ckpt", weights_only=True)
    loaded.attach(problem())
    assert loaded.estimate() == estimator.estimate()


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
    ("given", "status", "warning"),
    [(12.0, "ok", "outside"), (1e4, "diverged", "far"), (math.nan, "diverged", "nan")],
)
def test_an_impossible_value_is_flagged(given, status, warning):
    class Fixed(Estimator):
        def values(self):
            return torch.tensor([given]), [[]]

    estimator = Fixed()
    estimator.attach(Problem(toy(), {"a": leaning(0.8)}, GAMMA))
    (estimate,) = estimator.estimate()
    assert (estimate.status, estimate.value is None) == (status, status != "ok")
    assert warning in estimate.warnings[0]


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
