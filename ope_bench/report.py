"""What `evaluate` gives back."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len, set_cell_size

from datamodules.storage import write_text
from datamodules.text import printable

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1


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
        steps = f", over {self.horizon:,} steps" if self.horizon else ""
        doubts = "".join(f"\nThe log: {printable(warning)}" for warning in self.warnings)
        return (
            f"Expected return with gamma {self.gamma:g}{steps}\n\n{table_of(self.estimates)}{doubts}".rstrip()
        )


def table_of(rows: list[Row]) -> str:
    """Policies down and estimators across, with each warning once, as a numbered note."""
    notes: dict[str, int] = {}
    cells: dict[str, list[str]] = {"": ["policy", *dict.fromkeys(printable(row.estimator) for row in rows)]}
    for row in rows:
        marks = "".join(f"[{notes.setdefault(warning, len(notes) + 1)}]" for warning in row.warnings)
        value = row.status.replace("_", " ") if row.value is None else f"{row.value:.5g}"
        cells.setdefault(repr(row.policy), [printable(row.policy)]).append(f"{value} {marks}".strip())
    widths = [max(map(cell_len, column)) + 3 for column in zip(*cells.values(), strict=True)]
    lines = ["".join(map(set_cell_size, line, widths)).rstrip() for line in cells.values()]
    return "\n".join([*lines, "", *(f"[{number}] {printable(warning)}" for warning, number in notes.items())])
