"""Draws the README's picture from the published rows of `dope`: python -m benchmarks.picture"""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
OTHERS = {"model": ("s", "#e69f00"), "fqe": ("^", "#999999")}
AUTO = "#0072b2"
MARGIN = 0.25  # of the spread, around the true values


def draw(axes: Axes, rows: pd.DataFrame) -> None:
    low, high = rows.truth.min(), rows.truth.max()
    limits = (low - MARGIN * (high - low), high + MARGIN * (high - low))
    axes.plot(limits, limits, color="black", linewidth=0.7)
    auto = rows[rows.estimator == "auto"]
    axes.vlines(auto.truth, auto.low, auto.high, color=AUTO, alpha=0.35)
    axes.scatter(auto.truth, auto.estimate, 24, AUTO, label="auto, with its 90% interval", zorder=3)
    for name, (marker, colour) in OTHERS.items():
        own = rows[rows.estimator == name]
        axes.scatter(own.truth, own.estimate, 18, "none", marker=marker, edgecolors=colour, label=name)
    axes.set(xlim=limits, ylim=limits, xlabel="True value", title=rows.task.iloc[0], aspect="equal")
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    rows = pd.read_csv(ROOT / "leaderboards" / "dope" / "results.csv").query(
        "dataset == 'mixed' and seed == 1"
    )
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = figure.subplots(1, rows.task.nunique())
    for axes, (_, own) in zip(panels, rows.groupby("task"), strict=True):
        draw(axes, own)
    panels[0].set_ylabel("Estimate")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(ROOT / "docs" / "dope.png", dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main()
