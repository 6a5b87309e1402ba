import logging

import pytest
from lightning.pytorch import Trainer

from ope_bench.evaluation.evaluate import evaluate
from ope_bench.fitting import countdown
from tests.known_problems import GAMMA, drift, pushing
from tests.wide_problem import dials


@pytest.fixture
def said(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ope_bench"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("ope_bench"), "propagate", False)
    caplog.set_level(logging.INFO, "ope_bench")
    return caplog


def test_the_time_left_follows_the_pace_after_a_slow_start(said, monkeypatch):
    clock = countdown.Countdown("work", 200)
    for done in range(101, 201):  # it resumes halfway, and a step takes two seconds
        monkeypatch.setattr(countdown.time, "monotonic", lambda done=done: 1000 + 2 * done)
        clock.tick(done)
    assert said.records[0].args[2:] == (pytest.approx(194 / 60), "min")
    assert [record.args[2] for record in said.records[-3:]] == [74, 44, 14]


@pytest.mark.parametrize("make_log", [drift, dials])  # on dials, `auto` also values clones of the logger
def test_a_first_estimate_comes_after_one_fit_and_changes_nothing(said, monkeypatch, make_log):
    trained, fit, shown = [], Trainer.fit, []

    def counted_fit(trainer, stage, *args, **kwargs):
        trained.append(type(stage).__name__)
        fit(trainer, stage, *args, **kwargs)

    def run():
        trained.clear()
        options = {"settings": {"auto": {"effort": 0.01}}, "cache": False, "state": "observation"}
        return evaluate(make_log(20), {"a": pushing(0.3)}, gamma=GAMMA, **options), sorted(trained)

    monkeypatch.setattr(Trainer, "fit", counted_fit)
    monkeypatch.setattr(
        "ope_bench.evaluation.preview.show", lambda _, own: shown.append((trained[:], dict(own)))
    )
    report, fits = run()
    parts = {part.estimator: part.value for part in report.estimates[0].parts}
    assert [(before, list(values)) for before, values in shown] == [(["FQE"], ["a"])]
    if make_log is drift:  # or the replay has corrected that part since
        assert shown[0][1]["a"] == pytest.approx(parts["fqe"])
    said.set_level(logging.WARNING, "ope_bench")
    assert run() == (report, fits)
    assert len(shown) == 1
