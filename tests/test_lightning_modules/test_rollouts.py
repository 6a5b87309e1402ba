"""The one loop, in a model that is worked out by hand and in a table whose values are exact."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from datamodules.errors import InputError
from datamodules.policies.candidate import Candidate
from datamodules.problem import Problem
from datamodules.spaces import Discrete
from lightning_modules import Transition
from lightning_modules.world_models.returns import summarise_rollouts
from lightning_modules.world_models.rollouts import STEPS_BETWEEN_WAITS, roll_out
from lightning_modules.world_models.table import TabularMdp, TabularModel
from tests.known_problems import always, chain, drift, episodes, pushing, pushing_value, rows, values

EXAMPLE = f"{Path(__file__).parents[2] / 'examples' / 'linear_model.py'}:LinearModel"


class Countdown:
    """Its state is the steps that are left and the start, which it pays at each step."""

    def start(self, observations):
        return observations, observations

    def observe(self, state):
        return state[0]

    def step(self, state, actions):
        left, start = state
        return Transition((left - 1, start), start, (left == 1).float())


@pytest.mark.parametrize(("stops_together", "sizes"), [(False, [3, 2, 1]), (True, [3, 3, 3])])
def test_the_loop_keeps_each_row_of_a_state_with_its_rollout(stops_together, sizes):
    model, totals = Countdown(), torch.zeros(3)
    state = model.start(torch.tensor([2.0, 1.0, 3.0]))
    steps = list(roll_out(model, torch.zeros_like, state, 10, torch.ones(3), stops_together=stops_together))
    for step in steps:
        totals[step.rollouts] += step.weights * step.transition.rewards
    assert totals.tolist() == [4, 1, 9]
    assert [len(step.rollouts) for step in steps] == sizes
    assert [step.actions[0].item() for step in steps] == [1, 0, 0]


@pytest.fixture(params=[1, 16], ids=["as on a CPU", "as on a GPU"])
def waiting(request, monkeypatch):
    monkeypatch.setitem(STEPS_BETWEEN_WAITS, "cpu", request.param)


@pytest.mark.parametrize("length", [4, 40])
def test_a_rollout_earns_nothing_after_its_end(waiting, length):
    model, totals = Countdown(), torch.zeros(3)
    for step in roll_out(model, torch.zeros_like, model.start(torch.tensor([2.0, 20.0, 3.0])), length):
        totals[step.rollouts] += step.weights * step.transition.rewards
        assert (step.observations > 0).all()  # the policy meets no state past an ending
    assert totals.tolist() == [4, 20 * min(length, 20), 9]


@pytest.mark.parametrize("length", [5, 40])
@pytest.mark.parametrize("wrong", [torch.nan, 2.0, 0.5])
def test_one_wrong_action_is_an_error_however_seldom_the_loop_waits(waiting, length, wrong):
    policy = Candidate("a", lambda left: torch.where(left == 7, wrong, 0.0), Discrete(2))
    with pytest.raises(InputError):
        list(roll_out(Countdown(), policy.sample, Countdown().start(torch.tensor([10.0])), length))
    with pytest.raises(InputError):  # and outside the loop, checks are made at once again
        policy.sample(torch.tensor([7.0]))


@pytest.mark.parametrize("horizon", [None, 4])
def test_rollouts_in_a_table_agree_with_its_exact_solution(horizon, waiting):
    """State 1 never tried action 1, state 3 was never left, and some episodes terminate."""
    rng = np.random.default_rng(0)
    states = np.concatenate([rng.integers(3, size=(200, 3)), rng.integers(4, size=(200, 1))], axis=1)
    actions = rng.integers(2, size=(200, 3)) * (states[:, :-1] != 1)
    log = episodes(states, actions, states[:, :-1] + 2 * actions, action_space=Discrete(2))
    log = replace(log, terminated=np.arange(200) % 4 == 0)
    problem = Problem(log, {"a": always(1)}, 0.8, horizon=horizon)
    starts = problem.data.starts.repeat_interleave(50, dim=0)
    summary = summarise_rollouts(TabularModel(problem), problem.candidates[0], starts, problem)
    assert summary.values.mean().item() == pytest.approx(
        TabularMdp(problem).start_values().mean().item(), rel=0.015
    )


def test_a_model_that_diverges_gives_no_value():
    class Diverging(Countdown):
        def step(self, state, actions):
            raise FloatingPointError

    problem = Problem(chain(), {"a": always(0)})
    assert (
        summarise_rollouts(Diverging(), problem.candidates[0], problem.data.starts, problem)
        .values.isnan()
        .all()
    )


def test_the_example_world_model_finds_the_values_through_evaluate():
    estimates = values(EXAMPLE, drift(), [pushing(-0.3), pushing(0.3, 0)])
    assert estimates == pytest.approx([pushing_value(-0.3), pushing_value(0.3)], abs=0.15)
    assert rows(EXAMPLE, chain(), [always(0)])[0].status == "not_applicable"
