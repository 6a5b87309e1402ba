from dataclasses import replace

import pytest

from datamodules.errors import InputError
from ope_bench.results.merging import merge_results
from ope_bench.results.table import write_results
from tests.test_ope_bench.test_results import ROW

FAILED = replace(ROW, estimate=None, status="failed", warnings="Out of memory")


def test_a_folder_without_results_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent.results\.csv"):
        merge_results([tmp_path / "absent"])


@pytest.fixture
def merge(tmp_path):
    def merge(*rows):
        for index, row in enumerate(rows):
            write_results([row], tmp_path / str(index) / "results.csv")
        return merge_results([tmp_path / str(index) for index in range(len(rows))])

    return merge


def test_a_row_is_kept_once_and_ok_beats_failed(merge):
    assert merge(FAILED, ROW, replace(ROW, seconds=1.0), FAILED) == ([ROW], [])


def test_a_later_run_does_not_hide_a_divergence(merge):
    diverged = replace(FAILED, status="diverged")
    rows, (warning,) = merge(diverged, ROW)
    assert rows == [diverged]
    assert "fqe on lqg/noisy, seed 0, has other results" in warning


def test_a_rerun_replaces_a_cell_that_never_started(merge):
    never_started = replace(FAILED, policy="", truth=None, recipe="", data_hash="")
    assert merge(never_started, ROW) == ([ROW], [])
    assert merge(never_started, never_started) == ([never_started], [])


@pytest.mark.parametrize(
    ("changes", "column"),
    [
        ({"estimator": "dr", "recipe": "r2"}, "recipe"),
        ({"estimator": "dr", "gamma": 0.9}, "gamma"),
        ({"seed": 1, "gamma": 0.9}, "gamma"),
        ({"seed": 1, "settings": "s2"}, "settings"),
        ({"seed": 1, "ending_rule": True}, "ending_rule"),
    ],
)
def test_rows_that_cannot_be_compared_are_refused(merge, changes, column):
    with pytest.raises(InputError, match=rf"task lqg.*'{column}'.*0.results\.csv but .*1.results\.csv"):
        merge(ROW, replace(ROW, **changes))


def test_another_hash_of_one_recipe_is_a_warning(merge):
    rows, warnings = merge(
        ROW, replace(ROW, estimator="dr", data_hash="d2"), replace(ROW, seed=1, recipe="r2")
    )
    assert len(rows) == 3
    assert len(warnings) == 1
    assert "data_hash" in warnings[0]


def test_two_releases_of_one_estimator_are_a_warning(merge):
    old, new = replace(ROW, version="0.1.0"), replace(ROW, version="0.2.0", seed=1)
    rows, (warning,) = merge(old, new)
    assert rows == [old, new] and "0.1.0" in warning and "0.2.0" in warning
    assert merge(old, replace(new, estimator="dr"))[1] == []


def test_a_failure_gives_way_to_a_run_with_the_settings_that_corrected_it(merge):
    corrected = replace(ROW, settings="s2")
    assert merge(FAILED, corrected) == ([corrected], [])
    with pytest.raises(InputError, match="'settings'"):
        merge(FAILED, replace(corrected, seed=1))


def test_a_new_estimator_joins_rows_of_an_older_release(merge):
    later = replace(ROW, version="0.2.0", settings="s2")
    assert len(merge(ROW, replace(later, estimator="mine"))[0]) == 2
    with pytest.raises(InputError, match="leave it out of one run"):
        merge(ROW, later)
