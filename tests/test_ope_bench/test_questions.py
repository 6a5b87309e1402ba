"""Groups, other outcomes, risks and a known reward, against known values."""

import itertools
import json
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import ope_bench
from lightning_modules import FQE, Model
from lightning_modules.questions.risk import Spread
from ope_bench.cli.main import main
from ope_bench.testing import problems
from tests.known_problems import always, episodes, found

GAIN = {"east": 2.0, "west": -1.0}  # of a treatment, which costs 3. Waiting earns 0 and costs 1
MODEL = {"steps": 300, "settling_steps": 30, "width": 32, "batch_size": 128, "rollouts": 2048}
SETTINGS = {"model": MODEL, "auto": {"effort": 0.25}}
POLICIES = {"treat": always(0), "wait": always(1)}


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    """A folder in which the tests on one log share their fits."""
    return tmp_path_factory.mktemp("fits")


def priced(table):
    treats = table.action == "treat"
    return table.assign(reward=table.unit.map(GAIN) * treats, cost=1 + 2 * treats, action_prob=0.5)


def two_days(east=40, west=10):
    """Every pair of actions, this often in each unit."""
    stays = itertools.product(["east"] * east + ["west"] * west, *[["treat", "wait"]] * 2)
    rows = [(i, unit, day, own[day], day == 1) for i, (unit, *own) in enumerate(stays) for day in range(2)]
    return priced(pd.DataFrame(rows, columns=["episode", "unit", "day", "action", "terminated"]))


def stays(count=3000):
    """Each day ends a stay with chance 1/2. The lab value is noise, and blank with chance 0.3."""
    rng = np.random.default_rng(0)
    lengths = rng.permutation(np.ceil(-np.log2((np.arange(count) + 0.5) / count)).astype(int))
    table = pd.DataFrame({"episode": np.arange(count).repeat(lengths)})
    steps = len(table)
    return priced(
        table.assign(
            unit=np.where(table.episode % 2, "east", "west"),
            lab=np.where(rng.random(steps) < 0.3, np.nan, rng.normal(size=steps)),
            action=rng.choice(["treat", "wait"], steps),
            terminated=table.episode.diff(-1) != 0,
        )
    )


def read(table, obs="unit,day", **options):
    return ope_bench.load_log(table, columns={"obs": obs} | options.pop("columns", {}), **options)


def ask(log, estimator="auto", policies=POLICIES, gamma=1, state="observation", **options):
    settings = {estimator: SETTINGS.get(estimator, {})}
    return ope_bench.evaluate(log, policies, estimator, gamma, settings=settings, state=state, **options)


def values(report):
    return [row.value for row in report.estimates]


@pytest.mark.parametrize("estimator", ["is", "pdis", "wpdis", "fqe", "dr", "wdr", "magic", "model", "auto"])
def test_a_table_is_solved_for_each_group_and_outcome(estimator):
    report = ask(read(two_days(), by="unit", outcomes="cost"), estimator)
    east, west = report.groups
    assert [(each.value, each.episodes) for each in report.groups] == [("east", 160), ("west", 40)]
    assert values(report) + values(east) + values(west) == pytest.approx([2.8, 0, 4, 0, -2, 0], abs=1e-5)
    assert values(report.outcomes["cost"]) == pytest.approx([6, 2])
    assert ["small_group" in found(each.estimates[0]) for each in report.groups] == [False, True]


def test_each_group_gets_its_own_recommendation_and_chance():
    report = ask(read(two_days()), by=["unit"], below=-1, gamma=0.5)
    assert [each.recommended for each in (report, *report.groups)] == ["treat", "treat", "wait"]
    chances = [row.chance_below for each in (report, *report.groups) for row in each.estimates]
    assert chances == pytest.approx([0.2, 0, 0, 0, 1, 0], abs=1e-3)
    assert report.logger_chance_below == pytest.approx(0.2 / 4)  # a return of just -1 is not under it


def test_a_tiny_group_gets_low_trust_and_one_with_no_known_outcome_no_value():
    table = two_days(west=1)
    cut = table.iloc[:1].assign(episode=-1, ward="new")
    table = pd.concat([cut, table.assign(ward=table.unit)]).assign(truncated=lambda rows: rows.episode < 0)
    _, new, west = ask(read(table, by="ward"), gamma=0.9, below=0).groups
    assert (west.recommended, west.estimates[0].trust) == (None, "low")
    assert found(west.estimates[0])["small_group"] == {"episodes": 4}
    assert {row.status for row in new.estimates} == {"not_applicable"}


