"""Known ending rules: from raw next observations, on any device, to whether each ends its episode."""

import math

import torch
from torch import Tensor

from datamodules.errors import InputError
from datamodules.policies.candidate import EndingRule
from datamodules.policies.sources import load_callable
from ope_bench.config.fields import require_known
from ope_bench.tasks.simulators.choice import make_simulator
from ope_bench.tasks.simulators.finite import FiniteMDP
from ope_bench.tasks.task import Task


def ending_rule(task: Task) -> EndingRule | None:
    """Return the task's ending rule, or None if estimators must learn when episodes end."""
    name = task.ending_rule
    if name == "unknown":
        return None
    if name == "tabular":
        simulator = make_simulator(task)
        if not isinstance(simulator, FiniteMDP):
            raise InputError(f"Task '{task.name}': the rule 'tabular' needs a finite MDP. Choose another.")
        return simulator.ends
    if ":" in name:
        return load_callable(name)
    require_known("ending rule", [name], [*_RULES, "tabular", "unknown"])
    return _RULES[name]


def _never(observations: Tensor) -> Tensor:
    return torch.zeros(len(observations), dtype=torch.bool, device=observations.device)


def _cartpole(observations: Tensor) -> Tensor:
    return _cartpole_positions(observations[:, ::2])


def _cartpole_positions(observations: Tensor) -> Tensor:
    position, angle = observations[:, 0], observations[:, 1]
    return ~((position.abs() <= 2.4) & (angle.abs() <= math.radians(12)))


def _acrobot(observations: Tensor) -> Tensor:
    cos_1, sin_1, cos_2, sin_2 = observations[:, :4].unbind(dim=1)
    tip_height = -cos_1 - (cos_1 * cos_2 - sin_1 * sin_2)
    return tip_height > 1


def _hopper(observations: Tensor) -> Tensor:
    height, angle = observations[:, 0], observations[:, 1]
    return ~((height > 0.7) & (angle.abs() < 0.2) & (observations[:, 1:].abs() < 100).all(dim=1))


def _walker2d(observations: Tensor) -> Tensor:
    height, angle = observations[:, 0], observations[:, 1]
    return ~((height > 0.8) & (height < 2) & (angle.abs() < 1))


def _ant(observations: Tensor) -> Tensor:
    height = observations[:, 0]
    return ~((height >= 0.2) & (height <= 1))


_RULES: dict[str, EndingRule] = {
    "never": _never,
    "cartpole": _cartpole,
    "cartpole_positions": _cartpole_positions,
    "acrobot": _acrobot,
    "hopper": _hopper,
    "walker2d": _walker2d,
    "ant": _ant,
}
for _rule in _RULES.values():
    vars(_rule)["is_portable"] = True  # so rollouts on a GPU do not copy their states to the CPU for it
