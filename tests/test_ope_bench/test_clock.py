from types import SimpleNamespace

from ope_bench.runner import clock


def guesses(monkeypatch, estimators, end_times):
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=iter(end_times).__next__))
    guessing = clock.Clock(estimators)
    lefts = [guessing.time_left(name) for name, _ in zip(estimators, end_times, strict=False)]
    return [left and left.total_seconds() for left in lefts]


def test_the_wait_for_the_first_cell_is_not_expected_again(monkeypatch):
    assert guesses(monkeypatch, "aaaa", [1000, 1010, 1030, 1040]) == [None, 20, 15, None]


def test_one_slow_estimator_does_not_stand_for_those_to_come(monkeypatch):
    assert guesses(monkeypatch, "aabccdd", [500, 1000, 1020, 1030]) == [None, None, None, 10 + 2 * 20]
