"""The sample inputs, from their files to their values."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from ope_bench import evaluate, load_log, load_policy

INPUTS = Path(__file__).parent / "samples" / "inputs"


def values(log, policies, estimator, gamma=0.5):
    return [row["value"] for row in evaluate(log, policies, [estimator], gamma).to_dict()["estimates"]]


def always(action):
    return lambda observations: torch.full((len(observations),), action)


def test_uniform_policies_on_the_toy_log(onnxruntime):
    log = load_log(INPUTS / "rllib_batches.json")
    policies = {
        "uniform": load_policy("uniform", log),
        "annotated": load_policy(INPUTS / "annotated_policy.csv", log),
        "memory": load_policy(INPUTS / "idle_state.onnx", output="logits"),
    }
    assert values(log, policies, "pdis") == pytest.approx([5.375] * 3)


def test_large_ids_and_times_are_told_apart():
    ids, times = (load_log(INPUTS / name, one_step=True) for name in ("large_ids.csv", "unix_times.csv"))
    rule = load_policy(lambda rows: (rows.obs_id > 1_800_000_000) * 1, frame=True)
    table = load_policy(INPUTS / "large_ids_policy.csv", ids)
    assert values(ids, {"table": table}, "is") == pytest.approx([1])
    assert values(times, {"rule": rule}, "is") == pytest.approx([1])


def test_large_rewards_differ_by_what_they_should():
    log = load_log(INPUTS / "large_rewards.csv", one_step=True)
    low, high = values(log, {"never": always(0), "always": always(1)}, "is")
    assert high - low == pytest.approx(20, abs=0.01)


def test_the_chance_of_treatment_gives_the_right_value():
    log = load_log(
        INPUTS / "chance_of_treatment.csv", one_step=True, columns={"treatment_prob": "action_prob"}
    )
    assert values(log, {"never": always(0)}, "is") == pytest.approx([1])


@pytest.mark.parametrize(
    ("name", "rows", "code"),
    [
        ("chance_of_treatment.csv", None, "chance_of_one_action"),
        ("unix_times.csv", None, "merged_values"),
        ("toy.csv", 3, "one_episode"),
    ],
)
def test_a_named_estimators_report_has_the_logs_findings(name, rows, code):
    log = load_log(pd.read_csv(INPUTS / name, nrows=rows), one_step=rows is None)
    report = evaluate(log, {"never": always(0)}, ["is"], 0.5).to_dict()
    assert code in [finding["code"] for finding in report["findings"]]
