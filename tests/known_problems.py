"""Tiny problems whose values are known by hand."""

import itertools

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch.distributions import Categorical, Normal

import ope_bench
from datamodules.log import Log
from datamodules.spaces import Discrete

GAMMA = 0.9


def episodes(states, actions, rewards, terminated=False, probabilities=None, action_space=None):
    """A log from lists with an entry for each episode. States include the last one."""
    flat = [np.concatenate(column) for column in (actions, rewards)]
    return Log.from_steps(
        np.concatenate([np.asarray(each)[:-1] for each in states]),
        *flat,
        lengths=np.array([len(each) for each in actions]),
        terminated=np.broadcast_to(terminated, len(states)),
        final_observations=np.array([each[-1] for each in states]),
        log_probs=None if probabilities is None else np.log(np.broadcast_to(probabilities, len(flat[1]))),
        action_space=action_space,
    )


def toy(choices=None, probabilities=0.5):
    """s′ = a and r = s, from s = 0. By default, all episodes of three steps. `leaning(0.8)` is worth 7.2."""
    choices = choices or list(itertools.product((0, 1), repeat=3))
    states = [[0, *each] for each in choices]
    return episodes(states, choices, [each[:-1] for each in states], False, probabilities, Discrete(2))


def balanced_toy():
    """The same, with the pairs (s,a) = 00, 01, 11, 10 once each."""
    return toy([(0, 1, 1, 0)])


def chain():
    """Three one-hot states in a row, reward 1, and then the end: worth 2.71."""
    return episodes([np.eye(4)], [[0, 0, 0]], [[1, 1, 1]], True, 1.0)


def loop():
    """One state and reward 1, cut after three steps: worth 10."""
    return episodes([[0, 0, 0, 0]] * 2, [[0, 0, 0]] * 2, [[1, 1, 1]] * 2, False, 1.0)


def leaning(chance):
    return lambda observations: Categorical(torch.tensor([1 - chance, chance]).expand(len(observations), 2))


def always(action):
    return lambda observations: torch.full((len(observations),), action)


def drift(count=400, length=10, seed=0):
    """s′ = s/2 + a + noise and r = s, with a ~ N(0, 1) and s₀ ~ N(0, 1)."""
    rng = np.random.default_rng(seed)
    actions, states = rng.normal(size=(count, length, 1)), [rng.normal(size=(count, 1))]
    states[0] -= states[0].mean()
    for time in range(length):
        states.append(states[-1] / 2 + actions[:, time] + 0.1 * rng.normal(size=(count, 1)))
    states = np.stack(states, axis=1)
    densities = np.exp(-(actions.flatten() ** 2) / 2) / np.sqrt(2 * np.pi)
    return episodes(states, actions, states[:, :-1, 0], False, densities)


def pushing(mean, std=0.9):
    """A policy for `drift`, worth `pushing_value(mean)`."""

    def policy(observations):
        means = torch.full((len(observations), 1), mean)
        return Normal(means, std) if std else means

    return policy


def pushing_value(mean, gamma=GAMMA):
    return mean * gamma / (1 - gamma) / (1 - gamma / 2)


def rows(estimator, log, policies, gamma=GAMMA, settings=None, **options):
    named = {str(index): policy for index, policy in enumerate(policies)}
    return ope_bench.evaluate(
        log, named, [estimator], gamma, settings={estimator: settings or {}}, **options
    ).estimates


def values(*arguments, **options):
    return [row.value for row in rows(*arguments, **options)]


def value(estimator, log, policy, *arguments, **options):
    (row,) = rows(estimator, log, [policy], *arguments, **options)
    assert row.status == "ok", row.warnings
    return row.value


def fit(estimator, problem, **options):
    """With a plain Trainer, as a user would."""
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = Trainer(**{"accelerator": "cpu", "max_epochs": -1} | quiet | options)
    trainer.fit(estimator, problem)
    return trainer
