"""From a user's log to one policy, with no simulator: train on some episodes, and choose on the others."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from datamodules.batches.blocks import dealt
from datamodules.errors import InputError
from datamodules.files.storage import digest, make_folder
from datamodules.files.text import listed
from datamodules.log import Log
from datamodules.policies.candidate import EndingRule
from datamodules.policies.file import save_policy
from datamodules.policies.network import NetworkPolicy
from datamodules.problem import Problem
from datamodules.progress import progress
from lightning_modules.estimator import Estimator
from lightning_modules.offline.learner import Learner
from ope_bench.evaluation.evaluate import check_settings, evaluate
from ope_bench.evaluation.report import Report
from ope_bench.fitting.keys import log_hash, rule_endings
from ope_bench.fitting.methods import make
from ope_bench.fitting.pipeline import Pipeline
from ope_bench.offline.rollouts import POLICY_FILE

METHODS = ("bc", "rp", "repb_sde")
HELD_OUT_EVERY = 3  # one episode in this many is kept from training
MIN_EPISODES = 2 * HELD_OUT_EVERY


class Choice(NamedTuple):
    name: str | None  # None if no snapshot has a value
    beats_logger: bool  # surely
    snapshots: dict[str, NetworkPolicy]
    report: Report

    def __str__(self) -> str:
        if self.name is None:
            return "No snapshot has a value, so none is chosen."
        if self.beats_logger:
            return f"Chosen: {self.name}, which is safely better than the logging policy."
        if self.report.verdict and (sure := self.report.verdict.better_than_logger):
            return f"{self.name} has the highest estimate, but the gain is sure only for {listed(sure)}."
        return f"No snapshot is surely better than the logging policy. {self.name} has the highest estimate."


def learn(
    log: Log,
    out: Path,
    methods: Sequence[str] = METHODS,
    gamma: float = 0.99,
    seed: int = 0,
    *,
    horizon: int | None = None,
    termination: EndingRule | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
) -> Choice:
    """Train each method, value its later snapshots with `auto` on held-out episodes, and choose one.

    Args:
        out: A folder for the chosen policy, the snapshots, the report and checkpoints to go on from.
        gamma: The discount of the values. A method trains with its own.
        horizon: Value this many steps only. With `gamma` 1, a late failure then counts in full.
        settings: By method, and for `auto`.
    """
    check_settings(settings := settings or {}, [*methods, "auto"])
    make("auto", own := settings.get("auto", {}), Estimator)  # a wrong setting shows before any training
    learners = {name: make(name, settings.get(name, {}), Learner, "offline") for name in methods}
    training, held_out = split(log, seed)
    Problem(held_out, None, gamma, termination, seed, horizon)  # refuses a discount that the log cannot have
    problem = Problem(training, None, termination=termination, seed=seed)
    for learner in learners.values():
        learner.attach(problem)  # may refuse the log

    key = digest([log_hash(training), seed, rule_endings(problem)])
    pipeline, snapshots = Pipeline(problem, make_folder(out) / "stages", key), {}
    for name, learner in learners.items():
        progress.info("Learning with %s", name)
        pipeline.fit(learner)
        for step, policy in (learner.earlier_policies() | {learner.steps_done: learner.policy()}).items():
            if 2 * step >= learner.steps_done:
                snapshots[f"{Path(name).stem}-{step}"] = policy
    for name, policy in snapshots.items():
        save_policy(policy, out / "snapshots" / f"{name}.safetensors")

    options: dict[str, Any] = {"termination": termination, "settings": {"auto": own}, "out": out}
    report = evaluate(held_out, snapshots, ["auto"], gamma, seed, horizon=horizon, **options)
    choice = Choice(*choose(report), snapshots, report)
    (out / POLICY_FILE).unlink(missing_ok=True)
    if choice.name:
        notes = {"snapshot": choice.name, "beats_logger": choice.beats_logger}
        save_policy(snapshots[choice.name], out / POLICY_FILE, notes)
    return choice


def split(log: Log, seed: int) -> tuple[Log, Log]:
    """Return the episodes to train on and those to choose on. Both span the log, whose logger may change."""
    if log.episodes < MIN_EPISODES:
        raise InputError(
            f"The log has {log.episodes} episodes, too few to hold some out. Give {MIN_EPISODES} or more."
        )
    is_held_out = dealt(log.episodes, HELD_OUT_EVERY, seed) == 0
    training, held_out = (
        log.select_episodes(np.flatnonzero(each))[0] for each in (~is_held_out, is_held_out)
    )
    return training, held_out


def choose(report: Report) -> tuple[str | None, bool]:
    """Return the policy with the highest estimate, and whether it surely beats the logger.

    Preferring a sure one would often give a clone, whose interval is narrow and whose gain is slight.
    """
    values = {row.policy: row.value for row in report.estimates if row.value is not None}
    best = max(values, key=values.__getitem__, default=None)
    return best, report.verdict is not None and best in report.verdict.better_than_logger
