"""From a researcher's own rows to a paper: published rivals, paired tests, LaTeX and PDF."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from ope_bench.cli.main import main
from ope_bench.leaderboard import rank
from ope_bench.leaderboard.paired import paired_tests
from ope_bench.pages.blocks import Page, Section, Table
from ope_bench.pages.export import export
from ope_bench.results.table import read_results, write_results
from tests.test_ope_bench.test_leaderboard import cells

PUBLISHED = Path(__file__).parents[2] / "leaderboards"
LUCK = [0.1 * seed for seed in range(1, 9)]


def against_rivals(rows):
    return {test.rival: test for test in paired_tests(rank(rows).overall, "mine")}


def test_pairing_separates_estimators_that_tie_in_the_ranking():
    rows = cells("mine", LUCK) + cells("rival", [1.05 * error for error in LUCK])
    test = against_rivals(rows)["rival"]
    assert all(entry.tied for entry in rank(rows).overall.entries)
    assert (test.verdict, test.wins, test.losses) == ("better", 8, 0)
    assert (test.p, test.median_difference) == pytest.approx((2 / 2**8, -0.0225))


def test_p_is_adjusted_for_the_number_of_rivals():
    rows = cells("mine", LUCK) + cells("best", [0] * 8) + cells("same", LUCK) + cells("even", LUCK[::-1])
    tests = against_rivals(rows)
    assert (tests["best"].verdict, tests["best"].p) == ("worse", pytest.approx(3 * 2 / 2**8))
    assert [(tests[name].verdict, tests[name].wins) for name in ("same", "even")] == [
        ("cannot tell", 0),
        ("cannot tell", 4),
    ]


def test_a_failure_loses_and_two_failures_are_equal():
    mine = cells("mine", [0], status="diverged") + cells("mine", LUCK)[3:]
    test = against_rivals(mine + cells("rival", LUCK, status="diverged"))["rival"]
    assert (test.verdict, test.wins, test.losses) == ("better", 7, 0)


def test_five_pairs_give_no_verdict():
    assert against_rivals(cells("mine", [0] * 5) + cells("rival", LUCK[:5]))["rival"].verdict == "cannot tell"


def test_only_logs_where_both_value_the_same_policies_are_paired():
    mine = cells("mine", [0] * 8)[1:] + cells("mine", [0] * 8, task="u", status="not_applicable")
    rivals = cells("a", LUCK) + cells("a", LUCK, task="u") + cells("b", LUCK, task="u")
    assert {name: test.pairs for name, test in against_rivals(mine + rivals).items()} == {"a": 7}


@pytest.fixture
def oracle(tmp_path):
    """Rows that hold the true values, on the published logs of lqg and sepsis."""
    rows = [
        replace(row, estimator="oracle", estimate=row.truth)
        for row in read_results(PUBLISHED / "exact/results.csv")
        if row.estimator == "fqe" and row.task != "tabular"
    ]
    write_results(rows, tmp_path / "own/results.csv")
    return rows


def test_own_rows_are_ranked_and_tested_among_the_published_ones(oracle, tmp_path):
    assert main(["leaderboard", str(tmp_path / "own"), "--published", "--out", str(tmp_path / "all")]) == 0
    board = json.loads((tmp_path / "all/leaderboard.json").read_bytes())
    assert [table["task"] for table in board["tables"]] == ["lqg", "sepsis"]
    assert board["overall"]["ranking"][0]["estimator"] == "oracle"
    tests = {test["rival"]: (test["verdict"], test["wins"]) for test in board["paired_tests"]}
    assert tests["auto"] == tests["fqe"] == ("better", 6)
    assert read_results(tmp_path / "own/results.csv") == oracle


def test_a_log_of_another_recipe_has_no_published_rivals(oracle, tmp_path):
    write_results([replace(row, recipe="smaller") for row in oracle], tmp_path / "own/results.csv")
    assert main(["leaderboard", str(tmp_path / "own"), "--published"]) == 2


def test_an_unknown_estimator_is_not_compared(oracle, tmp_path):
    assert main(["leaderboard", str(tmp_path / "own"), "--compare", "orakel"]) == 2


def test_a_table_becomes_latex_with_its_text_escaped(tmp_path):
    table = Table.of(["Name", "α"], [["my_fqe & 5%", "-0.5 (1–∞)"], ["[a]\\b", "1e-3"]])
    export(Page("leaderboard", "", "", [Section("a/b", [table, table], "two\nlines")], ""), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-b.2.tex", "a-b.tex"]
    lines = (tmp_path / "a-b.tex").read_text(encoding="utf-8").splitlines()
    assert [line for line in lines if not line.startswith("%")] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Name & $\alpha$ \\",
        r"\midrule",
        r"my\_fqe \& 5\% & $-$0.5 (1--$\infty$) \\",
        r"{[}a]$\backslash$b & 1e-3 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_each_figure_becomes_a_pdf(tmp_path):
    released = Path(__file__).parents[1] / "release/samples/0.1.0/offline-rl-sweep.csv"
    write_results(read_results(released), tmp_path / "results.csv")
    assert main(["leaderboard", str(tmp_path), "--export", str(tmp_path / "paper")]) == 0
    pdfs = {path.stem: path.read_bytes()[:5] for path in tmp_path.glob("paper/*.pdf")}
    assert pdfs == {"curves": b"%PDF-", "sweep": b"%PDF-"}