def test_a_group_that_the_fits_cannot_see_is_valued_by_its_residuals():
    log = read(two_days(40, 40), obs="day", by="unit")
    for group, truth in zip(ask(log).groups, (4, -2), strict=True):
        assert group.estimates[0].value == pytest.approx(truth, abs=0.15)
        assert "group_not_observed" in found(group.estimates[0])
    assert "group_not_observed" in found(ask(log, "fqe").groups[0].estimates[0])
    assert found(ask(log, "pdis").groups[0].estimates[0]) == {}


class Doubled(FQE):
    def values(self):
        own, warnings = super().values()
        return 2 * own, warnings


@pytest.mark.parametrize(("estimator", "settings"), [("dualdice", {"steps": 5}), (f"{__name__}.Doubled", {})])
def test_an_estimator_says_what_it_cannot_answer(estimator, settings):
    log = read(two_days(), by="unit")
    report = ope_bench.evaluate(log, POLICIES, estimator, 0.5, settings={estimator: settings}, below=0)
    assert (report.estimates[0].chance_below, "no_spread" in found(report.estimates[0])) == (None, True)
    assert [(row.value, found(row)) for row in report.groups[0].estimates] == [(None, {"no_groups": {}})] * 2


def test_resampling_gives_groups_and_outcomes_their_intervals(monkeypatch):
    monkeypatch.setattr("ope_bench.fitting.resampling.MOST_RESAMPLES", 20)
    report = ask(read(stays(600), "unit", by="unit", outcomes="cost"), "fqe", intervals=True)
    for own, truth in zip((*report.groups, report.outcomes["cost"]), (4, -2, 6), strict=True):
        assert (
            truth - 1.5 < own.estimates[0].low < own.estimates[0].value < own.estimates[0].high < truth + 1.5
        )
    assert [group.recommended for group in report.groups] == ["treat", "wait"]


@pytest.mark.parametrize(("estimator", "horizon", "days"), [("auto", None, 2), ("model", 3, 1.75)])
def test_a_model_answers_every_question(estimator, horizon, days, fits):
    log = read(stays(), "unit,lab", by="unit", outcomes="cost")
    report = ask(log, estimator, horizon=horizon, below=-2.5, state="auto", out=fits)
    east, west = report.groups
    assert values(east) + values(west) == pytest.approx([2 * days, 0, -days, 0], abs=0.25)
    assert values(report.outcomes["cost"]) == pytest.approx([3 * days, days], rel=0.07)
    chances = [each.estimates[0].chance_below for each in (report, east, west)]
    assert chances == pytest.approx([0.125, 0, 0.25], abs=0.04)
    assert "outcome_needs_history" not in found(report.outcomes["cost"].estimates[0])


def test_the_questions_leave_the_values_as_they_were(fits):
    plain, log = read(stays(), "unit,lab"), read(stays(), "unit,lab", by="unit", outcomes="cost")
    assert values(ask(log, "model", below=0, out=fits)) == values(ask(plain, "model", out=fits))


def test_questions_on_a_state_with_history():
    rng = np.random.default_rng(0)
    actions, signs = rng.integers(2, size=(600, 4)), np.arange(600) % 2
    states = np.stack([signs[:, None].repeat(5, axis=1), rng.normal(size=(600, 5))], axis=2)
    rewards = np.pad(actions[:, :-1], [(0, 0), (1, 0)]) * (1 + signs[:, None])  # for the action before
    log = replace(episodes(states, actions, rewards), outcomes={"cost": 2.0 * actions.ravel()})
    report = ask(log, policies={"a": problems.leaning(0.5)}, horizon=4, state="auto", by="obs_0", below=0.5)
    assert report.state["history"] == 1
    assert [values(group)[0] for group in report.groups] == pytest.approx([1.5, 3], abs=0.2)
    assert values(report.outcomes["cost"]) == pytest.approx([4], abs=0.2)
    assert report.estimates[0].chance_below == pytest.approx(1 / 8, abs=0.04)


def test_an_outcome_that_needs_more_history_says_so():
    table = stays(1000)
    table["fee"] = 5.0 * (table.episode.diff() != 0)  # on the first day
    report = ask(read(table, "unit", outcomes="cost,fee"), "fqe", state="auto")
    assert ["outcome_needs_history" in found(each.estimates[0]) for each in report.outcomes.values()] == [
        False,
        True,
    ]


class WinStay:
    """It treats until a day pays nothing."""

    def initial_state(self, observations):
        return torch.ones(len(observations), dtype=torch.bool)

    def __call__(self, observations, is_winning):
        return (~is_winning).long(), is_winning

    def update(self, is_winning, actions, rewards):
        return is_winning & (rewards > 0)


