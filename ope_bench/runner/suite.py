"""A suite as plain data: its file, then its profile, then the overrides that were typed."""

import importlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from types import ModuleType
from typing import Any

from datamodules.errors import InputError, reading, unknown
from ope_bench.config import conf_files
from ope_bench.config.fields import from_fields, require, require_at_least, require_known
from ope_bench.config.overrides import merged, parse_overrides
from ope_bench.runner.sweep import add_points

EXPERIMENTS = {"values": "ope_bench.runner.values", "offline-rl": "ope_bench.offline.experiment"}
LAUNCHERS = ("local", "slurm")
STATES = ("observation", "auto", "history", "simulator")
PROFILES = ("cpu", "paper")


@dataclass
class Slurm:
    """What each SLURM job asks for, and how many cells it takes.

    Args:
        partition: By default, the cluster's own.
        minutes: A job's time limit. Shortly before it, the job is requeued.
        cpus: Cores, each with a worker unless the suite's `workers` is set.
        gpus: The job's workers share them.
        memory_gb: By default, the cluster's own.
        jobs: The most that are queued or running at once.
        requeues: How often a job that runs out of time is requeued, and a killed job's cells are sent again.
        setup: Shell lines to run first, such as `module load cuda`.
        options: Any other of sbatch's, such as `account` or `qos`.
    """

    partition: str = ""
    minutes: int = 240
    cpus: int = 1
    gpus: int = 0
    memory_gb: int = 0
    jobs: int = 32
    cells_per_job: int = 8
    requeues: int = 3
    setup: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)


@dataclass
class Suite:
    """What to run, and how.

    Args:
        tasks: Shipped names or YAML files. A name in an override keeps the sizes that it has here.
        estimators: Shipped names, class paths, YAML files, or names from `variants`.
        datasets: Each task runs those of them that it has. By default, its first.
        policies: Each task's targets to evaluate. By default, all.
        ending_rules: Whether model-based estimators are given the tasks' ending rules.
        individual_mse: Whether to score the values of single start states too.
        later_mse: The same for states from later in each target's own episodes, on dm_control's tasks.
        intervals: Whether estimators that give no intervals get them, by resampling and fitting again.
        variants: From a new name to the estimator that it stands for, whose settings it starts from.
        only: By estimator, the logs that it is kept to, as TASK/DATASET, where * matches anything.
        settings: By estimator.
        task_settings: By task and then by estimator; they come on top of `settings`.
        profile: Which entry of `profiles` applies.
        profiles: By name, keys that replace the file's own.
        workers: Processes. By default, one for each CPU core, or a few for each GPU.
        launcher: `local`, or `slurm` with the keys under `slurm`.
        timeout: Seconds after which a cell counts as hung.
        state: With `auto`, a test on each log decides how much of its past the estimators see. With
            `history`, they see the last 3 steps. With `simulator`, they see the state behind its images.
        states: By estimator, another `state`.
        sweep: By estimator and setting, the values to try. The best combination is then run on `seeds`.
        tuning_seeds: The seeds on which a sweep chooses.
    """

    tasks: list[str]
    estimators: list[str]
    seeds: list[int] = field(default_factory=lambda: [0])
    datasets: list[str] = field(default_factory=list)
    policies: list[str] = field(default_factory=list)
    ending_rules: bool = True
    individual_mse: bool = False
    later_mse: bool = False
    intervals: bool = False
    variants: dict[str, str] = field(default_factory=dict)
    only: dict[str, list[str]] = field(default_factory=dict)
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    task_settings: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    experiment: str = "values"
    profile: str = "cpu"
    profiles: dict[str, dict[str, Any]] = field(default_factory=dict)
    workers: int = 0
    launcher: str = "local"
    slurm: Slurm = field(default_factory=Slurm)
    timeout: float = 24 * 3600.0
    state: str = "observation"
    states: dict[str, str] = field(default_factory=dict)
    sweep: dict[str, dict[str, list[Any]]] = field(default_factory=dict)
    tuning_seeds: list[int] = field(default_factory=lambda: [100])

    def import_experiment(self) -> ModuleType:
        """Return the experiment's module, which has CONF_FOLDER, METHOD, run_cell, failed_rows, publish."""
        return importlib.import_module(EXPERIMENTS[self.experiment])

    def runs(self, estimator: str, task: str, dataset: str) -> bool:
        return any(matches(each, f"{task}/{dataset}") for each in self.only.get(estimator, ["*"]))

    def settings_for(self, estimator: str, task: str) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for name in (self.variants.get(estimator, estimator), estimator):
            for layer in (self.settings, self.task_settings.get(task, {})):
                settings = merged(settings, layer.get(name, {}))
        return settings


