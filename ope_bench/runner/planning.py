"""Turns a suite into its cells. All that can be checked without training is checked here."""

from collections.abc import Collection, Sequence
from itertools import chain, product
from pathlib import Path

from datamodules.errors import InputError, unknown
from datamodules.progress import progress
from ope_bench.config import conf_files
from ope_bench.config.fields import require_known
from ope_bench.config.variations import variation_of
from ope_bench.fitting.keys import identity
from ope_bench.fitting.methods import model_config
from ope_bench.leaderboard.cells import ABLATION_MARK
from ope_bench.runner.cell import Cell
from ope_bench.runner.hashes import problem_hashes, source_hashes
from ope_bench.runner.suite import Suite, matches, rerun_command
from ope_bench.runner.sweep import points_of
from ope_bench.runner.work import make_method
from ope_bench.tasks.endings import ending_rule
from ope_bench.tasks.policies import target_policies
from ope_bench.tasks.task import Task, load_task, with_variation


def plan(suite: Suite, source: str, arguments: Sequence[str], out: Path) -> list[Cell]:
    """Return a suite's cells: the main comparison, then the ablations, then the mixed logs.

    Each goes estimator by estimator, so that workers seldom wait for a log or a stage that another is making.
    """
    tasks = {name: load_task(name) for name in suite.tasks}
    _check_names(suite, tasks.values())
    methods: dict[tuple[str, str], dict] = {}
    for estimator, task in product(suite.estimators, tasks.values()):
        method = make_method(suite, estimator, task)
        methods[estimator, task.name] = {"model": model_config(method), "identity": identity(method)}
    problems = []
    for (name, task, dataset, files), seed in product(_logs(suite, tasks), suite.seeds):
        hashes = problem_hashes(task, dataset, seed, suite.policies, suite.ending_rules, files)
        problems.append((name, task, dataset, seed, hashes))
    cells = []
    for estimator, (name, task, dataset, seed, hashes) in product(suite.estimators, problems):
        if suite.runs(estimator, task.name, dataset):
            command = rerun_command(
                source, arguments, tasks=name, datasets=dataset, estimators=estimator, seeds=seed
            )
            facts: dict = methods[estimator, task.name] | hashes | {"command": command, "out": out}
            cells.append(Cell(suite, Path(source).stem, task, dataset, estimator, seed, **facts))
    if not cells:
        raise InputError("The key 'only' keeps these estimators off these logs. Choose others, or change it.")
    return sorted(cells, key=lambda cell: (cell.is_mixed, ABLATION_MARK in cell.estimator))


def _check_names(suite: Suite, tasks: Collection[Task]) -> None:
    names = [task.name for task in tasks]
    if len(set(names)) < len(names):
        raise InputError(f"Two of the tasks {suite.tasks} have the same name. Rename one in its file.")
    methods = conf_files.shipped(suite.import_experiment().CONF_FOLDER)
    estimators = {*methods, *suite.variants, *suite.variants.values(), *suite.estimators}
    for key in ("settings", "states", "only"):
        require_known(f"estimator under '{key}'", getattr(suite, key), estimators)
    for name, grid in suite.sweep.items():  # a misspelt one would leave its estimator untuned
        if {name, *points_of(name, grid)}.isdisjoint(suite.estimators) and name not in suite.variants:
            require_known("estimator under 'sweep'", [name], {*methods, *suite.estimators})
    require_known("task under 'task_settings'", suite.task_settings, {*names, *conf_files.shipped("task")})
    for settings in suite.task_settings.values():
        require_known("estimator under 'settings'", settings, estimators)

    shipped = [load_task(name) for name in conf_files.shipped("task")] if suite.datasets or suite.only else []
    logs = {f"{task.name}/{dataset}": dataset for task in (*tasks, *shipped) for dataset in task.datasets}
    unvaried = [(variation_of(name) or [name])[0] for name in suite.datasets if name not in logs.values()]
    require_known("dataset", unvaried, set(logs.values()))
    for pattern in chain(*suite.only.values()):
        if not any(matches(pattern, log) for log in logs):
            raise unknown("log under 'only'", pattern, logs)
    for task in tasks:
        adding = [name for name, dataset in task.datasets.items() if dataset.target_epsilons]
        targets = {name for dataset in [None, *adding] for name in target_policies(task, dataset)}
        require_known(f"{task.name} policy", suite.policies, sorted(targets))
        ending_rule(task)
        if suite.later_mse and task.simulator != "dm_control":
            raise InputError(
                f"Task '{task.name}' has no values beyond its start states. Set later_mse=false."
            )


def _logs(suite: Suite, tasks: dict[str, Task]) -> list[tuple[str, Task, str, list[str] | None]]:
    """Return each log with its files' hashes. A missing one fails only its own cells, unless all are."""
    logs, faults, lacking = [], [], []
    for name, task in tasks.items():
        varied = {each: with_variation(task, each) for each in suite.datasets or list(task.datasets)[:1]}
        datasets = [each for each, own in varied.items() if each in own.datasets]
        if not datasets:
            lacking.append(
                f"Task '{task.name}' has none of the datasets {suite.datasets}. "
                f"Add one of its own, as in datasets=[{next(iter(task.datasets))}]."
            )
            continue
        served = [each for each in datasets if _serves(varied[each], each, suite.policies)]
        if not served:
            raise InputError(
                f"The datasets {datasets} of '{task.name}' are for other targets than {suite.policies}. "
                "Choose other datasets, or leave out 'policies'."
            )
        for dataset in served:
            try:
                files = source_hashes(varied[dataset], dataset)
            except InputError as error:
                files = None
                faults.append(f"{task.name}/{dataset}: {error}")
            logs.append((name, varied[dataset], dataset, files))
    if len(faults) == len(logs):
        raise InputError([*faults, *lacking][0])
    for fault in lacking:
        progress.warning("Warning: %s It is left out.", fault)
    for fault in faults:
        progress.warning("Warning: %s Its cells will fail.", fault)
    return logs


def _serves(task: Task, dataset: str, policies: list[str]) -> bool:
    return not policies or not set(policies).isdisjoint(
        task.datasets[dataset].targets or target_policies(task, dataset)
    )
