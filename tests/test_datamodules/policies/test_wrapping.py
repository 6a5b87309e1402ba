"""Options keep a policy's memory, and take their maxima over the allowed actions."""

import copy
import pickle
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from torch.distributions import Categorical

from datamodules.errors import InputError
from datamodules.policies.sources import bound, load_policies, load_policy
from datamodules.readers import load_log

INPUTS = Path(__file__).parents[1] / "samples" / "inputs"
LOG = load_log(pd.DataFrame({"action": [0, 1, 2], "reward": 0}), one_step=True)
SCORES, ALLOWED = (
    torch.tensor([[3.0, 2, 1], [1, 2, 3]]),
    torch.tensor([[False, True, True], [True, True, True]]),
)


class Summing:
    def initial_state(self, observations):
        return torch.zeros_like(observations)

    def __call__(self, observations, state):
        return state + observations, state + observations

    def update(self, state, actions, rewards):
        return -state


def test_options_keep_a_policys_memory():
    policy = copy.deepcopy(bound(load_policy(Summing, output="q_values", epsilon=0.3), LOG))
    answer, state = policy(SCORES, policy.initial_state(SCORES))
    assert answer.probs[0].tolist() == pytest.approx([0.8, 0.1, 0.1])
    assert torch.equal(policy.update(state, None, None), -SCORES)
    plain = load_policy(abs, greedy=True)
    assert not hasattr(plain, "initial_state") and not hasattr(plain, "update")
    with pytest.raises(InputError, match="'frame'"):
        load_policy(Summing(), frame=True)


def test_a_class_is_a_source_if_it_has_memory_and_needs_no_arguments(tmp_path):
    methods = "    def initial_state(self, x): return x\n    def __call__(self, x, state): return x, state\n"
    (tmp_path / "m.py").write_text(
        f"class A:\n{methods}class B(A):\n    def __init__(self, gain): ...\nclass C: ..."
    )
    assert load_policies([f"{tmp_path}/m.py:A"])["A"](1, 2) == (1, 2)
    for name in "BC":
        with pytest.raises(InputError, match="instance"):
            load_policy(f"{tmp_path}/m.py:{name}")


def test_a_policy_may_fit_itself_to_the_log():
    class Last:
        def for_log(self, log):
            return lambda observations: torch.full((len(observations),), log.action_space.count - 1)

    assert bound(Last(), LOG)(SCORES).tolist() == [2, 2]
    assert bound(load_policy(Last(), epsilon=0.3), LOG)(SCORES).probs[0, 2] == pytest.approx(0.8)


def test_choices_run_over_the_allowed_actions():
    def answer(source, **options):
        return load_policy(source, LOG, **options)(SCORES, allowed=ALLOWED)

    assert answer("uniform").probs[0].tolist() == [0, 0.5, 0.5]
    assert (
        answer(abs, output="q_values").tolist()
        == answer(abs, output="logits", greedy=True).tolist()
        == [1, 2]
    )
    mixed = answer(lambda scores: Categorical(logits=scores), greedy=True, epsilon=0.6).probs
    torch.testing.assert_close(mixed, torch.tensor([[0, 0.7, 0.3], [0.2, 0.2, 0.6]]))
    assert answer(lambda _: Categorical(torch.eye(3)[:2]), greedy=True).tolist() == [0, 1]


def write_graph(path, signature, body):
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 15]> g {signature} {{ {body} }}'), path
    )
    return path


@pytest.mark.parametrize("batch", ["N", 1])
@pytest.mark.parametrize("names", ["h_in c_in h_out c_out", "h0 c0 hn cn"])
def test_a_recurrent_graph_is_a_policy_with_memory(batch, names, tmp_path, onnxruntime):
    h, c, next_h, next_c = names.split()
    layered, row = f"float[1, {batch}, 3]", f"float[{batch}, 3]"
    signature = (
        f"({row} x, {layered} {h}, {layered} {c}) => ({row} action, {layered} {next_h}, {layered} {next_c})"
    )
    body = f"{next_h} = Add({h}, x) {next_c} = Sub({c}, x) action = ReduceSum<keepdims=0>({next_h}, axis)"
    policy = load_policy(
        write_graph(tmp_path / "a", signature, f"axis = Constant<value=int64[1] {{0}}>() {body}")
    )
    state = policy.initial_state(SCORES)
    for step in (1, 2):
        actions, state = policy(SCORES, state)
        assert torch.equal(actions, step * SCORES) and torch.equal(state[1], -step * SCORES[:, None])


def test_an_idle_state_is_a_memory_and_another_input_is_none(tmp_path, onnxruntime):
    policy, observations = load_policy(INPUTS / "idle_state.onnx", output="logits"), torch.ones(3, 2)
    assert policy(observations, policy.initial_state(observations))[0].probs.tolist() == [[0.5, 0.5]] * 3
    signature = "(float[N, 2] x, float[N, 2] mask) => (float[N, 2] y, float[N, 2] z)"
    with pytest.raises(InputError, match="inputs are x, mask"):
        load_policy(write_graph(tmp_path / "a", signature, "y = Mul(x, mask) z = Identity(x)"))


def test_d3rlpys_whole_agent_says_how_to_export_it(tmp_path):
    (tmp_path / "agent").write_bytes(pickle.dumps({"torch": np.zeros(99).tobytes(), "config": "{}"}))
    with pytest.raises(InputError, match="save_policy"):
        load_policy(tmp_path / "agent")
