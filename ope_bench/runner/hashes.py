"""The hashes of a cell's problem. They are taken when it is planned, and again when its turn comes."""

from pathlib import Path

from datamodules.files.storage import digest, file_sha256
from datamodules.policies.programs import source_sha256
from datamodules.readers.names import locate
from ope_bench.fitting.first_release import FIRST_RELEASE, LATER_LOGS, counted_fields
from ope_bench.tasks.logs import log_recipe
from ope_bench.tasks.task import Task


def source_hashes(task: Task, dataset: str) -> list[str]:
    """Return the hashes of the files that a log is read from. There are none if it is generated."""
    if not (source := task.datasets[dataset].source):
        return []
    place = locate(source)
    return [file_sha256(file) for file in sorted([place, *place.rglob("*")]) if file.is_file()]


def problem_hashes(
    task: Task, dataset: str, seed: int, policies: list[str], ending_rule: bool, sources: list[str] | None
) -> dict[str, str]:
    """Return a cell's `recipe` and `problem_key`. `sources` are `source_hashes`, or None with no log."""
    recipe, files = log_recipe(task, dataset, seed), sources
    if sources is not None and (rule_file := task.ending_rule.rpartition(":")[0]):
        files = [*sources, source_sha256(rule_file)]
    facts = counted_fields(task) | {"training": None}  # the policies count, and not how they were made
    later = set(LATER_LOGS.get(task.name, ())) - {dataset}
    facts["datasets"] = {name: log for name, log in facts["datasets"].items() if name not in later}
    key = digest([recipe, files, seed, facts, policies, ending_rule, FIRST_RELEASE["version"]])
    if sources and not Path(task.datasets[dataset].source).expanduser().is_file():
        recipe = digest([recipe, sources])  # it holds only the name of a folder or a dataset
    return {"recipe": recipe, "problem_key": key}
