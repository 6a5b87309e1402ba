"""The hashes that say whether two estimators, or two fits, are the same."""

import hashlib
import inspect
import uuid
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.files.storage import digest, file_sha256
from datamodules.images.frames import Frames
from datamodules.log import Log
from datamodules.problem import Problem
from lightning_modules.settings import declared_settings, plain
from lightning_modules.stage import Stage, is_built_in
from ope_bench.fitting.first_release import FIRST_RELEASE


def identity(stage: Stage, every_stage: bool = False) -> str:
    """Return a hash of a stage's name, version, settings and stages, and of its code if that is a user's.

    A stage that was added to a released estimator counts once its version rises. For a checkpoint, which
    holds the weights of all that train, give `every_stage`.
    """
    released = None if every_stage or _user_code(stage) else FIRST_RELEASE["stages"].get(stage.stable_name)

    def trains(part: Stage) -> bool:
        return every_stage and hasattr(part, "spec") and part.wanted_steps() > 0

    def counts(name: str, part: Stage) -> bool:
        was_counted = (released is None or name in released) and (trains(part) or not part.added_later)
        return was_counted or any(map(_raised_versions, part.all_stages()))

    stages = ((name, part) for name, part in stage.stages.items() if isinstance(part, Stage))
    parts = [identity(part, every_stage) for name, part in stages if counts(name, part)]
    settings = sorted(_counted(type(stage), plain(stage.settings)).items())
    versions = _raised_versions(stage) + (_raised_versions(stage, "fit_version") if trains(stage) else [])
    return digest([stage.stable_name, _user_code(stage), repr(settings), parts, *versions])


def policy_free_key(stage: Stage) -> str | None:
    """Return a hash of all that an attached stage's fit depends on, or None if the policies shape it."""
    stages, problem = list(stage.all_stages()), stage.problem
    if any(each.depends_on_policies for each in stages):
        return None
    steps = [each.wanted_steps() for each in stages]
    facts = [identity(stage, every_stage=True), steps, problem.seed, problem.spec.has_ending_rule]
    if any(map(_user_code, stages)):  # ours are tested to read none of these
        facts += [problem.gamma, problem.horizon, rule_endings(problem)]
    return digest([*facts, log_hash(_without_memories(problem))])


def rule_endings(problem: Problem) -> list | None:
    """Return the logged steps that the ending rule would end, which stand for the rule in a hash."""
    arrivals = (batch.next_observations for batch in problem.data.chunks())
    return [problem.ends(chunk).nonzero().tolist() for chunk in arrivals] if problem.termination else None


def _counted(kind: type[Stage], settings: dict[str, Any]) -> dict[str, Any]:
    left_out = {
        name
        for name, (owner, parameter) in declared_settings(kind).items()
        if is_built_in(owner)
        and name not in FIRST_RELEASE["settings"].get(getattr(owner, "stable_name", None), ())
        and settings.get(name) == plain(parameter.default)
    }
    return {name: value for name, value in settings.items() if name not in left_out}


def _raised_versions(stage: Stage, name: str = "version") -> list[int]:
    """Return its class's and its bases' versions other than 1: a subclass's own must not hide a base's."""
    versions = (vars(kind).get(name, 1) for kind in type(stage).__mro__ if is_built_in(kind))
    return [version for version in versions if version != 1]


def _user_code(stage: Stage) -> str | None:
    theirs = (kind for kind in type(stage).__mro__ if issubclass(kind, Stage) and not is_built_in(kind))
    return "".join(map(_code_hash, theirs)) or None


def _code_hash(kind: type) -> str:
    try:
        return file_sha256(Path(inspect.getfile(kind)))
    except (TypeError, OSError):  # typed at a prompt
        return _random_name(kind)


@cache
def _random_name(kind: type) -> str:
    return uuid.uuid4().hex


def _without_memories(problem: Problem) -> Log:
    """Return the log of states, less the columns that only the policies with memory add."""
    log, layout = problem.log, problem.states
    return replace(log, observations=log.observations[:, : layout.markov_size]) if layout.remembering else log


def log_hash(log: Log) -> str:
    """Hash every array in its order. `Log.fingerprint` leaves out the order and the endings."""
    hasher = hashlib.sha256(repr(log.action_space).encode())
    for field in fields(log):
        array = getattr(log, field.name)
        if isinstance(array, np.ndarray | Frames):
            hasher.update(f"{field.name}{array.dtype}{array.shape}".encode())
            hasher.update(array.digest if isinstance(array, Frames) else np.ascontiguousarray(array).data)
    return hasher.hexdigest()
