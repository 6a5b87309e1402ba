"""Offline RL's results as a page."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from ope_bench.leaderboard.remarks import commands
from ope_bench.offline import published
from ope_bench.offline.summary import by_log, by_method, mean_of, sweep_of
from ope_bench.pages.blocks import FILES, Image, Page, Section, Table
from ope_bench.pages.grouping import group
from ope_bench.results.record import OfflineResult

FORMAT_VERSION = 1  # of leaderboard.json
CURVES, SWEEP = "curves.png", "sweep.png"


def page_of(results: Sequence[OfflineResult]) -> Page:
    def stated(column: str) -> str:
        return " and ".join(dict.fromkeys(getattr(result, column) for result in results))

    main, *others = _sections(results)
    return Page(
        kind="leaderboard",
        title=f"{stated('suite')}, profile {stated('profile')}",
        introduction="",
        sections=[main, *(replace(each, media=FILES) for each in others)],
        footer=f"Run with ope-bench {stated('version')} on {stated('hardware')}.",
        document={"format_version": FORMAT_VERSION, "cells": [asdict(result) for result in results]},
        image_files=[CURVES, SWEEP],
    )


def _sections(results: Sequence[OfflineResult]) -> list[Section]:
    """Return the sections, the main table first. It leaves out the variants that make up a sweep of α."""
    from ope_bench.offline import figures  # matplotlib is slow to import

    swept = [each for on_log in by_log(results).values() if len(sweep_of(on_log)) > 1 for each in on_log]
    points = (seeds for on_log in by_log(swept).values() for seeds in sweep_of(on_log).values())
    only_swept = {each.cell for seeds in points for each in seeds if each.variant_of}
    main = _under_method_names([each for each in results if each.cell not in only_swept] or results)
    failures = [[*map(str, each.cell), each.warnings] for each in results if each.status != "ok"]
    return [
        Section(
            "Normalised scores",
            [_scores(main, "normalised_score")],
            "0 is a random policy and 100 an expert. Actions are drawn from the policy. "
            "± is the standard error over seeds, and 'log' is the score of the log's own episodes. "
            "On D4RL's logs, published scores are in brackets.",
        ),
        Section(
            "With the policies' noise turned off",
            [_scores(main, "steady_score")],
            "The same policies, taking the squashed mean of their Gaussians.",
        ),
        Section(
            "Learning curves",
            [Image(CURVES, lambda: figures.learning_curves(main))],
            "Bands are standard errors over seeds. RepB-SDE's curve is that of its second policy.",
        ),
        Section(
            "The effect of α_M and α_π",
            [_sweep(swept), Image(SWEEP, lambda: figures.alpha_sweep(swept))] if swept else [],
            "RepB-SDE's normalised score. With both at 0 it is RP.",
        ),
        Section(
            "Failures",
            [Table.of(["Task", "Dataset", "Method", "Seed", "Reason"], failures, texts=5)],
            "A failed seed voids its mean.",
        ),
        _published(),
        commands(results),
    ]


def _under_method_names(results: Sequence[OfflineResult]) -> list[OfflineResult]:
    """Give a variant that replaces its method that method's name, unless the name is taken on its log."""

    def column(result: OfflineResult) -> tuple[str, str, str]:
        return result.task, result.dataset, result.variant_of if result.stands_in else result.estimator

    is_free = {key: len(by_method(own)) == 1 for key, own in group(results, column).items()}
    return [replace(each, estimator=column(each)[2]) if is_free[column(each)] else each for each in results]


def _scores(results: Sequence[OfflineResult], column: str) -> Table:
    methods, rows = list(by_method(results)), []
    for log, on_log in by_log(results).items():
        seeds = len({each.seed for each in on_log})
        texts = {
            method: f"{mean_of(own, column)}" + (f", on {len(own)} of the seeds" if len(own) < seeds else "")
            for method, own in by_method(on_log).items()
        }
        if column == "normalised_score":
            for method, score in zip(published.METHODS, published.SCORES.get(log, ()), strict=False):
                texts[method] = f"{texts.get(method, '–')} ({score})"
        log_scores = {each.seed: each for each in on_log if each.log_score is not None}.values()
        own = f"{mean_of(log_scores, 'log_score').value:.1f}" if log_scores else ""
        rows.append([*log, str(seeds), *(texts.get(method, "") for method in methods), own])
    return Table.of(["Task", "Dataset", "Seeds", *methods, "log"], rows, texts=2)


def _sweep(results: Sequence[OfflineResult]) -> Table:
    rows = [
        [*log, f"{alpha_model:g}", f"{alpha_policy:g}", str(mean_of(seeds))]
        for log, on_log in by_log(results).items()
        for (alpha_model, alpha_policy), seeds in sweep_of(on_log).items()
    ]
    return Table.of(["Task", "Dataset", "α_M", "α_π", "Score"], rows, texts=2)


def _published() -> Section:
    rows = [[*log, *scores] for log, scores in published.SCORES.items()]
    return Section(
        "Published scores",
        [Table.of(["Task", "Dataset", *published.METHODS, "best model-free"], rows, texts=2)],
        "From Lee, Lee and Kim, 'Representation Balancing Offline Model-based Reinforcement Learning': "
        "D4RL's logs, the v2 simulators, 1.5 million updates or more, and 5 runs. "
        "Scores on other logs do not compare.",
    )
