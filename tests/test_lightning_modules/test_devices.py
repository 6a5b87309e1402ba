"""What can be checked of the GPU path without one. Torch's `meta` device has no values to give the host."""

from itertools import islice
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from datamodules.deferred import deferring
from datamodules.images.frames import Frames
from datamodules.images.on_device import Images
from datamodules.log import Log
from datamodules.policies.candidate import Candidate
from datamodules.policies.network import NetworkPolicy
from datamodules.policies.sources import load_policy
from datamodules.problem import Problem
from datamodules.spaces import Box, Discrete
from datamodules.state.history import History
from lightning_modules import Estimator, Model
from lightning_modules.latent.pasts import Pasts
from lightning_modules.world_models.rollouts import STEPS_BETWEEN_WAITS, roll_out
from ope_bench.config import conf_files
from ope_bench.fitting.methods import make
from ope_bench.tasks.endings import ending_rule
from ope_bench.tasks.task import load_task
from tests.known_problems import GAMMA, always, pushing
from tests.test_datamodules.policies.test_sb3 import CHOICES, TORQUES, VECTORS, Noise, agent

META = torch.device("meta")


def everything_fits():
    return mock.patch("datamodules.images.on_device.has_room", return_value=True)


def problem_of(kind):
    rng, steps = np.random.default_rng(0), 240
    if kind == "images":
        observations = rng.integers(256, size=(steps, 3, 8, 8), dtype=np.uint8)
    else:
        observations = rng.random((steps, 10))
    actions = rng.integers(2, size=steps) if kind == "discrete" else rng.random((steps, 1))
    log = Log.from_steps(observations, actions, rng.random(steps), np.full(12, 20), np.arange(12) % 2 == 0)
    policy = always(1) if kind == "discrete" else pushing(0.3)
    return Problem(log, {"a": lambda observations: policy(torch.zeros(len(observations), 1))}, GAMMA)