@pytest.mark.parametrize(
    ("estimator", "obs"), [("auto", "unit"), ("auto", "unit,lab"), ("model", "unit,lab")]
)
def test_a_memory_is_told_the_reward_and_not_the_outcome(estimator, obs, fits):
    log = read(stays(), obs, by="unit", outcomes="cost")
    report = ask(log, estimator, {"a": WinStay()}, below=-0.5, out=fits)
    assert [values(group)[0] for group in report.groups] == pytest.approx([4, -1], abs=0.25)
    assert values(report.outcomes["cost"]) == pytest.approx([(6 + 4) / 2], abs=0.3)
    assert report.estimates[0].chance_below == pytest.approx(0.5, abs=0.04)


class OwnModel(Model):
    def values(self):
        return super().values()


def test_a_model_that_would_tell_a_memory_the_outcome_refuses(monkeypatch):
    monkeypatch.setitem(SETTINGS, name := f"{__name__}.OwnModel", MODEL | {"steps": 5, "rollouts": 8})
    report = ask(read(stays(100), "unit,lab", outcomes="cost"), name, {"a": WinStay()})
    assert found(report.outcomes["cost"].estimates[0]) == {"no_other_rewards": {}}


def test_weights_move_a_spread_to_the_value_and_say_when_few_draws_count():
    draws = np.repeat([0.0, 1.0], 500)
    assert Spread.of(draws, 0.7).chance_below(0.5) == pytest.approx(0.3, abs=1e-4)
    normal = np.random.default_rng(0).normal(size=1000)
    assert [Spread.of(normal, mean).is_rough for mean in (0.2, 3)] == [False, True]


class Optimist(Model):
    def values(self):
        own, warnings = super().values()
        return own + torch.tensor([3.0, 0.0]), warnings


def test_a_chance_is_rough_where_the_value_lies_far_out_in_the_models_returns(monkeypatch):
    monkeypatch.setitem(SETTINGS, name := f"{__name__}.Optimist", MODEL)
    policies = dict.fromkeys(["raised", "kept"], problems.pushing(0.5, 0))
    log = problems.drift()
    noisy = replace(log, rewards=np.random.default_rng(1).normal(size=log.steps))
    raised, kept = ask(noisy, name, policies, horizon=1, below=0).estimates
    assert ("rough_chance" in found(raised), "rough_chance" in found(kept)) == (True, False)
    assert kept.chance_below == pytest.approx(0.5, abs=0.1)


def test_the_loggers_chance_is_rough_past_a_time_limit():
    report = ask(problems.toy(), gamma=0.9, below=1)
    assert "logged_spread_cut" in {each["code"] for each in report.to_dict()["findings"]}
    assert [row.chance_below for row in report.estimates] == [1, 0]


@pytest.mark.parametrize(
    ("estimator", "obs"), [("model", "unit"), ("model", "unit,lab"), ("auto", "unit,lab")]
)
def test_a_known_reward_takes_the_place_of_the_logged_one(estimator, obs, fits):
    def reward(observations, actions, following):
        return 10.0 * (actions == 1) * observations[:, 0]  # for waiting in the east

    log = read(stays(), obs, by="unit", outcomes="cost")
    report = ask(log, estimator, reward=reward, below=15, out=fits)
    assert values(report) + values(report.groups[0]) == pytest.approx([0, 10, 0, 20], abs=1.2)
    assert values(report.outcomes["cost"]) == pytest.approx([6, 2], rel=0.07)
    assert report.estimates[1].chance_below == pytest.approx(0.75, abs=0.04)
    assert "known_reward_disagrees" in found(report.groups[0].estimates[1])
    assert "known_reward_disagrees" not in found(report.outcomes["cost"].estimates[0])
    assert report.estimates[1].lower_bound is None


def test_a_known_reward_reads_the_next_observation_and_keeps_its_noise():
    log = problems.drift()
    noisy = log.observations[log.rows + 1, 0] + 3 * np.random.default_rng(1).normal(size=log.steps)
    policies, options = {"a": problems.pushing(0.5, 0)}, {"horizon": 1, "below": -2.5}
    (row,) = ask(
        replace(log, rewards=noisy), "model", policies, reward=lambda *step: step[2], **options
    ).estimates
    assert (row.value, row.chance_below) == pytest.approx((0.5, 0.16), abs=0.04)
    assert not any(code.startswith("known_reward") for code in found(row))


def test_a_users_own_model_learns_a_known_reward_and_says_so(monkeypatch):
    monkeypatch.setitem(SETTINGS, name := f"{__name__}.OwnModel", MODEL)
    policies = {"a": problems.pushing(0.5, 0)}
    (row,) = ask(problems.drift(), name, policies, horizon=1, reward=lambda *step: 4 * step[2]).estimates
    assert row.value == pytest.approx(2, abs=0.15)
    assert "known_reward_learned" in found(row)


def test_a_method_that_takes_no_known_reward_says_so_if_it_differs():
    (row, _) = ask(read(two_days()), "fqe", reward=lambda seen, actions, following: actions).estimates
    assert (row.value, found(row)) == (pytest.approx(2.8), {"known_reward_unused": {}})


