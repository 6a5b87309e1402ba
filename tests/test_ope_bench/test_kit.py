"""The exact-value checks pass what is right, skip what does not apply, and name each fault."""

from dataclasses import replace
from unittest import SkipTest

import pytest
import torch

from datamodules.errors import InputError
from datamodules.problem import Problem
from lightning_modules import FQE, Estimator
from lightning_modules.world_models.table import TabularMdp
from ope_bench.testing import CHECKS, check
from ope_bench.testing.cases import CASES


def skipped(estimator, names):
    reasons = {}
    for name in names:
        try:
            check(estimator, name, tolerance=0.005)
        except SkipTest as reason:
            reasons[name] = str(reason)
    return reasons


def test_exact_methods_give_the_true_values():
    assert not skipped(FQE, [name for name in CHECKS if not name.startswith("continuous")])


def test_importance_sampling_skips_what_a_time_limit_hides():
    reasons = skipped("pdis", CHECKS)
    assert list(reasons) == [
        *["loop", "toy", "next_action", "undiscounted", "continuous"],
        *["late_reward", "blank_cells", "memory"],
    ]
    assert all("time limit" in reason for reason in reasons.values())


def test_a_refusal_is_a_skip_with_its_reason():
    assert "horizon" in skipped("dualdice", ["undiscounted"])["undiscounted"].lower()


class Faulty(Estimator):
    """Fitted Q-iteration on a table of the toy's or the loop's states, with one fault."""

    def __init__(self, fault: str = "") -> None:
        super().__init__()
        self.fault = fault

    def values(self):
        problem, fault = self.problem, self.fault
        if fault == "cut is an ending":
            log = replace(problem.log, terminated=~problem.log.terminated)
            return TabularMdp(Problem(log, {"0": problem.candidates[0].policy}, problem.gamma)).q().flatten()[
                :1
            ], [[]]
        batch, policy = problem.data[problem.data.usable], problem.candidates[0].probabilities
        states, following = batch.observations.flatten(), batch.next_observations.flatten()
        choices = {
            "policy at s": policy(batch.observations),
            "logged action": batch.rewards.new_full((len(states), 2), 0.5),
            "likeliest action": policy(batch.next_observations).round(),
        }.get(fault, policy(batch.next_observations))
        rewards, q = following if fault == "early reward" else batch.rewards, batch.rewards.new_zeros(2, 2)
        for _ in range({"short": 2, "long": 4}.get(fault, 150)):
            q[states, batch.actions] = rewards + problem.gamma * (q[following] * choices).sum(dim=1)
        value = q[0] @ policy(problem.data.starts)[0]
        return value[None] * {"normalised": 0.1, "odd": 0.8, "nan": torch.nan}.get(fault, 1), [["Mind."]]


@pytest.mark.parametrize(
    ("fault", "name", "message"),
    [
        (
            "cut is an ending",
            "loop",
            r"Faulty gave 2.5, where the truth is 10 ± 2%.\n.*time limit for an ending",
        ),
        ("policy at s", "next_action", "at s, and not at s′"),
        ("logged action", "toy", "usually means that it backs up the logged next action"),
        ("likeliest action", "toy", "usually means that it backs up the target's likeliest"),
        ("early reward", "toy", "one step early"),
        ("normalised", "toy", "by 1 − γ"),
        ("", "horizon", "ignores `spec.horizon`"),
        ("short", "horizon", "too few"),
        ("long", "horizon", "too many"),
        ("odd", "toy", r"(?s)No known fault.*It warned: Mind"),
        ("nan", "toy", r"no value \(diverged\)"),
    ],
)
def test_a_failure_names_its_fault(fault, name, message):
    with pytest.raises(AssertionError, match=message):
        check(Faulty, name, {"fault": fault})


@pytest.mark.parametrize("name", ["bandit", "two_policies", "horizon", "continuous_bandit"])
def test_the_logs_own_return_is_named(name):
    with pytest.raises(AssertionError, match="usually means that it values the logging policy"):
        check("behaviour", name)


def test_no_listed_fault_would_pass():
    for case in CASES.values():
        assert all(wrong != pytest.approx(case.truth, rel=2 * case.tolerance) for wrong in case.faults)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((FQE, "lop"), "Did you mean 'loop'"),
        ((FQE(), "loop"), "Give the class"),
        ((dict, "loop"), "no subclass"),
        (("mine.py", "loop"), "mine.py:NAME"),
        ((FQE, "loop", {"stepz": 1}), "Did you mean 'steps'"),
        ((FQE, "loop", None, 5), "share of the true value"),
    ],
)
def test_a_wrong_call_is_no_failed_check(arguments, message):
    with pytest.raises(InputError, match=message):
        check(*arguments)
