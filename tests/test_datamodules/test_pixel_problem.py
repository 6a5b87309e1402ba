import pytest
import torch

from datamodules.batches.seeding import seeded
from datamodules.checks.coverage import coverage_warnings
from datamodules.errors import InputError
from datamodules.problem import Problem
from datamodules.readers import load_log
from tests.test_datamodules.pixel_files import in_memory, random_episodes, write_drqv2

EPISODES = random_episodes((150, 150, 3))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_drqv2(EPISODES, tmp_path_factory.mktemp("log"))


def on_pixels(images):
    assert images.dtype == torch.uint8
    assert len(images) <= 256
    return torch.distributions.Normal(images[:, -2:, 0, 0] / 255, 0.1)


@pytest.mark.parametrize(("most", "draws"), [(10**6, 16), (1000, 3), (100, 2)])
def test_a_larger_log_keeps_fewer_drawn_actions_for_each_step(most, draws, folder, monkeypatch):
    monkeypatch.setattr("datamodules.batches.choices.MAX_ON_IMAGES", most)
    assert Problem(load_log(folder), {"a": on_pixels}).choices.shape == (draws, 1, 306, 2)


def test_a_store_serves_what_arrays_do(folder):
    stored, plain = (Problem(log, {"a": on_pixels}) for log in (load_log(folder), in_memory(EPISODES)))
    steps = torch.tensor([302, 0, 149, 150, 0])

    def served(problem):
        data = problem.data
        with seeded(0):
            starts = problem.random_starts(7)
        choices = problem.choices, problem.next_choices(steps, 1)
        return data[steps], list(data.chunks()), data.starts, data.policy_sample, starts, choices

    torch.testing.assert_close(served(stored), served(plain), rtol=0, atol=0)
    assert [len(batch.steps) for batch in stored.data.chunks()] == [256, 47]
    assert stored.spec.observation_shape == (9, 8, 10)
    assert coverage_warnings(stored) == coverage_warnings(plain)
    assert not stored.data.has_policy_stream
    assert torch.equal(stored.data.for_policies(steps), stored.data[steps].observations)


def test_the_fingerprint_follows_a_single_pixel(folder, tmp_path):
    episodes = random_episodes((150, 150, 3))
    episodes[2]["observation"][-1, 0, 5, 5] ^= 1
    folders = (folder, folder, write_drqv2(episodes, tmp_path))
    first, again, changed = (Problem(load_log(each), {"a": on_pixels}).fingerprint for each in folders)
    assert first == again != changed


def test_policies_read_the_second_stream_and_batches_the_first(folder):
    problem = Problem(load_log(folder, policy_observation_key="state"), {"echo": lambda state: state})
    data, steps = problem.data, torch.tensor([149, 150])
    assert data.has_policy_stream
    assert data.for_policies(steps).tolist() == [[0, 149], [1, 0]]
    assert data.for_policies(steps, following=True).tolist() == [[0, 150], [1, 1]]
    assert problem.next_choices(steps, 0).tolist() == [[[0, 150], [1, 1]]]
    torch.testing.assert_close(data[steps], Problem(in_memory(EPISODES), {"a": on_pixels}).data[steps])

    images, choices = problem.random_starts(20)
    assert torch.equal(images, data.starts[choices[0, :, 0].long()])
    assert problem.choices_at(data.starts)[0, 0].tolist() == [[0, 0], [1, 0], [2, 0]]
    with pytest.raises(InputError, match="second stream"):
        problem.choices_at(data[steps].observations)
    fresh = problem.choices_at(data[steps].observations, data.for_policies(steps))
    assert fresh[0, 0].tolist() == [[0, 149], [1, 0]]
    with pytest.raises(InputError, match=r"Give shape \(2, 2\)"):
        problem.choices_at(data[steps].observations, data.policy_starts)
