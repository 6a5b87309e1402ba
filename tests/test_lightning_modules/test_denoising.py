"""The network of `auto`'s models on many columns: its layers, and the noise that it learns to undo."""

import numpy as np
import pytest
import torch

from datamodules.problem import Problem
from datamodules.state.history import History
from lightning_modules import Auto
from lightning_modules.nn.mechanics import MechanicsLayers
from lightning_modules.nn.networks import StackedLinear, copy_members
from lightning_modules.nn.soap import Soap, preconditioned
from lightning_modules.world_models.denoising import DenoisingNetwork
from tests.known_problems import GAMMA, episodes, fit, pushing
from tests.wide_problem import COLUMNS, dials


def test_the_layers_learn_a_limbs_height_and_a_joints_limit():
    def truth(angles):
        return angles.sum(dim=1).sin() + 5 * (angles[:, 0] - 1.5).relu()

    torch.manual_seed(0)
    network = torch.nn.Sequential(MechanicsLayers(1, 3, 3, 32, 2), StackedLinear(1, 32, 1))
    optimiser = Soap(preconditioned([{"params": network.parameters()}], weight_decay=0.0))
    for rate in torch.linspace(0.02, 0, 600).tolist():
        optimiser.param_groups[0]["lr"], angles = rate, torch.randn(256, 3)
        optimiser.zero_grad()
        (network(angles).flatten() - truth(angles)).abs().mean().backward()
        optimiser.step()
    angles = torch.tensor([[0.0, 0.0, 0.0], [1.0, -1.0, 1.5], [1.3, 0.0, 0.5], [2.0, -1.0, 0.5]])
    assert network(angles).flatten().tolist() == pytest.approx(truth(angles).tolist(), abs=0.05)


def test_a_member_taken_from_the_stack_gives_its_own_outputs():
    torch.manual_seed(0)
    stack, alone, inputs = MechanicsLayers(3, 4, 2, 7, 3), MechanicsLayers(1, 4, 2, 7, 3), torch.randn(5, 4)
    copy_members(alone, stack, slice(1, 2))
    torch.testing.assert_close(alone(inputs), stack(inputs)[1:2])
    assert not torch.allclose(alone(inputs), stack(inputs)[:1])


def test_the_noise_on_each_earlier_change_is_in_the_observation_too():
    torch.manual_seed(0)
    problem = Problem(dials(), history=History(observations=2))
    network, batch, seen = DenoisingNetwork(problem.spec, 1, 8), problem.data[problem.data.usable], []
    network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    network.denoising_errors(batch, problem.states)
    noise = seen[0] - batch.observations
    own, *earlier = (noise[:, first : first + COLUMNS] for first in (0, *problem.states.earlier_changes))
    slopes = [float((own * each).sum() / each.square().sum()) for each in earlier]
    assert slopes == pytest.approx([1, 1], abs=0.05)


def steered(gain, jitter, noise, count, length):
    """Return states, actions and rewards. An action holds its column of the state near 0, where it pays."""
    rng = np.random.default_rng(0)
    states, actions = [0.3 * rng.normal(size=(count, COLUMNS))], []
    for _ in range(length):
        actions.append(-gain * states[-1][:, :1] + jitter * rng.normal(size=(count, 1)))
        pushed = 0.9 * states[-1] + 0.5 * actions[-1] * np.eye(COLUMNS)[0]
        states.append(pushed + noise * rng.normal(size=pushed.shape))
    states = np.stack(states, axis=1)
    return states, np.stack(actions, axis=1), np.exp(-4 * states[:, :-1, 0] ** 2)


@pytest.mark.parametrize(("noise", "denoises"), [(0.0, True), (0.2, False)])
def test_the_models_do_not_undo_a_systems_own_noise(noise, denoises):
    problem = Problem(episodes(*steered(1.5, 0.3, noise, 400, 50)), {"idle": pushing(0.0, std=0)}, GAMMA)
    ((estimate,),) = fit(auto := Auto(effort=0.3), problem).predict(auto, problem)
    truth = steered(0, 0, noise, 4000, 80)[2].mean(axis=0) @ GAMMA ** np.arange(80)
    assert bool(auto.ensemble.model.denoises) is denoises
    assert estimate.parts[0].value == pytest.approx(truth, rel=0.04)
