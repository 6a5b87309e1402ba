"""How long the light commands take, from start to end."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.speed.clocks import command

LEADERBOARDS = Path(__file__).parents[2] / "leaderboards"
ROUNDS = 5


def measure(seed: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as out:
        for name, arguments in {
            "--help": ["--help"],
            "list": ["list"],
            "leaderboard --help": ["leaderboard", "--help"],
            "leaderboard, on exact": ["leaderboard", LEADERBOARDS / "exact", "--out", out],
        }.items():
            yield f"{name}: {median(command(*arguments)[0] for _ in range(ROUNDS)):.2f} s"
