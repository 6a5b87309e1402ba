"""True values: exact where the simulator is solved, and otherwise from cached rollouts."""

import json
import logging
import math
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from datamodules.policies.candidate import Candidate
from datamodules.policies.network import NetworkPolicy
from datamodules.storage import digest, write_text
from ope_bench.tasks.cache import cached_file
from ope_bench.tasks.policies import target_networks
from ope_bench.tasks.rollouts import ROLLOUT_VERSION, discounted_returns
from ope_bench.tasks.simulators.base import Simulator, SolvedSimulator
from ope_bench.tasks.simulators.choice import make_simulator, simulator_recipe
from ope_bench.tasks.task import Task

logger = logging.getLogger("ope_bench")

TRUTH_SEED = 2**40  # far from any seed of a log


@dataclass(frozen=True)
class TrueValue:
    value: float
    standard_error: float  # 0 if the value is exact


def true_values(task: Task) -> dict[str, TrueValue]:
    """Each target's expected discounted return over the task's horizon, whatever the logs' time limits."""
    if (tail := task.gamma**task.horizon) > 0.01:
        logger.warning(
            "%s: a horizon of %d leaves out %.0f%% of the discount's weight; raise it",
            *(task.name, task.horizon, 100 * tail),
        )
    simulator = make_simulator(task)
    return {name: _true_value(task, simulator, name, policy) for name, policy in target_networks(task).items()}


def _true_value(task: Task, simulator: Simulator, name: str, policy: NetworkPolicy) -> TrueValue:
    exact = simulator.value(policy, task.gamma, task.horizon) if isinstance(simulator, SolvedSimulator) else None
    if exact is not None:
        return TrueValue(exact, 0.0)
    rollouts = (task.truth_episodes, task.gamma, task.horizon)

    def write(path: Path) -> None:
        logger.info("%s: rolling out %d episodes for the true value of %s", task.name, rollouts[0], name)
        candidate = Candidate(name, policy, simulator.action_space)
        returns = discounted_returns(simulator, candidate, *rollouts, np.random.default_rng(TRUTH_SEED))
        value = TrueValue(float(returns.mean()), float(returns.std(ddof=1) / math.sqrt(len(returns))))
        write_text(path, json.dumps(asdict(value)))

    recipe = digest([ROLLOUT_VERSION, TRUTH_SEED, simulator_recipe(task), policy.fingerprint, rollouts])
    return TrueValue(**json.loads(cached_file(f"truth/{recipe}.json", write).read_bytes()))
