"""PPO and SAC, by stable-baselines3."""

from typing import Any

import gymnasium
import torch
from torch import nn

from datamodules.errors import InputError, import_extra
from datamodules.policies.network import NetworkPolicy
from datamodules.spaces import Box, Discrete
from ope_bench.tasks.fields import require
from ope_bench.tasks.simulators.choice import OWN
from ope_bench.tasks.simulators.gym import GymSimulator
from ope_bench.tasks.task import Task


def online_snapshots(task: Task) -> list[NetworkPolicy]:
    """The stochastic policy before the training, and after each equal part of it."""
    plan = task.training
    require(task.simulator not in OWN, "simulator", task.simulator, f"a Gymnasium id for {plan.algorithm}")
    simulator = GymSimulator(task.simulator, task.options)
    space, is_ppo = simulator.action_space, plan.algorithm == "ppo"
    wanted = "ppo for discrete actions, and sac for continuous ones"
    require(isinstance(space, Discrete if is_ppo else Box), "training.algorithm", plan.algorithm, wanted)
    baselines = import_extra("stable_baselines3", "train", "Training policies")
    network = {"net_arch": plan.hidden, "activation_fn": nn.Tanh if is_ppo else nn.ReLU}
    try:
        agent = (baselines.PPO if is_ppo else baselines.SAC)(
            "MlpPolicy",
            simulator.make(plan.time_limit),
            policy_kwargs=network,
            **{"gamma": task.gamma, "seed": plan.seed, "device": "cpu"} | plan.settings,
        )
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"{plan.algorithm} refused it ({error}). Mend 'training.settings'.") from error

    snapshots = [_policy(agent, is_ppo)]
    for part in range(1, plan.snapshots + 1):
        if (steps := plan.steps * part // plan.snapshots - agent.num_timesteps) > 0:
            snapshots.append(_policy(agent.learn(steps, reset_num_timesteps=False), is_ppo))
    return snapshots


def _policy(agent: Any, is_ppo: bool) -> NetworkPolicy:
    state_numbers = isinstance(agent.observation_space, gymnasium.spaces.Discrete)
    if is_ppo:
        layers = _layers(*agent.policy.mlp_extractor.policy_net, agent.policy.action_net)
        return NetworkPolicy(layers, "categorical", activation="tanh", state_numbers=state_numbers)
    weights, biases = zip(*_layers(agent.actor.mu, agent.actor.log_std), strict=True)
    layers = [*_layers(*agent.actor.latent_pi), (torch.cat(weights), torch.cat(biases))]
    low, high = agent.action_space.low, agent.action_space.high
    return NetworkPolicy(layers, "tanh_gaussian", low=low, high=high, state_numbers=state_numbers)


def _layers(*modules: nn.Module) -> list[tuple[torch.Tensor, torch.Tensor]]:
    return [(module.weight, module.bias) for module in modules if isinstance(module, nn.Linear)]
