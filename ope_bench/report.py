"""What `evaluate` gives back."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len, set_cell_size

from datamodules.storage import write_text
from datamodules.text import listed, printable
from lightning_modules.estimator import Estimate, Part
from ope_bench.notes import note_texts
from ope_bench.verdict import Verdict, amount, interval, percent

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
DIGITS = 5
BOUND_ASSUMES = (
    "The lower bound holds with 95% probability if the logged probabilities are true, the episodes are "
    "independent, and no reward can be below both 0 and the log's lowest."
)


@dataclass(frozen=True, kw_only=True)
class Row:
    """One estimator's value for one policy. Unless `status` is "ok", `warnings` says why there is none."""

    policy: str
    estimator: str
    value: float | None
    low: float | None = None
    high: float | None = None
    status: str
    trust: str | None = None
    warnings: list[str]
    lower_bound: float | None = None
    parts: list[Part] = field(default_factory=list)

    @classmethod
    def of(cls, estimate: Estimate, estimator: str, lower_bound: float | None = None) -> "Row":
        low, high = interval(() if estimate.value is None else estimate.draws)
        return cls(
            policy=estimate.policy,
            estimator=estimator,
            value=estimate.value,
            low=low,
            high=high,
            status=estimate.status,
            trust=estimate.trust,
            warnings=list(estimate.warnings),
            lower_bound=lower_bound,
            parts=[
                part if math.isfinite(part.value or 0) else replace(part, value=None)
                for part in estimate.parts
            ],
        )


@dataclass(frozen=True, kw_only=True)
class Report:
    gamma: float
    horizon: int | None
    seed: int
    estimates: list[Row]
    recommended: str | None = None
    warnings: list[str] = field(default_factory=list)  # about the log
    explanations: dict[str, list[str]] = field(default_factory=dict)  # by estimator, if it had a choice
    verdict: Verdict | None = None  # if some estimator has intervals

    @property
    def lower_bounds(self) -> dict[str, float]:
        return {row.policy: row.lower_bound for row in self.estimates if row.lower_bound is not None}

    @property
    def chances(self) -> dict[str, float]:
        """That each policy is better than the logging policy."""
        return (
            {gain.policy: gain.chance_better for gain in self.verdict.against_logger} if self.verdict else {}
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"format_version": FORMAT_VERSION}

    def to_json(self) -> str:
        return _laid_out(self.to_dict())

    def to_frame(self) -> "pd.DataFrame":
        """A row for each estimate."""
        import pandas as pd

        return pd.DataFrame(self.to_dict()["estimates"]).astype(
            dict.fromkeys(("value", "low", "high", "lower_bound"), float)
        )

    def save(self, folder: Path) -> None:
        write_text(folder / "report.json", self.to_json() + "\n")

    def __str__(self) -> str:
        steps = f", over {self.horizon:,} steps" if self.horizon else ""
        columns = {
            "beats logger": {policy: percent(chance) for policy, chance in self.chances.items()},
            "lower bound": {policy: amount(bound, DIGITS) for policy, bound in self.lower_bounds.items()},
        }
        remarks = [BOUND_ASSUMES] * bool(self.lower_bounds) + [f"The log: {doubt}" for doubt in self.warnings]
        blocks = [
            f"Expected return with gamma {self.gamma:g}{steps}" + " (90% intervals)" * bool(self.verdict),
            table_of(self.estimates, columns),
            "\n".join(map(printable, remarks)),
            conclusion(self.verdict, self.explanations),
        ]
        return "\n\n".join(filter(None, blocks))


def table_of(rows: list[Row], columns: Mapping[str, Mapping[str, str]] | None = None) -> str:
    """Policies down and estimators across, with each warning once, as a numbered note.

    `columns` go on the right: by title, then by policy.
    """
    texts, notes = note_texts(warning for row in rows for warning in row.warnings), dict[str, int]()
    more = {title: own for title, own in (columns or {}).items() if own}
    cells: dict[str, list[str]] = {}
    for row in rows:
        said = dict.fromkeys(texts[warning] for warning in row.warnings)
        marks = "".join(f"[{notes.setdefault(text, len(notes) + 1)}]" for text in said)
        cells.setdefault(row.policy, []).append(f"{_spelt(row)} {marks}".strip())
    grid = [
        ["policy", *dict.fromkeys(printable(row.estimator) for row in rows), *more],
        *(
            [printable(name), *own, *(each.get(name, "") for each in more.values())]
            for name, own in cells.items()
        ),
    ]
    widths = [max(map(cell_len, column)) + 3 for column in zip(*grid, strict=True)]
    lines = ["".join(map(set_cell_size, line, widths)).rstrip() for line in grid]
    lines += ["", *(f"[{number}] {printable(text)}" for text, number in notes.items())]
    return "\n".join(lines).rstrip()


def conclusion(verdict: Verdict | None, explanations: Mapping[str, list[str]]) -> str:
    """What the estimators chose, and then the recommendation, where it stays on the screen."""
    blocks = [[f"How {name} got there:", *lines] for name, lines in explanations.items() if lines]
    if verdict is not None:
        if verdict.recommended is None and not verdict.pairs and len(verdict.in_the_running) == 1:
            answer = f"Not recommended by {verdict.estimator}: {verdict.in_the_running[0]}"
        elif verdict.recommended is None:
            running = listed(verdict.in_the_running)
            answer = (
                f"Cannot tell which policy is best, by {verdict.estimator}. Still in the running: {running}"
            )
        else:
            answer = f"Recommended by {verdict.estimator}: {verdict.recommended}"
            answer += ", but the logging policy looks better" * verdict.logger_looks_better
        blocks.append([answer, *verdict.reasons])
    return "\n\n".join("\n  ".join(map(printable, block)) for block in blocks)


def _spelt(row: Row) -> str:
    if row.value is None:
        return row.status.replace("_", " ")
    value, *ends = (amount(each, DIGITS) for each in (row.value, row.low, row.high) if each is not None)
    return value + f" ({' to '.join(ends)})" * bool(ends) + (f", {row.trust} trust" if row.trust else "")


def _laid_out(value: Any, indent: str = "") -> str:
    """Strict JSON in which a record of plain values takes one line: 50 policies make 1,225 pairs."""
    inner = f"{indent}  "
    if isinstance(value, dict) and any(isinstance(item, dict | list) for item in value.values()):
        brackets, lines = (
            "{}",
            [f"{json.dumps(key)}: {_laid_out(item, inner)}" for key, item in value.items()],
        )
    elif isinstance(value, list) and value:
        brackets, lines = "[]", [_laid_out(item, inner) for item in value]
    else:
        return json.dumps(value, allow_nan=False)
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{brackets[1]}"
