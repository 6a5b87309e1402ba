from dataclasses import replace

import numpy as np
import pytest

from datamodules.findings import Finding
from lightning_modules import Estimate
from ope_bench.evaluation.sample_size import Trial
from ope_bench.evaluation.verdict import decide, interval

SHARED, FIRST, SECOND = np.random.default_rng(0).normal(size=(3, 20_000))
RETURNS = np.array([-10.0, 10.0] * 50)  # their spread is 10


def estimate(name, value, noise, trust="high"):
    return Estimate(name, value, trust=trust, draws=tuple(value + noise), logger_draws=tuple(SHARED + SECOND))


def test_an_interval_runs_from_5_to_95_percent():
    assert interval(range(101)) == (5, 95)
    assert interval(()) == interval([1, np.nan]) == (None, None)


def test_shared_error_cancels_in_a_difference():
    verdict = decide("e", [estimate("b", 1, SHARED), estimate("a", 1.5, SHARED + FIRST / 10)])
    assert (verdict.recommended, verdict.in_the_running) == ("a", ["a"])
    (pair,) = verdict.pairs
    assert (pair.policy, pair.other, pair.chance_better) == ("a", "b", 1)
    assert [pair.low, pair.difference, pair.high] == pytest.approx([0.3355, 0.5, 0.6645], abs=0.01)
    gain = verdict.against_logger[1]
    assert [gain.low, gain.high, gain.chance_better] == pytest.approx([-0.645, 2.645, 0.841], abs=0.03)


def test_a_close_rival_stays_in_the_running_even_if_it_is_not_the_next():
    verdict = decide("e", [estimate("a", 3, SHARED), estimate("b", 2, SHARED), estimate("c", 1, 5 * FIRST)])
    assert (verdict.recommended, verdict.in_the_running) == (None, ["a", "c"])
    assert "cannot separate 'a' from 'c'" in verdict.reasons[0]


@pytest.mark.parametrize("rounding", [0, 1e-9])
def test_identical_draws_cannot_be_told_apart(rounding):
    verdict = decide(
        "e", [estimate("a", 9 + rounding, FIRST), estimate("b", 9, FIRST), estimate("c", 0, FIRST)]
    )
    assert (verdict.recommended, verdict.in_the_running) == (None, ["a", "b"])
    assert verdict.pairs[0].chance_better == 0.5


def test_copies_tie_whatever_their_fits_say():
    estimates = [estimate("a", 0, FIRST), estimate("b", 9, FIRST)]
    assert decide("e", estimates).recommended == "b"
    assert decide("e", estimates, {"b": "a"}).recommended is None


def test_a_winner_of_low_trust_is_not_recommended_and_puts_nobody_out():
    verdict = decide("e", [estimate("a", 9, FIRST, "low"), estimate("b", 5, FIRST), estimate("c", 0, FIRST)])
    assert (verdict.recommended, verdict.in_the_running) == (None, ["a", "b"])
    assert verdict.reasons == ["'a' has the highest estimate, but the trust in that estimate is low."]


def test_a_copy_takes_the_doubt_with_the_value():
    estimates = [estimate("a", 9, FIRST, "low"), estimate("b", 1, FIRST), estimate("c", 5, FIRST)]
    assert decide("e", estimates, {"b": "a"}).in_the_running == ["a", "b", "c"]


def test_a_large_lead_has_no_exponent():
    verdict = decide("e", [estimate("a", 250_000, FIRST), estimate("b", 0, FIRST)])
    assert "by between 250,000 and 250,000." in verdict.reasons[0]


def test_a_policy_with_no_value_may_be_the_best():
    lost = Estimate("b", None, "diverged")
    verdict = decide("e", [estimate("a", 9, FIRST), lost])
    assert (verdict.recommended, verdict.in_the_running) == (None, ["a", "b"])
    assert decide("e", [lost, Estimate("a", 1.0)]) is None


def test_it_says_when_the_logger_is_better():
    verdict = decide("e", [estimate("a", -9, FIRST)])
    assert verdict.recommended == "a"
    assert "keeping the logging policy" in verdict.reasons[-1]
    beside_a_lost_one = decide("e", [estimate("a", -9, FIRST), Estimate("b", None, "diverged")])
    assert "any of these" not in beside_a_lost_one.reasons[-1]


def independent(values):
    noise = np.random.default_rng(1).normal(size=(len(values), len(FIRST)))
    return [estimate(f"p{index}", *each) for index, each in enumerate(zip(values, noise, strict=True))]


@pytest.mark.parametrize(("rivals", "bar"), [(1, 1.645), (5, 1.92), (9, 2.11)])
def test_the_lead_that_puts_a_policy_out_is_dunnetts(rivals, bar):
    """His one-sided 90% bars, in standard errors of a difference. None is under a recommendation's."""
    for lead, size in ((bar - 0.05, rivals + 1), (bar + 0.05, rivals)):
        verdict = decide("e", independent([0] * rivals + [-lead * np.sqrt(2)]))
        assert len(verdict.in_the_running) == size


def test_policies_that_are_out_do_not_raise_the_bar():
    assert decide("e", independent([2.5, 0, *[-20] * 8])).in_the_running == ["p0"]


def test_any_trusted_policy_can_put_another_out():
    verdict = decide("e", [estimate("a", 3, 5 * FIRST), estimate("b", 2, SHARED), estimate("c", 1, SHARED)])
    assert verdict.in_the_running == ["a", "b"]


