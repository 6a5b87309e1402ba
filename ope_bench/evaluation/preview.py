"""First estimates, for a user who waits for the report."""

import copy
from collections.abc import Iterable

import torch

from datamodules.batches.seeding import seeded
from datamodules.files.text import amount, listed, printable
from datamodules.progress import progress
from lightning_modules.estimator import Estimator
from lightning_modules.stage import Stage, is_built_in
from ope_bench.fitting.pipeline import Pipeline


def preview(pipeline: Pipeline, blank: Estimator) -> None:
    """Name the fits to come. If a part values the same policies, fit it first and show its values.

    The pipeline keeps that fit for the whole method, so nothing is trained twice. A user's own class
    keeps its order of fits, which it may rely on.
    """
    problem, method = pipeline.problem, copy.deepcopy(blank)
    method.attach(problem)
    stages = [stage for stage in method.all_stages() if stage.wanted_steps()]
    if len(stages) < 2 or any(method.refusals(problem)):
        return
    progress.info("It needs %d fits: %s", len(stages), listed([type(stage).__name__ for stage in stages]))
    parts = (stage for stage in stages if isinstance(stage, Estimator) and stage is not method)
    first = next((part for part in parts if part.spec.policies == problem.spec.policies), None)
    if first is None or not is_built_in(type(method)):
        return
    if isinstance(first.state_source, Stage):
        pipeline.fit(first.state_source)
    pipeline.fit(first)
    with torch.no_grad(), seeded(problem.seed, "estimate"):
        by_start = first.values_from(first.problem.data.starts)
    if by_start is not None:
        values = (by_start.double().mean(dim=1) + problem.value_offset).tolist()
        title = f"First estimate, by {type(first).__name__} alone and unchecked"
        show(title, zip(problem.spec.policies, values, strict=True))


def show(title: str, values: Iterable[tuple[str, float | None]]) -> None:
    """Log the policies' values, highest first."""
    ranked = sorted(((value, policy) for policy, value in values if value is not None), reverse=True)
    if ranked:
        spelt = [f"{printable(policy)} {amount(value, 3)}" for value, policy in ranked]
        progress.info("%s: %s", title, listed(spelt))
