"""From a task to its simulator."""

from dataclasses import asdict
from typing import Any

from datamodules.errors import InputError
from ope_bench.tasks.fields import from_fields
from ope_bench.tasks.simulators.base import Simulator
from ope_bench.tasks.simulators.lqg import LinearQuadratic
from ope_bench.tasks.simulators.tabular import Tabular
from ope_bench.tasks.task import Task

SOLVED: dict[str, type[Simulator]] = {"tabular": Tabular, "lqg": LinearQuadratic}


def make_simulator(task: Task) -> Simulator:
    try:
        if task.simulator in SOLVED:
            return from_fields(SOLVED[task.simulator], task.options, "options.")
        from ope_bench.tasks.simulators.gym import gym_simulator

        return gym_simulator(task.simulator, task.options, list(SOLVED))
    except InputError as error:
        raise InputError(f"Task '{task.name}': {error}") from error


def simulator_recipe(task: Task) -> dict[str, Any]:
    """All that decides how the simulator behaves. An option left at its default counts as given."""
    simulator = make_simulator(task)
    options = asdict(simulator) if isinstance(simulator, Tabular | LinearQuadratic) else task.options
    return {"name": task.simulator, "options": options, "version": simulator.version}
