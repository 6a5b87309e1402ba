"""What the pages say, in a form that Markdown, HTML and the terminal share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ope_bench.leaderboard.cells import group
from ope_bench.offline import figures, published
from ope_bench.offline.outcome import Outcome
from ope_bench.offline.summary import by_log, by_method, mean_of, sweep_of

FIGURES = CURVES, SWEEP = "curves.png", "sweep.png"


@dataclass
class Section:
    title: str
    caption: str
    table: list[list[str]] = field(default_factory=list)  # the header first
    labels: int = 2  # columns of text, before those of numbers
    figures: dict[str, bytes] = field(default_factory=dict)  # by file name


def sections(outcomes: Sequence[Outcome]) -> list[Section]:
    """The first is the main table. Variants of RepB-SDE that make up a sweep of α are shown there alone."""
    swept = [each for on_log in by_log(outcomes).values() if len(sweep_of(on_log)) > 1 for each in on_log]
    points = (seeds for on_log in by_log(swept).values() for seeds in sweep_of(on_log).values())
    only_swept = {each.cell for seeds in points for each in seeds if each.variant_of}
    main = _in_their_columns([each for each in outcomes if each.cell not in only_swept] or outcomes)
    parts = [
        Section(
            "Normalised scores",
            "0 is a random policy and 100 an expert. Actions are drawn from the policy. "
            "± is the standard error over seeds, and 'log' is the score of the log's own episodes. "
            "On D4RL's logs, published scores are in brackets.",
            _scores(main, "normalised_score"),
        ),
        Section(
            "With the policies' noise turned off",
            "The same policies, taking the squashed mean of their Gaussians.",
            _scores(main, "steady_score"),
        ),
        Section(
            "Learning curves",
            "Bands are standard errors over seeds. RepB-SDE's curve is that of its second policy.",
            figures={CURVES: figures.learning_curves(main)},
        ),
    ]
    if swept:
        parts.append(_sweep(swept))
    if failed := [each for each in outcomes if each.status != "ok"]:
        rows = [[each.task, each.dataset, each.estimator, str(each.seed), each.warnings] for each in failed]
        header = ["Task", "Dataset", "Method", "Seed", "Reason"]
        parts.append(Section("Failures", "A failed seed voids its mean.", [header, *rows], labels=5))
    return [*parts, _published()]


def _in_their_columns(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """A stand-in takes its method's name, unless another on its log would share that."""

    def column(outcome: Outcome) -> tuple[str, str, str]:
        return outcome.task, outcome.dataset, outcome.variant_of if outcome.stands_in else outcome.estimator

    is_free = {key: len(by_method(own)) == 1 for key, own in group(outcomes, column).items()}
    return [replace(each, estimator=column(each)[2]) if is_free[column(each)] else each for each in outcomes]


def _scores(outcomes: Sequence[Outcome], column: str) -> list[list[str]]:
    methods = list(by_method(outcomes))
    table = [["Task", "Dataset", "Seeds", *methods, "log"]]
    for log, on_log in by_log(outcomes).items():
        seeds = len({each.seed for each in on_log})
        cells = {
            method: f"{mean_of(own, column)}" + f", on {len(own)} of the seeds" * (len(own) < seeds)
            for method, own in by_method(on_log).items()
        }
        if column == "normalised_score":
            for method, score in zip(published.METHODS, published.SCORES.get(log, ()), strict=False):
                cells[method] = f"{cells.get(method, '–')} ({score})"
        log_scores = {each.seed: each for each in on_log if each.log_score is not None}.values()
        own = f"{mean_of(log_scores, 'log_score').value:.1f}" if log_scores else ""
        table.append([*log, str(seeds), *(cells.get(method, "") for method in methods), own])
    return table


def _sweep(outcomes: Sequence[Outcome]) -> Section:
    rows = [
        [*log, f"{alpha_model:g}", f"{alpha_policy:g}", str(mean_of(seeds))]
        for log, on_log in by_log(outcomes).items()
        for (alpha_model, alpha_policy), seeds in sweep_of(on_log).items()
    ]
    return Section(
        "The effect of α_M and α_π",
        "RepB-SDE's normalised score. With both at 0 it is RP.",
        [["Task", "Dataset", "α_M", "α_π", "Score"], *rows],
        figures={SWEEP: figures.alpha_sweep(outcomes)},
    )


def _published() -> Section:
    return Section(
        "Published scores",
        "From Lee, Lee and Kim, 'Representation Balancing Offline Model-based Reinforcement Learning': "
        "D4RL's logs, the v2 simulators, 1.5 million updates or more, and 5 runs. "
        "Scores on other logs do not compare.",
        [
            ["Task", "Dataset", *published.METHODS, "best model-free"],
            *([*log, *scores] for log, scores in published.SCORES.items()),
        ],
    )
