import numpy as np
import pytest
import torch

from datamodules.checks.coverage import frame_warnings
from datamodules.errors import InputError
from datamodules.images.frames import Frames, select
from datamodules.log import Log
from datamodules.problem import Problem
from datamodules.spaces import Discrete
from datamodules.state.history import History
from datamodules.state.image_history import CONTRAST, GREY, ImageHistory, LastSteps


def counting(stack=1, side=8, actions=2):
    """Two episodes of 5 steps. Each frame is flat, with its own number. Actions and rewards alternate."""
    pixels = np.arange(12, dtype=np.uint8)[:, None, None, None] + np.zeros((1, side, side), np.uint8)
    images = Frames.of(pixels).stacked(stack, np.arange(12) % 6 == 0)
    taken = np.arange(10) % 2
    return Log.from_steps(
        select(images, np.flatnonzero(np.arange(12) % 6 < 5)),
        taken,
        10.0 * taken,
        np.array([5, 5]),
        np.zeros(2, bool),
        final_observations=select(images, np.array([5, 11])),
        action_space=Discrete(actions),
    )


@pytest.mark.parametrize("stack", [1, 3, 4])
def test_a_state_has_the_last_four_frames_of_its_own_episode(stack):
    states = ImageHistory(counting(stack), 3).log.observations[:]
    assert states[[0, 2, 5, 7], :-1, 0, 0].tolist() == [
        [0, 0, 0, 0],
        [0, 0, 1, 2],
        [2, 3, 4, 5],
        [6, 6, 6, 7],
    ]


def test_the_last_frame_shows_the_steps_that_led_there_and_no_later_one():
    history = ImageHistory(counting(), 3)
    tiles = history.log.observations[:][:, -1, ::3, ::3]  # a pixel of each of the 3 × 3
    left, right, none = [1, -1, -1], [-1, 1, 1], [0, 0, 0]
    shown = (tiles.astype(int) - GREY) / CONTRAST
    assert shown[[0, 2, 6, 7]].tolist() == [[none] * 3, [right, left, none], [none] * 3, [right, none, none]]


@pytest.mark.parametrize("stack", [1, 3])
def test_the_policies_see_what_they_saw_and_fresh_starts_are_like_logged_ones(stack):
    log, shapes = counting(stack), set()

    def policy(images):
        shapes.add(images.shape[1:])
        return images[:, -1, 0, 0].long() % 2

    problem = Problem(log, {"a": policy}, history=History(actions=3))
    assert problem.choices[0, 0].argmax(dim=1).tolist() == [0, 1] * 6
    assert shapes == {(stack, 8, 8)}
    assert torch.equal(problem.states.first(problem.data.policy_starts), problem.data.starts)
    assert problem.choices_at(problem.data.observations[2:4])[0, 0].argmax(dim=1).tolist() == [0, 1]


@pytest.mark.parametrize("stack", [1, 3])
def test_a_users_functions_get_the_logged_images(stack):
    log = counting(stack)
    problem = Problem(log, history=History(actions=3))
    assert np.array_equal(problem.states.as_logged(problem.data.observations[:]), log.observations[:])


@pytest.mark.parametrize("stack", [1, 3, 4])
def test_the_state_after_some_steps_is_the_one_that_the_log_has_there(stack):
    log, taken = counting(stack), np.array([[0, 1, 2], [6, 7, 8]])
    history, images, rows = ImageHistory(log, 3), log.observations[:], log.rows[taken]
    steps, reached = LastSteps(images[rows], log.actions[taken], log.rewards[taken]), rows[:, -1] + 1
    assert np.array_equal(history.after(steps, images[reached]), history.log.observations[reached])


def test_frames_too_small_for_the_history_are_refused():
    with pytest.raises(InputError):
        ImageHistory(counting(side=4, actions=9), 3)


@pytest.mark.parametrize(("stack", "depth", "codes"), [(1, 0, ["single_frames"]), (3, 0, []), (1, 3, [])])
def test_single_frames_get_a_warning_unless_there_is_a_history(stack, depth, codes):
    problem = Problem(counting(stack), history=History(actions=depth))
    assert [finding.code for finding in frame_warnings(problem)] == codes
