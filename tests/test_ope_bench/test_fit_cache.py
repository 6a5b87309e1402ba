"""Fits that do not depend on the policies are made once."""

import copy
import logging
import os
from dataclasses import replace

import numpy as np
import pytest
import torch

import ope_bench
from datamodules.errors import InputError
from datamodules.policies.network import NetworkPolicy
from datamodules.problem import Problem
from lightning_modules import Model
from lightning_modules.stage import Stage
from ope_bench.config import conf_files
from ope_bench.fitting import rollout_cache
from ope_bench.fitting.cache import FitCache
from ope_bench.fitting.keys import policy_free_key
from ope_bench.fitting.methods import make
from ope_bench.fitting.pipeline import Pipeline
from ope_bench.testing.problems import blank_cells, measuring
from tests.known_problems import drift, fit, pushing
from tests.test_lightning_modules.latent.test_latent_state import dimming, lamp_log
from tests.wide_problem import dials

SMALL = {"steps": 4, "settling_steps": 2, "width": 4, "rollouts": 8}
ONE, TWO = {"a": pushing(0.3)}, {"b": pushing(-0.2), "a": pushing(0.1)}


@pytest.fixture(autouse=True)
def fits(tmp_path, monkeypatch):
    monkeypatch.setenv("OPE_BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("OPE_BENCH_FITS_MB", raising=False)
    return tmp_path / "cache" / "fits"


@pytest.fixture
def trained(monkeypatch):
    """The names of the stages that the pipeline trains."""
    names, train = [], Pipeline._train

    def noting(pipeline, stage, *arguments, **options):
        names.append(stage.stable_name)
        train(pipeline, stage, *arguments, **options)

    monkeypatch.setattr(Pipeline, "_train", noting)
    return names


def estimates(policies, name="model", gamma=0.5, **options):
    report = ope_bench.evaluate(drift(20), policies, [name], gamma, settings={name: SMALL}, **options)
    assert {row.status for row in report.estimates} == {"ok"}
    return report.estimates


@pytest.mark.parametrize(("name", "again"), [("model", []), ("repb_sde", ["RepBSDE"])])
def test_other_policies_reuse_the_model_and_get_a_fresh_fits_estimates(name, again, trained):
    fresh = estimates(TWO, name, gamma=0.6, cache=False)
    estimates(ONE, name)
    trained.clear()
    assert estimates(TWO, name, gamma=0.6) == fresh
    assert trained == again


def test_one_more_policy_costs_only_its_own_rollouts(monkeypatch):
    rolled, real = [], rollout_cache.summarise_rollouts
    monkeypatch.setattr(
        rollout_cache,
        "summarise_rollouts",
        lambda *given, **more: rolled.append(given[1].name) or real(*given, **more),
    )
    a, b = (NetworkPolicy([([[0.0]], [push])], "deterministic") for push in (0.1, 0.2))

    def below(limit):
        return lambda observations: observations[:, 0] > limit

    estimates({"a": a, "function": ONE["a"]}, termination=below(50))
    more = {"b": b, "renamed": a, "function": ONE["a"]}
    assert estimates(more, termination=below(50)) == estimates(more, termination=below(50), cache=False)
    estimates({"other rule": a}, termination=below(60))
    estimates({"other gamma": a}, termination=below(50), gamma=0.6)
    assert rolled == ["a", "function", "b", "function", "other rule", "other gamma"]


def test_auto_refits_only_what_the_policies_shape(trained):
    def answer(policies, **options):
        return ope_bench.evaluate(
            drift(20), policies, gamma=0.5, settings={"auto": {"effort": 0.01}}, **options
        )

    answer(ONE)
    trained.clear()
    reused = answer(TWO)
    assert trained == ["FQE"]
    assert reused == answer(TWO, cache=False)


KINDS = {
    "narrow": lambda: (drift(20), ONE, "observation"),
    "wide": lambda: (dials(6), ONE, "observation"),
    "history": lambda: (dials(6), ONE, "history"),
    "blanks": lambda: (blank_cells(), {"a": measuring}, "history"),
    "images": lambda: (lamp_log(), {"a": dimming}, "observation"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["auto", "repb_sde", "fqe", "bcrl", "bestdice", "dreamer"])
def test_the_same_call_again_reads_every_stage_and_gives_the_same(name, kind, trained, tmp_path, monkeypatch):
    wanted, (log, policies, state) = Stage.wanted_steps, KINDS[kind]()
    monkeypatch.setattr(Stage, "wanted_steps", lambda stage: min(wanted(stage), 2))
    options = {"settings": {"auto": {"effort": 0.01}} if name == "auto" else {}, "state": state}
    first = ope_bench.evaluate(log, policies, [name], 0.5, out=tmp_path / "out", **options)
    assert trained
    trained.clear()
    assert ope_bench.evaluate(log, policies, [name], 0.5, out=tmp_path / "out", **options) == first
    assert trained == []


@pytest.mark.parametrize("kind", KINDS)
def test_one_more_policy_in_the_same_folder_gives_what_a_new_folder_does(kind, tmp_path, monkeypatch):
    wanted, (log, policies, state) = Stage.wanted_steps, KINDS[kind]()
    monkeypatch.setattr(Stage, "wanted_steps", lambda stage: min(wanted(stage), 2))

    def estimates(policies, folder):
        options = {"settings": {"auto": {"effort": 0.01}}, "state": state, "cache": False}
        return ope_bench.evaluate(log, policies, gamma=0.5, out=tmp_path / folder, **options).estimates

    more = policies | {"b": policies["a"]}
    estimates(policies, "used")
    assert estimates(more, "used") == estimates(more, "new")


def test_it_says_where_a_fit_is_kept_and_that_it_is_reused(fits, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ope_bench"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("ope_bench"), "propagate", False)
    with caplog.at_level(logging.INFO, "ope_bench"):
        estimates(ONE)
        estimates(TWO)
    named = [record.args for record in caplog.records if fits in record.args]
    assert named == [(fits,), (fits,), ("Dynamics", fits), ("Model", fits)]


def test_without_the_cache_only_the_output_folder_keeps_fits(fits, trained, tmp_path, monkeypatch):
    estimates(ONE, cache=False, out=tmp_path / "out")
    estimates(TWO, cache=False, out=tmp_path / "out")
    monkeypatch.setenv("OPE_BENCH_FITS_MB", "0")
    estimates(ONE)
    assert trained == ["Dynamics", "Model"] * 2
    assert not fits.exists()


def test_a_damaged_fit_is_made_again(fits, trained):
    first = estimates(ONE)
    (path,) = fits.glob("*Dynamics*")
    path.write_bytes(path.read_bytes()[:-100])
    assert estimates(ONE) == estimates(ONE) == first
    assert trained == ["Dynamics", "Model", "Dynamics"]


def test_a_cache_that_cannot_be_written_costs_no_estimate(fits):
    fits.parent.write_text("a file in the folder's place")
    assert estimates(ONE) == estimates(ONE, cache=False)


def test_the_least_recently_used_fit_goes_first(fits, tmp_path, monkeypatch):
    monkeypatch.setenv("OPE_BENCH_FITS_MB", "1")
    cache = FitCache()
    for name, numbers in {"a": 100_000, "b": 100_000, "c": 100_000, "too large": 300_000}.items():
        torch.save({"ope_bench": torch.zeros(numbers)}, tmp_path / f"{name}.ckpt")

    def keep(name):
        return cache.keep(name, (tmp_path / name).read_bytes())

    for age, name in enumerate("ab"):
        keep(f"{name}.ckpt")
        os.utime(next(fits.glob(f"*-{name}.ckpt")), (age, age))
    assert cache.find("a.ckpt")
    assert keep("c.ckpt") and not keep("too large.ckpt")
    assert sorted(path.name.partition("-")[2] for path in fits.iterdir()) == ["a.ckpt", "c.ckpt"]


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("OPE_BENCH_FITS_MB", "2GB")
    with pytest.raises(InputError, match="OPE_BENCH_FITS_MB"):
        estimates(ONE)


def key(kind=Model, log=None, settings=SMALL, **problem):
    method = kind(**settings)
    method.attach(Problem(log or drift(20), ONE, **problem))
    return policy_free_key(method)


def test_the_key_holds_all_else_that_shapes_the_fit():
    log = drift(20)
    others = [
        key(seed=1),
        key(settings=SMALL | {"width": 5}),
        key(termination=lambda observations: observations[:, 0] > 9),
        key(log=replace(log, rewards=log.rewards + 1)),
        key(log=replace(log, terminated=np.arange(log.episodes) == 0)),
    ]
    assert len({key(), *others}) == 1 + len(others)


def test_a_users_subclass_must_make_the_claim_itself_and_is_then_keyed_by_the_discount():
    class Silent(Model):
        pass

    class Claiming(Model):
        depends_on_policies = False

    assert key(Silent) is None
    assert key(Claiming, gamma=0.5) == key(Claiming, gamma=0.5) != key(Claiming, gamma=0.6)


def stages_that_ignore_policies():
    folders = ("estimator", "offline")
    methods = (make(name, {}, Stage, folder) for folder in folders for name in conf_files.shipped(folder))
    stages = (stage for method in methods for stage in method.all_stages())
    return {stage.stable_name: stage for stage in stages if not stage.depends_on_policies}


def test_every_shipped_stage_that_makes_the_claim_is_fitted_alike_for_any_policies_and_discount():
    log = replace(drift(20), terminated=np.arange(drift(20).episodes) < 3, log_probs=None)
    stages = stages_that_ignore_policies()
    assert stages.keys() >= {"Dynamics", "Ensemble", "Endings", "ClonedLogger", "Model"}
    del stages["EpisodeClone"]  # it is fitted as a part of the adapted ensemble, which needs many columns
    wide = replace(log, observations=log.observations * np.arange(1, 11, dtype=np.float32))
    for name, stage in stages.items():
        own = wide if name == "AdaptedEnsemble" else log
        first, second = copy.deepcopy(stage), copy.deepcopy(stage)
        fit(first, Problem(own, ONE, 0.5), max_steps=6)
        fit(second, Problem(own, TWO, 0.9, horizon=5), max_steps=6)
        torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
