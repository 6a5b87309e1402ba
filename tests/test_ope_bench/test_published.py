import csv
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from benchmarks import site
from ope_bench.cli.main import main
from ope_bench.results.table import write_results
from tests.test_ope_bench.test_leaderboard import cells

FOLDERS = sorted(path for path in (Path(__file__).parents[2] / "leaderboards").iterdir() if path.is_dir())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_published_table_is_rebuilt_from_its_rows(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("leaderboard.*", "*.png"))
    assert main(["leaderboard", str(tmp_path / "copy")]) == 0
    rebuilt, published = (
        ((place / "leaderboard.md").read_text(encoding="utf-8"), {png.name for png in place.glob("*.png")})
        for place in (tmp_path / "copy", folder)
    )
    assert rebuilt == published, f"Run: ope-bench leaderboard leaderboards/{folder.name}"


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_each_published_row_says_how_it_was_made(folder):
    columns = ("suite", "profile", "settings", "recipe", "data_hash", "version", "hardware", "command")
    with (folder / "results.csv").open(encoding="utf-8", newline="") as file:
        assert {name for row in csv.DictReader(file) for name in columns if not row[name]} == set()
    assert "\n    ope-bench run " in (folder / "leaderboard.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_each_published_result_has_three_seeds(folder):
    rows = pd.read_csv(folder / "results.csv", usecols=["task", "dataset", "estimator", "seed"])
    assert rows.groupby(["task", "dataset", "estimator"]).seed.nunique().min() >= 3


def test_the_readmes_errors_are_the_leaderboards():
    root = FOLDERS[0].parents[1]
    rows = re.findall(r"(?m)^\| \[`[\w-]+`\]\((.+?)\)[^|]*\|(.*)\|$", (root / "README.md").read_text("utf-8"))
    assert rows
    for page, errors in rows:
        ranked = re.findall(r"(?m)^\| [\d–]+ \| (\w+)[ †]*\| ([\d.]+)", (root / page).read_text("utf-8"))
        overall = dict(reversed(ranked))  # the first table
        assert [each.strip() for each in errors.split("|")] == [
            overall.get(name, "") for name in ("auto", "model", "fqe")
        ]


def test_the_site_links_each_suite_and_shows_its_error(tmp_path):
    shutil.copytree(FOLDERS[0].parent / "offline-rl", tmp_path / "offline-rl")
    write_results(cells("auto", [0.123], task="lqg"), tmp_path / "mine/results.csv")
    site.build(tmp_path, tmp_path / "site")
    front, suite = ((tmp_path / f"site/{name}.html").read_text("utf-8") for name in ("index", "mine"))
    assert re.findall(r'href="([\w-]+)\.html"', front) == ["mine", "offline-rl"]
    assert ">0.123<" in front and ">lqg<" in front and 'href="index.html"' in suite
