"""How long the light commands take, from start to end."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.speed.clocks import command

LEADERBOARDS = Path(__file__).parents[2] / "leaderboards"
ROUNDS = 5


def measure(seed: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as out:
        (rows := Path(out, "rows")).mkdir()
        shutil.copy(LEADERBOARDS / "exact" / "results.csv", rows)  # with no curves, it draws no figures
        for name, arguments in {
            "--help": ["--help"],
            "list": ["list"],
            "leaderboard, on exact's rows": ["leaderboard", rows],
            "the same with four figures": ["leaderboard", LEADERBOARDS / "exact", "--out", out],
        }.items():
            yield f"{name}: {median(command(*arguments)[0] for _ in range(ROUNDS)):.2f} s"
