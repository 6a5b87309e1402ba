import io
import json
import math
import pickle
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.jit._script import script  # torch 2.16 has these two under no public name
from torch.jit._serialization import save

from datamodules.errors import InputError
from datamodules.policies import faults
from datamodules.policies.candidate import Candidate
from datamodules.policies.file import save_policy
from datamodules.policies.sources import load_policies, load_policy
from datamodules.spaces import Box

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

SAMPLE = Path(__file__).parent / "samples" / "policy_v1.safetensors"
BATCH = torch.tensor([[3.0, -1.0], [0.0, 2.0], [1.0, 1.5], [-2.0, 0.5], [0.5, 0.0]])
DOPE = {
    "fc0/weight": np.float32([[1, 0], [0, -1], [0, 0]]),
    "fc0/bias": np.float32([0, 0.5, 0]),
    "last_fc/weight": np.float32([[1, 1, 1]]),
    "last_fc/bias": np.float32([-2]),
    "last_fc_log_std/weight": np.float32([[0, 0, 0]]),
    "last_fc_log_std/bias": np.float32([-1]),
    "nonlinearity": "relu",
    "output_distribution": "tanh_gaussian",
}


def write_hdf5(path, entries):
    with h5py.File(path, "w") as file:
        for key, value in entries.items():
            file[f"metadata/policy/{key}"] = value
    return path


def write_onnx(path, batch, *outputs):
    """A graph that gives its input back under each of the names."""
    signature = ", ".join(f"float[{batch}, 2] {name}" for name in outputs)
    body = " ".join(f"{name} = Identity(x)" for name in outputs)
    header = '<ir_version: 8, opset_import: ["": 15]>'
    onnx.save(
        onnx.parser.parse_model(f"{header} g (float[{batch}, 2] x) => ({signature}) {{ {body} }}"), path
    )
    return path


def test_the_first_format_still_opens_and_is_saved_again(tmp_path):
    policy = load_policy(SAMPLE)
    save_policy(policy, tmp_path / "no suffix")
    assert load_policy(tmp_path / "no suffix").fingerprint == policy.fingerprint
    assert load_policy(SAMPLE, greedy=True)(BATCH)[0].item() == pytest.approx(2 + 2 * math.tanh(2.5))
    assert policy(BATCH).normal.scale[0].item() == pytest.approx(math.exp(-1))
    assert load_policy(SAMPLE, greedy=True, noise=9)(BATCH).sample((99,)).aminmax() == (0, 4)
    (tmp_path / "newer").write_bytes(SAMPLE.read_bytes().replace(b'version\\": 1', b'version\\": 2'))
    with pytest.raises(InputError, match="Upgrade"):
        load_policy(tmp_path / "newer")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_dopes_layout_in_any_protocol_and_array_order(tmp_path, protocol):
    content = DOPE | {"fc0/weight": np.asfortranarray(DOPE["fc0/weight"], ">f8")}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    assert load_policy(tmp_path / "a.pkl")(BATCH).normal.loc[:2, 0].tolist() == [2.5, -2]


def test_a_pickle_runs_nothing(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "a.pkl").write_bytes(pickle.dumps(DOPE | {"fc0/bias": Touch()}))
    with pytest.raises(InputError, match="asks to run 'open'"):
        load_policy(tmp_path / "a.pkl")
    assert not (tmp_path / "ran").exists()


def test_d4rls_stored_policies(tmp_path):
    assert load_policy(write_hdf5(tmp_path / "a", DOPE))(BATCH).normal.loc[:2, 0].tolist() == [2.5, -2]
    cloned = {key: getattr(value, "T", value) for key, value in DOPE.items() if "log_std" not in key}
    assert load_policy(write_hdf5(tmp_path / "b", cloned))(BATCH)[0].item() == pytest.approx(math.tanh(2.5))
    with pytest.raises(InputError, match="no 'metadata/policy'"):
        load_policy(write_hdf5(tmp_path / "c", {}))


def test_dopes_pickle_agrees_with_its_onnx_graphs(real, onnxruntime):
    stem, observations = real / "dope/hopper/hopper_online_5", 0.3 * torch.randn(200, 11)
    pickled, sampler = (load_policy(f"{stem}.{suffix}") for suffix in ("pkl", "sampler.onnx"))
    actions = 1.98 * torch.rand(200, 3) - 0.99
    feed = {"observations": observations.numpy(), "actions": actions.numpy()}
    (expected,) = onnxruntime.InferenceSession(f"{stem}.log_prob.onnx").run(None, feed)
    for policy in (pickled, sampler):
        scores = Candidate("a", policy, Box.unbounded(3)).log_prob(observations, actions)
        np.testing.assert_allclose(scores, expected, rtol=1e-3, atol=1e-3)


def test_every_real_policy_loads(real, onnxruntime):
    policies = load_policies([str(real / name) for name in ("dope", "sb3", "made_with_d3rlpy")])
    assert len(policies) == len([*real.glob("dope/*/*.pkl")]) + 1 + 12 + 2
    assert policies["pen/pen_dapg_5"].settings["head"] == "gaussian"
    for task, size in (("cartpole", 4), ("pendulum", 3)):
        name, observations = f"{task}_untrained_policy", torch.randn(7, size)
        session = onnxruntime.InferenceSession(real / "made_with_d3rlpy" / f"{name}.onnx")
        expected = [session.run(None, {"input_0": row[None].numpy()})[0][0] for row in observations]
        np.testing.assert_array_equal(policies[name](observations), expected)


