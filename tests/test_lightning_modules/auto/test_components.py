import math

import numpy as np
import pytest
import torch

from datamodules.findings import Finding
from datamodules.problem import Problem
from lightning_modules.auto import errors
from lightning_modules.auto.component import Component, corrected, precision_share
from lightning_modules.auto.ensemble import jackknife
from lightning_modules.auto.matching import Matcher
from lightning_modules.auto.trust import trust_of
from lightning_modules.world_models.returns import Visits
from tests.known_problems import drift, episodes, pushing


def component(name, values, sizes):
    fit_errors = errors.along(torch.tensor([sizes]), name, seed=0)
    return Component.of(name, torch.tensor(values), fit_errors, torch.zeros_like(fit_errors))


def test_components_weigh_by_precision_and_one_with_no_value_drops_out():
    first, second = (
        component("a", [0.0, 0.0, math.nan], [1.0] * 3),
        component("b", [10.0, math.inf, 7.0], [2.0] * 3),
    )
    blend = first.mixed(second, precision_share(second, first))
    assert blend.values.tolist() == pytest.approx([2, 0, 7], abs=0.2)
    assert blend.error.tolist() == pytest.approx([1.2, 1, 2], rel=0.06)
    assert (blend.shares["a"] + blend.shares["b"]).tolist() == pytest.approx([1, 1, 1])


def test_importance_weights_count_only_beyond_their_noise():
    blend = corrected(
        component("fit", [0.0, 0.0], [0.1, 0.1]), component("wdr", [2.0, 20.0], [1.0, 1.0]), seed=0
    )
    assert blend.values.tolist() == pytest.approx([0, 20], abs=0.1)
    assert blend.error.tolist() == pytest.approx([0.1, 1], rel=0.1)


def test_the_jackknife_of_a_mean_is_its_standard_error():
    sample = torch.tensor([1.0, 2.0, 4.0, 9.0])
    left_out = ((sample.sum() - sample) / 3)[:, None, None].expand(-1, 1, 5)
    assert jackknife(left_out).norm().item() == pytest.approx(sample.std().item() / 2)


def test_the_error_of_a_mean_counts_episodes_not_steps():
    problem = Problem(drift(400, 10), {"a": pushing(0.0)})
    by_episode = torch.randn(1, 400, generator=torch.Generator().manual_seed(0))
    drawn = errors.of_mean(problem, by_episode.repeat_interleave(10, dim=1), torch.arange(4000))
    assert errors.size(drawn).item() == pytest.approx(by_episode.std().item() / 20, rel=0.05)


@pytest.mark.parametrize(
    ("severities", "trust"),
    [([], "high"), (["note"], "high"), (["note", "warning"], "medium"), (["warning", "severe"], "low")],
)
def test_trust_follows_the_gravest_finding(severities, trust):
    assert trust_of([Finding("coverage_unchecked", severity) for severity in severities]) == trust


@pytest.mark.parametrize(("shift", "uncovered", "remoteness"), [(0, 0, 0), (3, 1, 1.24)])
def test_in_many_columns_new_steps_like_the_logs_are_covered_and_others_are_not(shift, uncovered, remoteness):
    """The nearest logged step lies about 17.5 away, or 44 with the shift, and 21.3 counts as far."""
    rng = np.random.default_rng(0)
    log = episodes(rng.normal(size=(40, 11, 200)), rng.normal(size=(40, 10, 1)), np.zeros((40, 10)))
    problem = Problem(log)
    visits = Visits(shift + torch.randn(100, 200), torch.randn(100, 1), torch.arange(100))
    match = Matcher(problem, problem.data[problem.data.usable]).match(visits)
    assert (match.uncovered, match.remoteness) == (uncovered, pytest.approx(remoteness, abs=0.05))