def matches(pattern: str, log: str) -> bool:
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), log, re.DOTALL) is not None


def load_suite(source: str, arguments: Sequence[str] = ()) -> Suite:
    path = conf_files.find("suite", source)
    content, overrides = conf_files.read(path), parse_overrides(arguments)
    with reading(path):
        own = _suite(content)
        profile = str(overrides.get("profile", own.profile))
        content = merged(content, own.profiles.get(profile, {}))
        sized = {task.partition("@")[0]: task for task in _suite(content).tasks}
    suite = _suite(merged(content, overrides))
    if "tasks" in overrides:
        suite.tasks = list(dict.fromkeys(sized.get(task, task) for task in suite.tasks))
    known = {*PROFILES, *suite.profiles}
    is_own_label = suite.profile == own.profile and not get_close_matches(own.profile, known, cutoff=0.65)
    if suite.profile not in known and not is_own_label:
        raise unknown("profile", suite.profile, known)
    if suite.profile not in (*suite.profiles, own.profile):
        raise InputError(
            f"{path} has no profile '{suite.profile}'. Leave the key out to run '{own.profile}'."
        )
    add_points(suite)
    return suite


def rerun_command(source: str, arguments: Sequence[str], **cell: str | int) -> str:
    """Return the command that runs one cell again. `cell` has a value for each of the suite's lists."""
    dropped = (*cell, "workers", "launcher", "slurm", "timeout")
    kept = [argument for argument in arguments if re.split("[.=]", argument)[0] not in dropped]
    return shlex.join(["ope-bench", "run", source, *kept, *(f"{key}=[{one}]" for key, one in cell.items())])


def _suite(content: dict[str, Any]) -> Suite:
    lists = ("tasks", "estimators", "seeds", "datasets", "policies", "tuning_seeds")
    content = {key: value for key, value in content.items() if value is not None}
    content |= {key: [content[key]] for key in lists if isinstance(content.get(key), str | int)}
    suite = from_fields(Suite, content)
    for key in lists:
        setattr(suite, key, list(dict.fromkeys(getattr(suite, key))))
    for key in ("tasks", "estimators", "seeds", "tuning_seeds"):
        require(bool(getattr(suite, key)), key, [], "at least one")
    for key in ("seeds", "tuning_seeds"):
        require(min(getattr(suite, key)) >= 0, key, getattr(suite, key), "whole numbers, 0 or more")
    require(not suite.sweep or suite.experiment == "values", "sweep", suite.sweep, "none for offline RL")
    require(suite.workers >= 0, "workers", suite.workers, "1 or more")
    require(suite.timeout > 0, "timeout", suite.timeout, "seconds, above 0")
    require_at_least(suite.slurm, "slurm.", minutes=5, cpus=1, gpus=0, memory_gb=0)
    require_at_least(suite.slurm, "slurm.", jobs=1, cells_per_job=1, requeues=0)
    require_known("experiment", [suite.experiment], EXPERIMENTS)
    require_known("launcher", [suite.launcher], LAUNCHERS)
    require_known("state", [suite.state, *suite.states.values()], STATES)
    return suite
