"""The clone of a logger that takes a uniformly random action now and then."""

import numpy as np
import pytest
import torch

from datamodules.problem import Problem
from lightning_modules.auto.episode_clone import EpisodeClone
from lightning_modules.auto.replay import Replayer
from lightning_modules.world_models.rollouts import Transition, WorldModel
from tests.known_problems import GAMMA, episodes, fit

EPISODES, LENGTH, COLUMNS, ACTIONS = 200, 60, 10, 4


def aim(states):
    return states[..., :ACTIONS].tanh()


def hits(states, actions):
    return ((actions - aim(states)).abs() < 0.3).all(dim=-1).float()


class Targets(WorldModel):
    """Each step has a new target, and pays 1 for an action near it."""

    def step(self, states, actions):
        return Transition(torch.randn_like(states), hits(states, actions), torch.zeros(len(states)))


def fitted_clone(act):
    torch.manual_seed(0)
    states = torch.randn(EPISODES, LENGTH + 1, COLUMNS)
    actions = act(states[:, :-1])
    log = episodes(states.numpy(), actions.numpy(), hits(states[:, :-1], actions).numpy())
    trainer = fit(clone := EpisodeClone(), Problem(log, {"a": aim}, GAMMA))
    return clone.requires_grad_(False), trainer


def greedy(epsilon):
    def act(states):
        explores = torch.rand_like(states[..., :1]) < epsilon
        return (2 * torch.rand_like(aim(states)) - 1).where(explores, aim(states))

    return act


def chances(clone):
    return clone.codes_of(np.arange(EPISODES))[:, -1] * clone.exploration.is_found


@pytest.mark.parametrize("epsilon", [0.1, 0.4])
def test_the_clone_of_an_epsilon_greedy_logger_earns_what_that_earned(epsilon):
    clone, _ = fitted_clone(greedy(epsilon))
    replay = Replayer(clone, tail=0.02)(Targets())
    assert chances(clone).mean().item() == pytest.approx(epsilon, abs=0.03)
    assert replay.modelled.mean().item() == pytest.approx((1 - epsilon) / (1 - GAMMA), rel=0.08)
    assert replay.miss < 0.03


def test_each_episode_has_its_own_chance_and_a_checkpoint_keeps_it(tmp_path):
    clone, trainer = fitted_clone(greedy(torch.tensor([0, 0.5]).repeat(EPISODES // 2)[:, None, None]))
    assert chances(clone).view(-1, 2).mean(dim=0).tolist() == pytest.approx([0, 0.5], abs=0.08)
    trainer.save_checkpoint(tmp_path / "clone.ckpt")
    loaded = EpisodeClone.load_from_checkpoint(tmp_path / "clone.ckpt")
    loaded.attach(clone.problem)
    torch.testing.assert_close(chances(loaded), chances(clone))


@pytest.mark.parametrize("noise", [0.1, 0.8])
def test_squashed_gaussian_noise_is_not_taken_for_exploration(noise):
    clone, _ = fitted_clone(lambda states: aim(states + noise * torch.randn_like(states)))
    assert chances(clone).mean() < 0.05


@pytest.mark.parametrize("coins", [1, ACTIONS], ids=["together", "apart"])
def test_two_usual_actions_are_not_taken_for_exploration(coins):
    def act(states):
        return torch.randn_like(states[..., :coins]).sign() + 0.1 * torch.randn_like(aim(states))

    clone, _ = fitted_clone(act)
    assert chances(clone).max() == 0
