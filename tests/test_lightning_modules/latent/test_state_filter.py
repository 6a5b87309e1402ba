import numpy as np
import pytest
import torch

from datamodules.log import Log
from datamodules.problem import Problem
from lightning_modules import Model
from lightning_modules.latent.state import LatentState
from tests.known_problems import fit

GAMMA, EPISODES, LENGTH, DECAY, PUSH = 0.9, 40, 60, 0.9, 0.1
ENCODER = {"steps": 200, "size": 10}


def slow_problem(chance):
    """s′ = 0.9 s + 0.1 a + chance and r = s, from s = 0. The screen shows s through heavy noise."""
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (EPISODES, LENGTH))
    states = np.zeros((EPISODES, LENGTH + 1))
    for time in range(LENGTH):
        states[:, time + 1] = (
            DECAY * states[:, time] + PUSH * actions[:, time] + rng.normal(0, chance, EPISODES)
        )
    noise = rng.uniform(-40, 40, (*states.shape, 1, 4, 4))
    images = (128 + 100 * states[..., None, None, None] + noise).clip(0, 255).astype(np.uint8)
    log = Log.from_steps(
        np.concatenate(images[:, :-1]),
        actions.reshape(-1, 1),
        states[:, :-1].ravel(),
        np.full(EPISODES, LENGTH),
        np.zeros(EPISODES, bool),
        next_observations=np.concatenate(images[:, 1:]),
    )
    log = log.with_policy_observations(states[:, :-1].reshape(-1, 1), states[:, 1:].reshape(-1, 1))
    return Problem(log, {"homing": lambda states: (0.3 - states).clamp(-1, 1)}, GAMMA)


def test_a_smooth_system_gets_a_few_numbers_and_the_right_value():
    problem = slow_problem(chance=0)
    fit(model := Model(rollouts=64, latent=ENCODER), problem)
    assert (model.problem.data.observations.std(dim=0) > 0).tolist() == [True] * 8 + [False] * 2 + [True]
    value = GAMMA * PUSH * 0.3 / (1 - GAMMA) / (1 - GAMMA * (DECAY - PUSH))
    assert model.estimate()[0].value == pytest.approx(value, rel=0.1)
    starts = LatentState.of(model).first_states(problem.data.starts)
    torch.testing.assert_close(starts, model.problem.data.starts, atol=1e-4, rtol=0)


def test_a_system_with_chance_keeps_the_encoders_states():
    fit(latent := LatentState(ENCODER), problem := slow_problem(chance=0.05))
    with torch.no_grad():
        encoded = latent.encoder.states(latent.encoder.pasts)
    assert torch.equal(latent.problem_for(problem).data.observations, encoded)
