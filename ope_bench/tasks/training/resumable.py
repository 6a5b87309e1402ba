"""PPO and SAC on dm_control, in parts. Each part starts from the checkpoint that the last one left."""

import pickle
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from datamodules.batches.seeding import mix
from datamodules.errors import InputError, import_extra
from datamodules.files.storage import replacing
from datamodules.policies.network import NetworkPolicy
from datamodules.progress import progress
from ope_bench.config.fields import require
from ope_bench.tasks.simulators.control import Control
from ope_bench.tasks.task import Task
from ope_bench.tasks.training.online import make_agent, policy_of

FORMAT_VERSION = 1


def control_snapshots(task: Task, simulator: Control, checkpoint: Path) -> list[NetworkPolicy]:
    """Return the policy before the training and after each part, going on from `checkpoint`."""
    import_extra("stable_baselines3", "train", "Training policies")
    from ope_bench.tasks.training.control_env import start_pool

    plan = task.training
    saved = _read(checkpoint, [simulator.task, plan.algorithm, plan.hidden, plan.envs, plan.seed])
    starts = start_pool(simulator, plan) if saved["steps"] < plan.steps else np.empty(0)
    while saved["steps"] < plan.steps:
        settings = {key: _scheduled_value(key, value, saved["steps"]) for key, value in plan.settings.items()}
        _train_part(replace(task, training=replace(plan, settings=settings)), simulator, starts, saved)
        with replacing(checkpoint) as scratch:
            torch.save(saved, scratch)
    return [NetworkPolicy.from_state(*snapshot) for snapshot in saved["snapshots"]]


def _read(checkpoint: Path, recipe: list) -> dict[str, Any]:
    if not checkpoint.exists():
        return {"version": FORMAT_VERSION, "recipe": recipe, "steps": 0, "seconds": 0.0, "snapshots": []}
    try:
        saved = torch.load(checkpoint, weights_only=True)
        found = saved["version"], saved["recipe"]
    except (OSError, RuntimeError, EOFError, LookupError, TypeError, pickle.UnpicklingError) as error:
        raise InputError(
            f"{checkpoint} is damaged, or is no checkpoint. Delete it to start again."
        ) from error
    if found != (FORMAT_VERSION, recipe):
        raise InputError(
            f"{checkpoint} comes from another release, task, algorithm, 'hidden', 'envs' or 'seed'. "
            "Delete it to start again, or choose another folder."
        )
    progress.info("%s holds %d steps of training", checkpoint, saved["steps"])
    return saved


def _scheduled_value(key: str, setting: Any, steps: int) -> Any:
    """Return a setting's value at this step. It may be a list of [from this step on, value] pairs."""
    if not (isinstance(setting, list) and setting and isinstance(setting[0], list)):
        return setting
    are_pairs = all(isinstance(pair, list) and len(pair) == 2 for pair in setting)
    is_schedule = are_pairs and setting[0][0] == 0 and all(isinstance(step, int) for step, _ in setting)
    require(is_schedule, f"training.settings.{key}", setting, "[step, value] pairs, from step 0")
    return max((pair for pair in setting if pair[0] <= steps), key=lambda pair: pair[0])[1]


def _train_part(task: Task, simulator: Control, starts: np.ndarray, saved: dict[str, Any]) -> None:
    from stable_baselines3.common.vec_env import VecNormalize

    from ope_bench.tasks.training.control_env import ControlEnv

    plan, began = task.training, time.process_time()
    seed, is_ppo = mix(plan.seed, saved["steps"]), plan.algorithm == "ppo"
    env = ControlEnv(simulator, plan, starts, seed)
    gamma = plan.settings.get("gamma", task.gamma)
    scaled: Any = VecNormalize(env, norm_reward=is_ppo, clip_obs=np.inf, gamma=gamma)
    agent = make_agent(task, scaled, seed, optimizer_kwargs={"fused": True})
    stateful = {"observations": scaled.obs_rms, "returns": scaled.ret_rms}
    stateful |= {} if is_ppo else {"replay": agent.replay_buffer}
    entropy = getattr(agent, "log_ent_coef", None)
    if saved["steps"]:
        agent.set_parameters(saved["parameters"])
        agent.num_timesteps = saved["steps"]
        for name, component in stateful.items():
            vars(component).update({key: value.numpy()[()] for key, value in saved[name].items()})
        if entropy is not None:
            entropy.data.copy_(saved["entropy"])
    untrained = policy_of(agent)
    steps = min(plan.steps // plan.snapshots, plan.steps - saved["steps"])
    agent.learn(steps, reset_num_timesteps=False)
    if not is_ppo:  # the next part starts other episodes
        replay = agent.replay_buffer
        replay.dones[replay.pos - 1] = replay.timeouts[replay.pos - 1] = 1

    mean, std = scaled.obs_rms.mean, np.sqrt(scaled.obs_rms.var + scaled.epsilon)
    for policy in [policy_of(agent)] if saved["steps"] else [untrained, policy_of(agent)]:
        policy = policy.but(observation_mean=mean, observation_std=std)
        saved["snapshots"].append((policy.settings, dict(policy.state_dict())))
    saved |= {name: _state_tensors(component) for name, component in stateful.items()}
    saved |= {"parameters": agent.get_parameters(), "entropy": entropy, "steps": int(agent.num_timesteps)}
    saved["seconds"] += time.process_time() - began
    message = "%s: %d steps in %.0f CPU seconds; a reward of %.3f a step"
    progress.info(message, task.name, saved["steps"], saved["seconds"], np.mean(env.mean_rewards))


def _state_tensors(component: object) -> dict[str, torch.Tensor]:
    """Return the state of a running mean or a replay buffer as tensors, which load without running code."""
    return {
        key: torch.from_numpy(np.asarray(value))
        for key, value in vars(component).items()
        if isinstance(value, np.ndarray) or key in ("count", "pos", "full", "mean", "var")
    }
