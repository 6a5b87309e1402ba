import pytest
import torch

from datamodules.errors import InputError
from datamodules.policies.file import read_policy_file, save_policy
from datamodules.policies.images import ImageEncoder, resized
from datamodules.policies.network import NetworkPolicy

# It sums a 2×2 image's brightness above 55, and doubles that.
STATE = {
    "mean": torch.full((1, 2, 2), 55.0),
    "weights.0": torch.ones(1, 1, 4, 4),
    "biases.0": torch.zeros(1),
    "weights.1": torch.tensor([[2.0]]),
    "biases.1": torch.zeros(1),
}


def test_resizing_averages_the_covered_area():
    image = torch.tensor([[0, 30, 90]], dtype=torch.uint8).expand(3, 3)
    torch.testing.assert_close(resized(image, 2), torch.tensor([[10.0, 70.0]]).expand(2, 2))


def test_a_policy_on_pixels_survives_its_file(tmp_path):
    policy = NetworkPolicy([([[1.0]], [0.5])], "deterministic", encoder=ImageEncoder(STATE))
    save_policy(policy, tmp_path / "policy.safetensors")
    read = read_policy_file(tmp_path / "policy.safetensors")
    assert read(torch.full((1, 1, 7, 7), 106, dtype=torch.uint8)).item() == pytest.approx(2.1)
    assert read.fingerprint == policy.fingerprint != policy.but(encoder=None).fingerprint
    with pytest.raises(ValueError, match="images of 1 channels"):
        read(torch.zeros(1, 3, 7, 7))


def test_parts_that_do_not_fit_are_refused():
    with pytest.raises(InputError, match="do not fit together"):
        ImageEncoder(STATE | {"weights.1": torch.ones(1, 3)})
    with pytest.raises(InputError, match="gives 1 numbers"):
        NetworkPolicy([([[1.0, 1.0]], [0.0])], "deterministic", encoder=ImageEncoder(STATE))