@pytest.mark.parametrize("batch", ["N", 1, 3])
def test_onnx_of_any_batch_size(tmp_path, batch, onnxruntime):
    assert torch.equal(load_policy(write_onnx(tmp_path / "a", batch, "y"))(BATCH.double()), BATCH)


def test_outputs_are_read_by_name_or_on_request_and_never_guessed(tmp_path, onnxruntime):
    named = load_policy(write_onnx(tmp_path / "a", "N", "value", "logits"))
    torch.testing.assert_close(named(BATCH).probs, BATCH.softmax(1))
    pair = write_onnx(tmp_path / "b", 1, "y", "z")
    with pytest.raises(InputError, match="2 outputs"):
        load_policy(pair)(BATCH)
    assert load_policy(pair, output="q_values")(BATCH).tolist() == [0, 1, 1, 1, 0]
    torch.testing.assert_close(load_policy(pair, output="gaussian")(BATCH).stddev, BATCH.exp())


@pytest.mark.parametrize("names", ["action mu log_sigma", "log_sigma mu", "mean std", "mu log_var"])
def test_outputs_that_are_no_mean_and_log_deviation_are_refused(tmp_path, names, onnxruntime):
    with pytest.raises(InputError, match="the means and then the log standard deviations"):
        load_policy(write_onnx(tmp_path / "a", "N", *names.split()), output="gaussian")(BATCH)
    policy = load_policy(write_onnx(tmp_path / "b", "N", "mu", "log_sigma"), output="gaussian")
    torch.testing.assert_close(policy(BATCH).stddev, BATCH.exp())


def test_programs_run_only_when_they_are_known_as_such(tmp_path, caplog):
    network = nn.Linear(2, 3)
    save(script(network), tmp_path / "script.pt")
    torch.export.save(torch.export.export(network, (BATCH[:2].clone(),)), tmp_path / "export.pt2")
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    shutil.copy(SAMPLE, tmp_path)
    assert list(load_policies([str(tmp_path)])) == ["policy_v1"]
    assert caplog.text.count("is a program") == 2
    policies = load_policies([f"{tmp_path},programs", f"named={tmp_path / 'script.pt'}"])
    for name in ("script", "export", "named"):
        torch.testing.assert_close(policies[name](BATCH), network(BATCH))
    with pytest.raises(InputError, match="is a program"):
        load_policy(shutil.copy(tmp_path / "export.pt2", tmp_path / "disguised.zip"))
    with pytest.raises(InputError, match=r"FILE\.py:NAME"):
        load_policy(tmp_path / "weights.pt")


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, the program loads")
def test_a_program_from_a_gpu_is_not_called_damaged(tmp_path):
    torch.export.save(torch.export.export(nn.Linear(2, 3), (BATCH[:2].clone(),)), tmp_path / "cpu.pt2")
    with zipfile.ZipFile(tmp_path / "cpu.pt2") as saved, zipfile.ZipFile(tmp_path / "a.pt2", "w") as moved:
        for name in saved.namelist():
            moved.writestr(name, saved.read(name).replace(b'"cpu", "index": null', b'"cuda", "index": 0'))
    with pytest.raises(InputError, match="GPU"):
        load_policy(tmp_path / "a.pt2")


def sb3_members():
    weights = io.BytesIO()
    torch.save({"q_net.q_net.0.weight": torch.eye(2), "q_net.q_net.0.bias": torch.zeros(2)}, weights)
    data = {
        "policy_class": {"__module__": "stable_baselines3.dqn.policies"},
        "policy_kwargs": {},
        "observation_space": {":type:": "Box", "shape": [2]},
        "action_space": {":type:": "Discrete", "n": 2},
    }
    return {"data": json.dumps(data).encode(), "policy.pth": weights.getvalue()}


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(faults, "MAX_POLICY_BYTES", 10_000)
    (tmp_path / "a.zip").write_bytes(zipped(sb3_members() | {"data": b" " * 20_000}))
    with pytest.raises(InputError, match="limit is 10,000"):
        load_policy(tmp_path / "a.zip")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["safetensors", "pkl", "hdf5", "onnx", "pt", "zip", "data", "policy.pth"])
def test_a_damaged_file_works_or_is_an_input_error(tmp_path, kind):
    members, program, rng = sb3_members(), io.BytesIO(), np.random.default_rng(0)
    save(script(nn.Linear(2, 1)), program)
    whole = members | {
        "safetensors": SAMPLE.read_bytes(),
        "pkl": pickle.dumps(DOPE),
        "hdf5": write_hdf5(tmp_path / "whole", DOPE).read_bytes(),
        "onnx": write_onnx(tmp_path / "whole", 1, "y").read_bytes(),
        "pt": program.getvalue(),
        "zip": zipped(members),
    }
    refused, path = 0, tmp_path / f"damaged.{kind}"
    for trial in range(100):
        content = np.frombuffer(whole[kind], np.uint8).copy()
        content[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        damaged = content[: rng.integers(len(content)) if trial % 4 == 0 else None].tobytes()
        path.write_bytes(zipped(members | {kind: damaged}) if kind in members else damaged)
        try:
            Candidate("damaged", load_policy(path), Box.unbounded(1)).is_deterministic(BATCH)
        except InputError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused >= 20
