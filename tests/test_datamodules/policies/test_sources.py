import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from datamodules.errors import InputError
from datamodules.log import Log
from datamodules.policies.sources import load_policies, load_policy
from datamodules.readers import load_log
from ope_bench.cli import evaluate

SAMPLE = Path(__file__).parent / "samples" / "policy_v1.safetensors"
WARDS = pd.DataFrame(
    {"obs_ward": ["west", "east", "east"], "obs_dose": [0.1, 0.1, 2], "action": ["Wait", "Treat", "Wait"]}
).assign(reward=0)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chain(observations):
    """States 0 and 1, and then state 2, in which the episode terminates."""
    steps = observations[:2], np.arange(2), np.zeros(2), np.array([2]), np.array([True])
    return Log.from_steps(*steps, final_observations=observations[2:])


def test_names_and_options():
    for name in ("run/step_10", "run/step_2", "run/lr=0.1,seed=2/best", "run/.hidden/a", "other/best"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SAMPLE, f"{name}.safetensors")
    assert list(load_policies(["run", "b=other"])) == ["lr=0.1,seed=2/best", "step_2", "step_10", "b/best"]
    odd, plain = "run/lr=0.1,seed=2/best.safetensors", "other/best.safetensors"
    policies = load_policies([odd, plain, f"{odd},greedy", f"a={plain},greedy,noise=0.5"])
    assert list(policies) == [odd, plain, "best,greedy", "a"]
    assert policies["a"](torch.zeros(1, 2)).normal.scale == 0.5


def test_the_flag_with_a_python_file_and_the_uniform_policy(capsys):
    Path("helper.py").write_text("ACTION = 1")
    Path("mine.py").write_text("import helper\nprint('hi')\ndef act(x): return 0 * x.long() + helper.ACTION")
    evaluate.add_arguments(parser := argparse.ArgumentParser())
    args = parser.parse_args(["log.csv", "--policy", "e=mine.py:act,epsilon=0.5", "--policy", "uniform"])
    policies = load_policies(args.policy, chain(np.arange(3)))
    chances = {name: policy(torch.zeros(1)).probs.tolist() for name, policy in policies.items()}
    assert chances == {"e": [[0.25, 0.75]], "uniform": [[0.5, 0.5]]}
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ("absent.zip", "absent.zip: No such file"),
        ("x" * 300, "No such file"),
        ("a=", "gives no policy"),
        (".", "No policy was loaded"),
        ("mine.py", "Write mine.py:NAME"),
        ("mine.py:akt", "Did you mean 'act'"),
        ("broken.py:act", "broken.py, line 2"),
        ("no_such.module:act", "no module is named"),
        ("mine.py:act,gready", "Did you mean 'greedy'"),
        ("mine.py:act,epsilon", "Write ',epsilon=VALUE'"),
        ("mine.py:act,epsilon=few", "Give a number"),
        ("mine.py:act,vecnormalize=none", "Leave it out"),
        ("a=mine.py:act a=mine.py:act", "Two policies are named 'a'"),
    ],
)
def test_a_wrong_source_is_explained(sources, message):
    Path("mine.py").write_text("def act(x): return x")
    Path("broken.py").write_text("\n1 / 0")
    with pytest.raises(InputError, match=message):
        load_policies(sources.split())


def table_chances(text, log, encoding="utf-8"):
    Path("policy.csv").write_text(text, encoding=encoding)
    return load_policy("policy.csv", log)(torch.tensor(log.observations[log.rows])).probs


@pytest.mark.parametrize(
    ("text", "treat"),
    [
        ("obs_ward,wait,treat\neast,0.75,0.25\nnorth,1,0\nwest,0,1", [1, 0.25, 0.25]),
        ("My rule\n;Obs Ward;P_Treat;P_Wait\n0;east;0,25;0,75\n\n1;west;1;0", [1, 0.25, 0.25]),
        ("obs_dose,action,probability\n0.1,Treat,0.4\n2,Wait,1\n0.1,Wait,0.6", [0.4, 0.4, 0]),
        ("obs_dose,obs_ward,action\n0.1,west,Wait\n0.1,east,Treat\n2,east,Wait", [0, 1, 0]),
        ("action,prob\nWait,0.9\nTreat,0.1", [0.1] * 3),
    ],
)
def test_a_table_is_matched_to_the_log_by_names(text, treat):
    log = load_log(WARDS, one_step=True)
    assert table_chances(text, log, "utf-16")[:, log.action_names.index("Treat")].tolist() == pytest.approx(
        treat
    )


@pytest.mark.parametrize("observations", [np.arange(3), np.eye(3)])
def test_a_table_of_numbered_states_needs_no_row_for_an_ending(observations):
    assert table_chances("state,0,1\n1,0.5,0.5\n0,1,0", chain(observations)).tolist() == [[1, 0], [0.5, 0.5]]
    pd.read_csv("policy.csv").to_parquet("policy.parquet")
    assert load_policy("policy.parquet", chain(observations))(torch.tensor(observations)).probs.shape == (
        3,
        2,
    )


def test_a_table_reads_the_stream_that_policies_read():
    log = chain(np.arange(3)).with_policy_observations(np.array([5, 6]), np.array([6, 7]))
    with pytest.raises(InputError, match="no row for state=5"):
        table_chances("state,0,1\n0,1,0\n1,0,1", log)
    Path("policy.csv").write_text("state,0,1\n5,1,0\n6,0,1")
    assert load_policy("policy.csv", log)(torch.tensor([5, 6])).probs.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("obs_ward,wait,treat\neast,1,0", "no row for obs_ward=west, met at the log's row 0"),
        ("obs_ward,wait,treat\neast,1,0\nwest,0.5,0.4", "Line 3 .* sum to 1"),
        ("obs_ward,wait,treat\neast,1.5,-0.5\nwest,1,0", "Line 2 .* negative"),
        ("wait,treat\n1,0\n0,1", "Line 3 repeats"),
        ("ward,wait,treat\neast,1,0", "'ward' is not understood.*obs_ward"),
        ("obs_ward,action\neast,Rest", "'Rest' at line 2"),
        ("obs_ward,wait,treat\neast,,1", "blank or NaN at line 2"),
        ("wait,treat\n", "empty"),
    ],
)
def test_a_wrong_table_is_explained(text, message):
    with pytest.raises(InputError, match=f"policy.csv: .*{message}"):
        table_chances(text, load_log(WARDS, one_step=True))


def test_a_damaged_table_works_or_is_an_input_error():
    log, rng, refused = load_log(WARDS, one_step=True), np.random.default_rng(0), 0
    for _ in range(100):
        letters = list("obs_ward,wait,treat\neast,0.75,0.25\nwest,0,1")
        letters[rng.integers(len(letters))] = rng.choice(list(',;"\n\t-.e9 é'))
        try:
            assert table_chances("".join(letters), log).shape == (3, 2)
        except InputError as error:
            assert "policy.csv" in str(error)
            refused += 1
    assert refused > 50
