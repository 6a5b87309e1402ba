"""The report's section on a log of images: a few frames, and the rewards that a model foresees."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from datamodules.images.frames import stacked_frames
from datamodules.problem import Problem
from lightning_modules.questions.forecasts import Forecast
from ope_bench.pages.blocks import Block, Charts, Image, Section, Text
from ope_bench.pages.charts import Axis, Chart
from ope_bench.pages.plots import panel_grid

FRAMES = 6


def images_section(problem: Problem, forecasts: Sequence[Forecast]) -> Section:
    blocks: list[Block] = []
    if problem.log.has_images:
        caption = "Frames from the longest episode. The estimators see no more detail than this."
        blocks += [Text(caption, "muted"), Image("frames.png", partial(_frames, problem))]
    if forecasts:
        caption = (
            "The model got one observation and then only the logged actions, in episodes that its encoder "
            "never saw. Where the lines part early, it misses something, or the task is ruled by chance."
        )
        blocks += [Text(caption, "muted"), Charts([_rewards(problem, each) for each in forecasts])]
    return Section("What the images show", blocks)


def _frames(problem: Problem) -> Figure:
    log, longest = problem.states.logged, problem.log.lengths.argmax()
    times = np.unique(np.linspace(0, log.lengths[longest] - 1, FRAMES).astype(int))
    images = log.observations[log.rows[log.first_steps[longest] + times]]
    figure, _ = panel_grid([f"Step {time}" for time in times], dpi=100, max_columns=FRAMES, fontsize=9)
    figure.set_size_inches(1.5 * len(times), 1.7)
    stack = stacked_frames(log.observations, log.rows[log.step_has_next])
    for axes, image in zip(figure.axes, images, strict=True):
        frame = image.reshape(stack, -1, *image.shape[-2:])[-1]
        shown = frame[-1] if len(frame) % 3 else frame[-3:].transpose(1, 2, 0)
        axes.imshow(shown, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
        axes.set_axis_off()
    return figure


def _rewards(problem: Problem, forecast: Forecast) -> Chart:
    log = problem.states.logged
    times, logged = log.times[forecast.steps].tolist(), log.rewards[forecast.steps].tolist()
    chart = Chart(
        Axis.linear("Step", times[0], max(times[-1], times[0] + 1), is_whole=True),
        Axis.around("Reward", [*logged, *forecast.predicted]),
    )
    chart.add_line("Logged", 0, times, logged, has_dots=False)
    chart.add_line("Foreseen", 1, times, forecast.predicted.tolist(), has_dots=False)
    return chart