@pytest.mark.parametrize(
    "options",
    [
        {"below": float("nan")},
        {"below": "3"},
        {"by": "ward"},
        {"outcomes": "cost"},
        {"reward": lambda observations: 0},
        {"reward": lambda observations, *_: observations},
        {"reward": lambda observations, *_: observations[:, 0] / 0},
    ],
)
def test_a_wrong_question_is_refused(options):
    with pytest.raises(ope_bench.InputError):
        ask(read(two_days()), **options)


def test_rules_and_pipelines_get_real_rows_in_rollouts(fits):
    table, seen = stays(), []

    def rule(rows):
        seen.append(rows)
        return np.where((rows.unit == "east") & rows.lab.notna(), "treat", "wait")

    encoder = make_column_transformer((OneHotEncoder(), ["unit"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, DecisionTreeClassifier()).fit(table[["unit", "lab"]], rule(table))
    log = read(table, "unit,lab")
    policies = {
        str(i): ope_bench.load_policy(each, log, frame=True) for i, each in enumerate((rule, pipeline))
    }
    assert values(ask(log, "model", policies, out=fits)) == pytest.approx([0.5 * 0.7 * 4] * 2, abs=0.12)

    imagined = pd.concat(
        rows for rows in seen if not rows.lab.dropna().round(4).isin(table.lab.round(4)).all()
    )
    assert set(imagined.unit) == {"east", "west"} and imagined.lab.isna().mean() == pytest.approx(
        0.3, abs=0.03
    )
    assert len(imagined) > 200 * len(seen)


@pytest.mark.parametrize(
    ("estimator", "obs"), [("pdis", "unit"), ("fqe", "unit"), ("model", "unit,lab"), ("auto", "unit,lab")]
)
def test_barred_actions_hold_in_sums_maxima_and_rollouts(estimator, obs, fits):
    """Treating pays 2, and is allowed on six days in ten."""
    table = stays().assign(unit="east", can_wait=1)
    table["can_treat"] = np.random.default_rng(1).random(len(table)) < 0.6
    table = priced(table.assign(action=table.action.where(table.can_treat, "wait")))
    table["action_prob"] = np.where(table.can_treat, 0.5, 1)
    log = read(table, obs, columns={"allowed": "can_treat,can_wait"})

    def scores(observations):
        return torch.tensor([1.0, 0.0]).expand(len(observations), 2)

    policies = {
        "uniform": ope_bench.load_policy("uniform", log),
        "greedy": ope_bench.load_policy(scores, log, output="q_values"),
        "heedless": always(0),
    }
    uniform, greedy, heedless = ask(log, estimator, policies, out=fits).estimates
    assert (uniform.value, greedy.value) == pytest.approx((1.2, 2.4), rel=0.1)
    assert "takes_barred_action" not in found(uniform) | found(greedy)
    assert found(heedless)["takes_barred_action"]["share"] == pytest.approx(0.4, abs=0.02)


class Contents(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


def test_the_command_keeps_a_users_text_as_text(tmp_path, monkeypatch, capsys):
    labels, by, outcome = {"east": "<b>[red]", "west": "$x$ a|b"}, "<i>[bold]", "<u>$y$|[/]"
    table = two_days().replace({"unit": labels}).rename(columns={"unit": by, "cost": outcome})
    monkeypatch.chdir(tmp_path)
    table.to_csv("log.csv", index=False)
    (tmp_path / "mine.py").write_text(
        "treat = lambda rows: 'treat'\npay = lambda s, a, after: 1.0 * (a == 0)"
    )
    command = [
        "evaluate",
        "log.csv",
        "--policy=mine.py:treat,frame",
        "--column=obs=day",
        "--gamma=1",
        "--out=.",
    ]
    questions = ["--by", by, "--outcome", outcome, "--below", "-1", "--reward", "mine.py:pay"]
    assert main([*command, *questions, "state=observation"]) == 0

    document, page = (
        json.loads((tmp_path / "report.json").read_text()),
        (tmp_path / "report.html").read_text(),
    )
    assert {(each["column"], each["value"]) for each in document["groups"]} == {
        (by, x) for x in labels.values()
    }
    (whole,), (cost,) = document["estimates"], document["outcomes"][outcome]["estimates"]
    assert (whole["value"], whole["chance_below"], cost["value"]) == pytest.approx((2, 0, 6))
    assert whole.keys() == cost.keys() == document["groups"][0]["estimates"][0].keys()
    assert not Contents(page).tags & {"b", "i", "u"}
    for shown in (capsys.readouterr().out, "".join(Contents(page).texts)):
        assert all(text in shown for text in (by, outcome, *labels.values()))
