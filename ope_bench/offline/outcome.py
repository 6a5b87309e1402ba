"""The record of one learned policy, and the results.csv that holds such records."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Outcome:
    """One method on one log with one seed. The measured fields are None if it failed."""

    task: str
    dataset: str
    estimator: str  # the method
    seed: int
    status: str = "ok"
    mean_return: float | None = None  # undiscounted, with drawn actions
    return_se: float | None = None  # over episodes
    normalised_score: float | None = None
    steady_return: float | None = None  # with the policy's noise turned off
    steady_score: float | None = None
    log_score: float | None = None  # of the log's own episodes
    episodes: int | None = None
    seconds: float | None = None  # of training, with shared stages counted in full
    alpha_model: float | None = None
    alpha_policy: float | None = None
    warnings: str = ""
    suite: str = ""
    profile: str = ""
    data_hash: str = ""
    recipe: str = ""
    settings: str = ""
    version: str = ""
    hardware: str = ""
    command: str = ""
    curve: list[tuple[int, float]] = field(default_factory=list)  # updates, and the normalised score there


def to_csv(outcomes: Sequence[Outcome]) -> str:
    """Every field but the curve."""
    names = [each.name for each in fields(Outcome) if each.name != "curve"]
    text = io.StringIO()
    writer = csv.DictWriter(text, [*names, "format_version"], extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(asdict(outcome) | {"format_version": FORMAT_VERSION} for outcome in outcomes)
    return text.getvalue()
