"""What `evaluate` gives back."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules.files.storage import write_text
from datamodules.files.text import amount
from datamodules.findings import Finding
from ope_bench.evaluation.report_text import (
    BOUND_ASSUMES,
    DIGITS,
    UNCHECKED,
    advice,
    conclusion,
    headline,
    values_table,
)
from ope_bench.evaluation.row import Row
from ope_bench.evaluation.verdict import Interval, Verdict, percent
from ope_bench.pages.blocks import Block, Items, Section, Text
from ope_bench.pages.terminal import to_text

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1


@dataclass(frozen=True)
class GroupReport:
    """The answer for the episodes that have `value` in `column`."""

    column: str
    value: str
    episodes: int
    estimates: list[Row]
    recommended: str | None
    verdict: Verdict | None

    @property
    def title(self) -> str:
        unit = "episode" if self.episodes == 1 else "episodes"
        return f"{self.column} = {self.value} ({self.episodes:,} {unit})"


@dataclass(frozen=True)
class OutcomeReport:
    """The values of another column. None is recommended, since more may be better or worse."""

    estimates: list[Row]
    logger: Interval | None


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
    state: dict[str, Any] = field(default_factory=dict)  # what was added to the observation
    groups: list[GroupReport] = field(default_factory=list)
    outcomes: dict[str, OutcomeReport] = field(default_factory=dict)
    below: float | None = None  # the threshold of each `chance_below`
    logger_chance_below: float | None = None

    @property
    def lower_bounds(self) -> dict[str, float]:
        return {row.policy: row.lower_bound for row in self.estimates if row.lower_bound is not None}

    @property
    def chances(self) -> dict[str, float]:
        """The chance that each policy is better than the logging policy."""
        gains = self.verdict.against_logger if self.verdict else []
        return {gain.policy: gain.chance_better for gain in gains}

    @property
    def risk_title(self) -> str:
        return "" if self.below is None else f"Chance under {amount(self.below, 12)}"

    def to_dict(self) -> dict[str, Any]:
        asked = {"groups": bool(self.groups), "outcomes": bool(self.outcomes)}
        asked |= dict.fromkeys(("below", "chance_below", "logger_chance_below"), self.below is not None)
        record = asdict(
            self,
            dict_factory=lambda fields: _with_findings([each for each in fields if asked.get(each[0], True)]),
        )
        return record | {"format_version": FORMAT_VERSION}

    def to_json(self) -> str:
        return _laid_out(self.to_dict())

    def to_frame(self) -> "pd.DataFrame":
        """Return a table with a row for each estimate."""
        import pandas as pd

        return pd.DataFrame(self.to_dict()["estimates"]).astype(
            dict.fromkeys(("value", "low", "high", "lower_bound"), float)
        )

    def save(self, folder: Path) -> None:
        write_text(folder / "report.json", self.to_json() + "\n")

    def __str__(self) -> str:
        title = f"Expected return with gamma {self.gamma:g}"
        title += f", over {self.horizon:,} steps" if self.horizon else ""
        title += " (90% intervals)" if self.verdict else ""
        columns = {
            "beats logger": {policy: percent(chance) for policy, chance in self.chances.items()},
            "lower bound": {policy: amount(bound, DIGITS) for policy, bound in self.lower_bounds.items()},
            **self._risk_columns(self.estimates),
        }
        remarks = [
            Text(self._loggers_risk()),
            Text(BOUND_ASSUMES if self.lower_bounds else ""),
            *(Text(f"The log: {warning}") for warning in self.warnings),
            Text("" if any(row.trust for row in self.estimates) else UNCHECKED),
        ]
        blocks: list[Block] = [Text(title), values_table(self.estimates, columns), Section("", remarks)]
        for group in self.groups:
            verdict = group.verdict
            answer = Section("", [Text(headline(verdict)), Items.of(advice(verdict))] if verdict else [])
            table = values_table(group.estimates, self._risk_columns(group.estimates))
            blocks.append(Section(f"For {group.title}", [table, answer]))
        for name, own in self.outcomes.items():
            logged = f"The logging policy's is {amount(own.logger.value, DIGITS)}." if own.logger else ""
            table = values_table(own.estimates)
            blocks.append(Section(f"Expected {name}", [table, Section("", [Text(logged)])]))
        return f"{to_text(blocks)}\n\n{conclusion(self.verdict, self.explanations)}".rstrip()

    def _loggers_risk(self) -> str:
        if self.below is None or self.logger_chance_below is None:
            return ""
        chance = percent(self.logger_chance_below)
        return f"The logging policy's chance of a return under {amount(self.below, 12)} is {chance}."

    def _risk_columns(self, rows: list[Row]) -> dict[str, dict[str, str]]:
        columns: dict[str, dict[str, str]] = {}
        for row in rows:
            if self.below is not None and row.chance_below is not None:
                title = f"under {amount(self.below, 12)} ({row.estimator})"
                columns.setdefault(title, {})[row.policy] = percent(row.chance_below)
        return columns


def _with_findings(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a dataclass's fields, with `findings` beside its `warnings`, which become plain text."""
    record = {}
    for name, value in fields:
        record[name] = value
        if name == "warnings":
            record[name] = list(map(str, value))
            record["findings"] = [Finding.of(each).to_dict() for each in value]
    return record


def _laid_out(value: Any, indent: str = "") -> str:
    """Return strict JSON in which a record of plain values takes one line: 50 policies make 1,225 pairs."""
    inner = f"{indent}  "
    if isinstance(value, dict) and any(isinstance(item, dict | list) for item in value.values()):
        brackets = "{}"
        lines = [f"{json.dumps(key)}: {_laid_out(item, inner)}" for key, item in value.items()]
    elif isinstance(value, list) and value:
        brackets, lines = "[]", [_laid_out(item, inner) for item in value]
    else:
        return json.dumps(value, allow_nan=False)
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{brackets[1]}"
