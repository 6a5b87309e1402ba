"""A task's problem. True values never come here: they go to the scoring Callback alone."""

import os
import time
from dataclasses import asdict, replace

from datamodules.errors import InputError
from datamodules.problem import Problem
from lightning_modules.state.search import history_for
from ope_bench.config.fields import require_known
from ope_bench.tasks.endings import ending_rule as rule_of
from ope_bench.tasks.logs import task_log
from ope_bench.tasks.policies import target_policies
from ope_bench.tasks.task import Task, task_from_dict


class TaskDataModule(Problem):
    """One of a task's logs, with its target policies.

    Args:
        task: What `-c task/NAME` fills in.
        dataset: By default, the task's first.
        seed: Draws the log and seeds the training. By default, that of `seed_everything`, or 0.
        policies: The targets to evaluate. By default, all that the dataset is for.
        ending_rule: Whether model-based estimators are given the task's ending rule.
        state: With `auto`, a test on the log decides how much of the past the estimators see. With
            `history`, they see the last 3 steps. With `simulator`, they see the state behind a log's images,
            which shows what their vision costs.
    """

    def __init__(
        self,
        task: Task,
        dataset: str | None = None,
        seed: int | None = None,
        policies: list[str] | None = None,
        ending_rule: bool = True,
        state: str = "observation",
    ) -> None:
        task = task_from_dict(asdict(task))  # checks it
        seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        dataset = dataset or next(iter(task.datasets))
        targets = target_policies(task, dataset)
        allowed = task.dataset(dataset).targets or list(targets)
        require_known(f"{task.name} policy", [*(policies or ()), *allowed], targets)
        chosen = {name: targets[name] for name in policies or allowed if name in allowed}
        if not chosen:
            raise InputError(
                f"The dataset '{dataset}' of {task.name} is for {allowed} alone, not for {policies}. "
                "Choose another dataset, or leave out 'policies'."
            )
        rule = rule_of(task) if ending_rule else None
        log, start = task_log(task, dataset, seed), time.process_time()
        self.whole_log = log
        if state == "simulator":
            if log.policy_observations is None:
                raise InputError(
                    f"state is 'simulator', but the log of {task.name} has no state behind its observations. "
                    "Give auto, observation or history."
                )
            log = replace(log.as_policies_see(), policy_observations=None)
        history = history_for("observation" if state == "simulator" else state, log, seed)
        self.state_seconds = time.process_time() - start
        horizon = task.horizon if task.finite_horizon or task.gamma == 1 else None
        super().__init__(log, chosen, task.gamma, rule, seed, horizon, history=history)
        self.task = task
        self.config = {
            "task": asdict(task),
            "dataset": dataset,
            "seed": seed,
            "policies": policies,
            "ending_rule": ending_rule,
            "state": state,
        }
