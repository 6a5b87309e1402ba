"""Keeps each policy's rollouts in a cached model, so that one more policy costs only its own."""

import inspect
import io
from pathlib import Path

import torch
from torch import Tensor

from datamodules.files.storage import digest, file_sha256
from datamodules.policies.candidate import Candidate
from datamodules.policies.network import NetworkPolicy
from datamodules.problem import Problem
from datamodules.progress import progress
from lightning_modules.estimators.model import Model
from lightning_modules.world_models.returns import RolloutSummary, summarise_rollouts
from lightning_modules.world_models.rollouts import WorldModel
from ope_bench.fitting.cache import FitCache
from ope_bench.fitting.keys import policy_free_key, rule_endings

VERSION = 2  # raise it when the same fit gives other rollouts


class CachedRollouts:
    """Stands in for `summarise_rollouts`.

    Rollouts leave the log, so what a policy does on the log cannot name them. Only a policy that its weights
    describe in full takes part.
    """

    def __init__(self, model: Model, cache: FitCache) -> None:
        self.cache, problem = cache, model.problem
        self.facts = [policy_free_key(model), _rule_key(problem), problem.gamma, problem.horizon, VERSION]

    def __call__(
        self, model: WorldModel, policy: Candidate, starts: Tensor, problem: Problem, thins: bool
    ) -> RolloutSummary:
        if type(policy.policy) is not NetworkPolicy or not all(self.facts[:2]):
            return summarise_rollouts(model, policy, starts, problem, thins=thins)
        key = digest([self.facts, policy.policy.fingerprint, starts.tolist(), thins])
        name = f"Rollouts-{key}.ckpt"
        if saved := self.cache.find(name):
            progress.info("Reusing the rollouts of %s", policy.name)
            values, *rest = saved["ope_bench"]
            return RolloutSummary(values.to(starts.device), *rest)
        summary = summarise_rollouts(model, policy, starts, problem, thins=thins)
        torch.save({"ope_bench": list(summary)}, content := io.BytesIO())
        self.cache.keep(name, content.getvalue())
        return summary


def _rule_key(problem: Problem) -> str | None:
    """Return a hash of the ending rule's file, variables and logged endings, if it is a plain function."""
    rule = problem.termination
    if rule is None:
        return "no rule"
    if not inspect.isfunction(rule) or not (file := Path(rule.__code__.co_filename)).is_file():
        return None
    code = rule.__code__
    variables = code.co_code, code.co_consts, rule.__defaults__, inspect.getclosurevars(rule)[:2]
    return digest([file_sha256(file), repr(variables), rule_endings(problem)])
