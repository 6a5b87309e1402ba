"""What `evaluate` gives back."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from datamodules.storage import write_text
from datamodules.text import printable

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Row:
    """One estimator's value for one policy. Unless `status` is "ok" there is none, and `warnings` says why."""

    policy: str
    estimator: str
    value: float | None
    low: float | None = None
    high: float | None = None
    status: str
    trust: str | None = None
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class Report:
    gamma: float
    horizon: int | None
    seed: int
    estimates: list[Row]
    recommended: str | None = None
    warnings: list[str] = field(default_factory=list)  # about the log

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"format_version": FORMAT_VERSION}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each estimate."""
        import pandas as pd

        return pd.DataFrame(self.to_dict()["estimates"]).astype(
            dict.fromkeys(("value", "low", "high"), float)
        )

    def save(self, folder: Path) -> None:
        write_text(folder / "report.json", self.to_json() + "\n")

    def __str__(self) -> str:
        estimators = list(dict.fromkeys(row.estimator for row in self.estimates))
        notes: dict[str, int] = {}
        cells: dict[str, list[Text]] = {}
        for row in self.estimates:
            marks = "".join(f"[{notes.setdefault(warning, len(notes) + 1)}]" for warning in row.warnings)
            value = row.status.replace("_", " ") if row.value is None else f"{row.value:.5g}"
            cells.setdefault(row.policy, []).append(Text(f"{value} {marks}".strip()))
        table = Table("policy", box=None, pad_edge=False)
        for estimator in estimators:
            table.add_column(Text(printable(estimator)), no_wrap=True)
        for policy, values in cells.items():
            table.add_row(Text(printable(policy)), *values)
        console = Console(width=10_000, color_system=None)
        with console.capture() as captured:
            console.print(table)
        steps = f", over {self.horizon:,} steps" if self.horizon else ""
        lines = [f"Expected return with gamma {self.gamma:g}{steps}", "", *captured.get().splitlines(), ""]
        lines += [f"[{number}] {printable(warning)}" for warning, number in notes.items()]
        lines += [f"The log: {printable(warning)}" for warning in self.warnings]
        return "\n".join(line.rstrip() for line in lines).rstrip()