def test_the_set_holds_the_best_of_many_close_policies():
    rng, held = np.random.default_rng(2), []
    for truths in rng.normal(0, 0.3, (150, 8)):
        values = enumerate(rng.normal(truths))
        estimates = [Estimate(str(i), value, draws=tuple(rng.normal(value, 1, 300))) for i, value in values]
        held.append(str(truths.argmax()) in decide("e", estimates).in_the_running)
    assert 0.9 <= np.mean(held) < 1


def test_low_trust_is_never_ruled_out_on_its_own_draws():
    doubted = estimate("c", -50, FIRST, "low")
    verdict = decide("e", [estimate("a", 9, FIRST), estimate("b", 5, FIRST), doubted])
    assert (verdict.recommended, verdict.in_the_running) == ("a", ["a", "c"])


@pytest.mark.parametrize(("more", "running"), [([], ["a", "b"]), (["uncovered_steps"], ["a", "b", "c"])])
def test_an_interval_that_is_only_wide_is_compared_like_any_other(more, running):
    wide = Finding("large_fit_error", "severe", error=16.0)
    findings = (wide, *(Finding(code, "severe", share=0.9) for code in more))
    doubted = [estimate(name, value, 10 * SECOND, "low") for name, value in (("b", 0), ("c", -50))]
    verdict = decide("e", [estimate("a", 9, FIRST), *(replace(each, warnings=findings) for each in doubted)])
    assert (verdict.recommended, verdict.in_the_running) == (None, running)


def test_only_trusted_and_clear_differences_from_the_logger_are_safe():
    values = {"a": 9, "b": 1.7, "c": 1.6, "d": -1.6, "e": -1.7}  # the differences have a spread of 1
    estimates = [estimate(name, value, SHARED) for name, value in values.items()]
    verdict = decide("e", [*estimates, estimate("f", 9, SHARED, "low"), estimate("g", -9, SHARED, "low")])
    assert (verdict.better_than_logger, verdict.worse_than_logger) == (["a", "b"], ["e"])


def test_among_many_policies_as_good_as_the_logger_luck_seldom_makes_one_better():
    """Tested one by one, some of these twenty would pass in two logs of three."""
    rng = np.random.default_rng(0)
    noises = rng.normal(size=(20, 1000))

    def claims(values):
        pairs = enumerate(zip(values, noises, strict=True))
        estimates = [replace(estimate(str(i), *pair), logger_draws=(0.0,) * 1000) for i, pair in pairs]
        return decide("e", estimates).better_than_logger

    assert np.mean([bool(claims(rng.normal(size=20))) for _ in range(100)]) == pytest.approx(0.1, abs=0.06)
    assert claims([3.0, *[0.0] * 19]) == ["0"]


@pytest.mark.parametrize(("gap", "episodes"), [(1, 1237), (0.5, 4946), (20, 30)])
def test_a_gap_of_known_size_takes_the_textbooks_number_of_episodes(gap, episodes):
    """n = 2 (spread (1.645 + 0.842) / gap)², and at least 30. Only the gap's sign is unknown here."""
    estimates = [estimate("a", 50.01, gap * np.sign(FIRST)), estimate("b", 50, 0 * FIRST)]
    trial = decide("e", [*estimates, estimate("c", 0, FIRST)], returns=RETURNS).to_collect
    assert (trial.policies, trial.too_close) == (["a", "b"], [])
    assert trial.episodes == pytest.approx(episodes, rel=0.05)


def test_the_advised_trial_settles_the_choice_four_times_in_five():
    estimates = independent([1, 0.5, 0])
    trial = decide("e", estimates, returns=RETURNS).to_collect
    error, truths = 10 / np.sqrt(trial.episodes), np.array([each.draws for each in estimates])
    *_, second, best = np.sort(np.random.default_rng(3).normal(truths, error), axis=0)
    assert np.mean(best - second > 1.645 * np.sqrt(2) * error) == pytest.approx(0.8, abs=0.02)


def test_policies_that_are_too_close_get_no_number_and_hold_up_no_other():
    close = [estimate("a", 9.001, FIRST / 100), estimate("b", 9, 0 * FIRST)]
    margin = pytest.approx(0.0165, abs=0.001)
    assert decide("e", close, returns=RETURNS).to_collect == Trial([], None, ["b"], margin)
    trial = decide("e", [*close, estimate("c", 8, 5 * SECOND)], returns=RETURNS).to_collect
    assert (trial.policies, trial.too_close) == (["a", "c"], ["b"])
    assert trial.episodes < 1000


def test_a_large_log_makes_a_large_trial_practical():
    estimates = [estimate("a", 9.001, 0.2 * np.sign(FIRST)), estimate("b", 9, 0 * FIRST)]
    assert decide("e", estimates, returns=RETURNS).to_collect.episodes is None
    trial = decide("e", estimates, returns=RETURNS.repeat(100)).to_collect
    assert trial.episodes == pytest.approx(30_900, rel=0.05)


def test_doubted_and_unvalued_policies_are_run_but_copies_are_not():
    estimates = [estimate("a", 9, FIRST), estimate("b", 8.999, FIRST, "low"), estimate("c", 0, FIRST)]
    trial = decide("e", [*estimates, Estimate("d", None, "diverged")], {"c": "b"}, RETURNS).to_collect
    assert trial == Trial(["a", "b", "d"], 10_000, ["c"], 0)


@pytest.mark.parametrize(("value", "policies"), [(1, ["a", None]), (9, None), (-9, None)])
def test_a_winner_that_may_not_beat_the_logger_is_tried_beside_it(value, policies):
    trial = decide("e", [estimate("a", value, SHARED)], returns=RETURNS).to_collect
    assert (trial and trial.policies) == policies


def test_returns_that_do_not_vary_take_the_fewest_episodes():
    assert decide("e", independent([1, 0]), returns=np.ones(5)).to_collect.episodes == 30