class OneDevice(TorchDispatchMode):
    """As on a GPU, only single numbers may come from the host."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = [each for each in tree_leaves([args, kwargs, result]) if isinstance(each, torch.Tensor)]
        assert len({each.device for each in tensors if each.ndim}) <= 1, f"{function} copies from the host"
        return result


def move(holder):
    """Its own tensors, and those that its first step has cached."""
    for name, held in vars(holder).items():
        if isinstance(held, torch.Tensor | list | Pasts) and name != "_hparams":
            vars(holder)[name] = tree_map_only(torch.Tensor, lambda tensor: tensor.to(META), held)
        elif isinstance(held, Images):
            move(held)


def step(stage, data):
    stage.before_step()
    picks = torch.randint(len(data.usable), (16,), device=data.usable.device)
    loss = stage.loss(data[data.usable[picks]])
    loss.backward()
    stage.steps_done += 1
    return loss


@pytest.mark.parametrize("kind", ["discrete", "continuous", "images"])
@pytest.mark.parametrize("name", conf_files.shipped("estimator"))
def test_no_step_waits_for_the_host(name, kind):
    with everything_fits():
        estimator, problem = make(name, {}, Estimator), problem_of(kind)
    estimator.attach(problem)
    estimator.plan()
    stages = [stage for stage in estimator.all_stages() if stage.wanted_steps()]
    if any(estimator.refusals(problem)) or not stages:
        pytest.skip("it trains nothing on this log")
    for stage in stages:
        step(stage, stage.problem.data)
    estimator.zero_grad()
    problems = {problem, *(stage.problem for stage in stages)}
    for holder in (*problems, *(each.data for each in problems), *estimator.to(META).all_stages()):
        move(holder)
    with OneDevice():  # an encoder goes last, as its step outdates the states
        assert all(step(stage, stage.problem.data).is_meta for stage in reversed(stages))


@pytest.mark.parametrize("rows", [3, slice(2, 9, 3), torch.tensor([7, 0, 4]), torch.tensor([[1, 2], [9, 5]])])
def test_frames_on_the_device_give_the_images_that_their_file_gives(rows):
    pixels = np.random.default_rng(0).integers(256, size=(10, 3, 4, 5), dtype=np.uint8)
    frames, device = Frames.of(pixels).stacked(3, np.arange(10) % 5 == 0), torch.device("cpu")
    with everything_fits(), mock.patch("datamodules.images.frames.BLOCK_BYTES", 240):
        kept = Images(frames, device)
    assert kept.kept is not None
    assert torch.equal(kept[rows], Images(frames, device)[rows])


def test_rollouts_get_a_copy_of_a_policy_file_on_their_device():
    network = NetworkPolicy([(torch.eye(2), torch.zeros(2))], "greedy")
    from_file, function = (Candidate("a", policy, Discrete(2)) for policy in (network, always(1)))
    assert from_file.on(META).policy.weights[0].is_meta and not network.weights[0].is_meta
    assert function.on(META) is function and from_file.on(torch.device("cpu")) is from_file


class Shifted(torch.nn.Linear):
    def forward(self, observations):
        return super().forward(observations) + torch.ones(2)  # its graph then names the CPU


def sb3_file(path, algorithm, actions):
    env = Noise(VECTORS, actions)
    agent(algorithm, env).save(path / "agent.zip")
    return path / "agent.zip"


def exported_file(path):
    torch.export.save(torch.export.export(Shifted(3, 2), (torch.zeros(2, 3),)), path / "policy.pt2")
    return path / "policy.pt2"


@pytest.mark.parametrize(
    ("algorithm", "space", "options"),
    [
        ("PPO", Discrete(3), {}),
        ("PPO", Discrete(3), {"greedy": True, "epsilon": 0.1}),
        ("DQN", Discrete(3), {"epsilon": 0.1}),
        ("SAC", Box.unbounded(2), {"epsilon": 0.1}),
        ("TD3", Box.unbounded(2), {"noise": 0.1}),
        (None, Box.unbounded(2), {}),
        (None, Discrete(2), {"output": "logits"}),
    ],
)
def test_agents_and_exported_programs_act_on_the_rollouts_device(algorithm, space, options, tmp_path):
    actions = CHOICES if isinstance(space, Discrete) else TORQUES
    file = sb3_file(tmp_path, algorithm, actions) if algorithm else exported_file(tmp_path)
    candidate, observations = Candidate("a", load_policy(file, **options), space), torch.ones(5, 3)
    on_meta, inputs = candidate.on(META), observations.to(META)
    with deferring([]):
        on_meta.sample(inputs)  # moves a program
        with OneDevice():
            actions = on_meta.sample(inputs)
    assert actions.is_meta and actions.shape == candidate.sample(observations).shape


def moved(held, done):
    """Return it with the tensors of its networks and its other parts on the meta device."""
    if isinstance(held, torch.Tensor):
        return held.to(META)
    if isinstance(held, list | tuple | dict):
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(META), held)
    if type(held).__module__.startswith("lightning_modules.") and id(held) not in done:
        done.add(id(held))
        if isinstance(held, torch.nn.Module):
            held.to(META)
        vars(held).update({name: moved(each, done) for name, each in vars(held).items() if name[0] != "_"})
    return held


@pytest.mark.parametrize("has_blanks", [False, True], ids=["plain", "with blanks and a history"])
@pytest.mark.parametrize("has_rule", [False, True])
@pytest.mark.parametrize("head", ["greedy", "categorical", "tanh_gaussian"])
@torch.no_grad()
def test_rollouts_wait_for_the_host_only_now_and_then(head, has_rule, has_blanks):
    log = problem_of("continuous" if head == "tanh_gaussian" else "discrete").log
    policy, history = NetworkPolicy([(torch.ones(2, 10), torch.zeros(2))], head), None
    if has_blanks:
        log.observations[::3, -1] = np.nan
        policy.register_forward_pre_hook(lambda _, inputs: inputs[0].nan_to_num())
        history = History(clock=True, observations=1, actions=1)
    rule = ending_rule(load_task("hopper")) if has_rule else None
    problem, estimator = Problem(log, {"a": policy}, GAMMA, rule, history=history), Model()
    estimator.attach(problem)
    model, starts = next(estimator.world_models()), problem.data.starts
    estimator.to(META)
    model, candidate = moved(model, set()), problem.candidates[0].on(META)
    steps = roll_out(model, candidate.sample, model.start(starts.to(META)), 100)
    next(steps)  # copies the constants
    with OneDevice():
        assert all(step.weights.is_meta for step in islice(steps, STEPS_BETWEEN_WAITS["gpu"] - 2))
