"""The plots that show what the estimates rest on. `policies` are in the order of the ranking."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
from torch import Tensor

from datamodules.problem import Problem
from lightning_modules.estimators.behaviour import discounted_rewards
from lightning_modules.estimators.weights import log_totals
from ope_bench.evaluation.report_page.ranking import Ranking
from ope_bench.pages.charts import COLOURS, Axis, Chart
from ope_bench.pages.grouping import group

BINS = 24
MOST_DIMENSIONS = 6  # of an action
MOST_POINTS = 100  # on a line


def agreement(ranking: Ranking) -> Chart | None:
    """Plot the answer, the parts that it blends, and the other estimators, policy by policy."""
    methods = {ranking.estimator: {row.policy: row.value for row in ranking.rows}}
    parts = [(row.policy, part) for row in ranking.rows for part in row.parts]
    for name, own in group(parts, lambda each: each[1].estimator).items():
        weight = sum(part.weight for _, part in own) / sum(bool(row.parts) for row in ranking.rows)
        methods[f"{name} ({weight:.0%} of the blend)"] = {policy: part.value for policy, part in own}
    answer, *blended = methods.values()
    if any(_are_alike(answer, own) for own in blended):  # a blend of one: its line would hide that part's
        del methods[ranking.estimator]
    for name, rows in ranking.others.items():
        methods[name] = {policy: row.value for policy, row in rows.items()}
    known = {name: [value for value in own.values() if value is not None] for name, own in methods.items()}
    if sum(map(bool, known.values())) < 2:
        return None

    low, high = ranking.axis.low, ranking.axis.high
    reach = max(high - low, abs(fmean([low, high])) / 2)  # a blow-up goes on the edge, and hides nothing
    shown = [min(max(value, low - reach), high + reach) for own in known.values() for value in own]
    shown += [low, high]  # a gap well within the intervals must look small
    places = range(1, len(ranking.rows) + 1)
    chart = Chart(
        Axis.linear("Place in the ranking", 0.5, len(places) + 0.5, is_whole=True),
        Axis.around("Value", shown),
    )
    for index, (name, values) in enumerate(methods.items()):
        heights = [values.get(row.policy) for row in ranking.rows]
        chart.add_line(name, colour_of(index, len(methods)), places, heights, has_dots=True)
    return chart


def episodes(problem: Problem) -> list[Chart]:
    log = problem.states.logged
    returns = np.add.reduceat(discounted_rewards(problem).numpy(), log.first_steps)
    charts = []
    for title, values in (("Discounted total of the logged rewards", returns), ("Steps", log.lengths)):
        edges, is_whole = edges_of(values), values.dtype.kind == "i"
        counts = np.histogram(values, edges)[0]
        chart = Chart(
            Axis.linear(title, edges[0], edges[-1], is_whole), Axis.linear("Episodes", 0, counts.max(), True)
        )
        chart.add_bars(edges, counts)
        charts.append(chart)
    return charts


def actions(problem: Problem, policies: Sequence[str]) -> list[Chart]:
    """Plot the log's actions as bars, and each policy's at the logged observations as a line."""
    log, count = problem.log, problem.spec.action_count
    choices = {
        name: own[problem.data.rows].cpu().numpy()
        for name, own in zip(problem.spec.policies, problem.choices[0], strict=True)
    }
    if count:
        shares = {name: choices[name].mean(axis=0, dtype=np.float64) for name in policies}
        return [shares_chart("Action", np.arange(count + 1) - 0.5, log.actions, shares, is_discrete=True)]
    charts = []
    for column, logged in enumerate(log.actions.T[:MOST_DIMENSIONS]):
        taken = {name: choices[name][:, column] for name in policies}
        edges = edges_of(np.array([np.quantile(own, [0.001, 0.999]) for own in (logged, *taken.values())]))
        shares = {name: _shares(own, edges) for name, own in taken.items()}
        size = log.actions.shape[1]
        title = "Action" if size == 1 else f"Action, part {column + 1} of {size}"
        charts.append(shares_chart(title, edges, logged, shares, is_discrete=False))
    return charts


def sample_sizes(problem: Problem, policies: Sequence[str], weights: Mapping[str, Tensor]) -> Chart:
    """Plot the effective sample size, (Σw)² / Σw² over the episodes, step by step."""
    log = problem.log
    longest = min(
        int(log.lengths.max()), problem.horizon or log.steps, round(3 * problem.spec.effective_horizon)
    )
    steps = np.unique(np.linspace(0, longest, MOST_POINTS).round().astype(int))
    episodes = Axis.logarithmic("Effective episodes", 1, max(log.episodes, 10))
    chart = Chart(Axis.linear("Step", 0, longest, is_whole=True), episodes)
    for place, name in enumerate(policies):
        if name in weights:
            own = weights[name][None]
            sizes = (2 * log_totals(own, log) - log_totals(2 * own, log))[0].exp().nan_to_num(nan=0.0)
            heights = np.append(log.episodes, sizes.numpy())[steps]
            colour = colour_of(place, len(policies))
            chart.add_line(name, colour, steps.tolist(), heights.tolist(), has_dots=False)
    return chart


def _are_alike(values: Mapping[str, float | None], others: Mapping[str, float | None]) -> bool:
    own, theirs = np.array([(value, others.get(policy)) for policy, value in values.items()], float).T
    return np.allclose(own, theirs, atol=0, equal_nan=True)


def shares_chart(
    title: str,
    edges: np.ndarray,
    logged: np.ndarray,
    shares: Mapping[str, np.ndarray],
    is_discrete: bool,
    unit: str = "steps",
) -> Chart:
    bars = _shares(logged, edges)
    top = max(own.max() for own in (bars, *shares.values()))
    chart = Chart(
        Axis.linear(title, edges[0], edges[-1], is_discrete),
        Axis.linear(f"Share of {unit}", 0, top, is_share=True),
    )
    chart.add_bars(edges, bars)
    centres = ((edges[:-1] + edges[1:]) / 2).tolist()
    for place, (name, own) in enumerate(shares.items()):
        has_dots = is_discrete and len(own) <= 2 * BINS
        chart.add_line(name, colour_of(place, len(shares)), centres, own.tolist(), has_dots)
    return chart


def _shares(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.histogram(values.astype(np.float64).clip(edges[0], edges[-1]), edges)[0] / len(values)


def edges_of(values: np.ndarray) -> np.ndarray:
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind == "i":
        width = (high - low) // BINS + 1
        return np.arange(max(low - 2, 1) - 0.5, high + 2 + width, width)
    margin = 0.0 if high - low > 1e-6 * abs(high) else abs(high) / 10 or 1.0
    return np.linspace(low - margin, high + margin, BINS + 2)  # an odd count has a middle bin


def colour_of(place: int, count: int) -> int | None:
    """Return a line's colour. Of too many lines, only the first few have one."""
    return place if count <= COLOURS or place < COLOURS // 2 else None
