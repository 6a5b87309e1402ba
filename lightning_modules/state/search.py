"""Chooses the least history with which the next observation, the reward and the ending are predicted best."""

from collections.abc import Hashable
from dataclasses import replace

import torch
from torch import Tensor

from datamodules.batches.seeding import seeded
from datamodules.errors import InputError
from datamodules.findings import Finding
from datamodules.log import Log
from datamodules.state.history import History
from lightning_modules.state.baseline import Baseline, fit_baseline
from lightning_modules.state.gains import PROGRESS_FACTOR, Gains
from lightning_modules.state.sample import Sample
from lightning_modules.state.summary import learn_summary, narrowing
from lightning_modules.state.traits import persistent_errors

MIN_STEPS = 200  # after an episode's first: with fewer the test could show nothing
MAX_ADDITIONS = 4
ENOUGH = 0.7  # of the best gain, for a simpler history to be chosen. The next round finds the rest
MAX_GAIN = 3.0  # caps one outcome's gain at 95% of its error, so that it cannot outweigh the others
PARTS = ("observations", "actions", "rewards")
WINDOWS = [  # the depth of each part, simplest first
    *[(0, 1, 0), (1, 0, 0), (0, 0, 1), (1, 1, 0), (0, 2, 0), (0, 0, 2), (1, 1, 1), (0, 3, 0), (2, 0, 0)],
    *[(2, 2, 0), (0, 4, 0), (0, 0, 4), (0, 6, 0), (3, 3, 0), (0, 8, 0), (4, 4, 0), (4, 4, 4)],
]
DECAYS = (0.7, 0.9, 1.0)  # enough to show that a recurrent summary is needed
DETERMINISTIC = 0.05  # of the next observation's variance, left unexplained
ENDINGS_MARGIN = 0.05  # more progress for the ending on a deterministic log: rare endings fit badly
PROGRESS_NOISE = 0.05  # the progress that a converged baseline shows by chance
LONG_WINDOW = 4
IMPLAUSIBLE = 1e-6  # the chance that the longest episodes all end together by coincidence
FIXED = {"observation": History(), "history": History(observations=3, actions=3, rewards=3)}  # with no test


def history_for(state: str, log: Log, seed: int) -> History:
    """Return the history that the setting `state` asks for."""
    if state not in ("auto", *FIXED):
        raise InputError(f"state is {state!r}. Give auto, observation or history.")
    return find_history(log, seed) if state == "auto" else FIXED[state]


def find_history(log: Log, seed: int = 0) -> History:
    """Test, on held-out episodes, what the state must hold besides the observation.

    Each round fits a baseline on the state so far, and adds the simplest part of the past that explains its
    errors. On a Markov log the first round finds nothing. Images are taken as they are.
    """
    history = History()
    if log.has_images or log.steps - log.episodes < MIN_STEPS:
        return history
    explained: set[str] = set()
    with seeded(seed, "state"), torch.inference_mode(False), torch.no_grad():
        for additions in range(MAX_ADDITIONS + 1):
            test = _Round(log, history, seed)
            longer, outcomes = test.best_addition()
            if longer == history or additions == MAX_ADDITIONS:
                break
            history, explained = longer, explained | outcomes
        findings = (
            [Finding("state_added", added=_described(history), outcomes=sorted(explained))] if history else []
        )
        if outcomes:
            findings.append(Finding("history_remains", outcomes=sorted(outcomes)))
        if history.summary:
            findings.append(Finding("learned_summary"))
        if test.logger_knew_more():
            findings.append(Finding("logger_knew_more"))
        if persistent := _named(persistent_errors(test.sample, test.baseline)):
            findings.append(Finding("hidden_trait", outcomes=sorted(persistent)))
    return replace(history, findings=tuple(findings))


class _Round:
    def __init__(self, log: Log, history: History, seed: int) -> None:
        self.history, self.seed = history, seed
        self.sample = sample = Sample(log, history, seed)
        self.baseline, longest = fit_baseline(sample), int(log.lengths.max())
        if self.baseline.residuals[:, :-2].square().mean() < DETERMINISTIC:
            self.baseline.progress[-1] += ENDINGS_MARGIN
        groups: dict[Hashable, Tensor] = {} if history.clock else {"clock": sample.clock()}
        for part, depths in zip(PARTS, zip(*WINDOWS, strict=True), strict=True):
            lags = range(getattr(history, part) + 1, min(max(depths) + 1, longest))
            groups |= {(part, lag): sample.earlier(part, lag) for lag in lags}
        for decay in DECAYS:
            sums = sample.running_sums(decay)
            groups[decay] = sums @ narrowing(sums)
        if log.log_probs is not None:
            groups["probabilities"] = sample.logged_probabilities()
        self.groups, self.gains = groups, Gains(sample, self.baseline, groups)

    def best_addition(self) -> tuple[History, set[str]]:
        """Return the history with the simplest addition that gains enough, and the outcomes that gain."""
        history = self.history
        if not history.clock and _ends_by_the_clock(self.sample, self.baseline):
            return replace(history, clock=True), {"the ending"}
        options: list[list] = [["clock"], *map(_lags, WINDOWS), *([decay] for decay in DECAYS)]
        options = [own for names in options if (own := [name for name in names if name in self.groups])]
        gains = torch.stack([self.gains.of(names) for names in options])
        if not gains.any():
            return history, set()
        totals = gains.clamp(max=MAX_GAIN).sum(dim=1)
        chosen = int((totals >= ENOUGH * totals.max()).nonzero()[0])
        is_long = any((part, LONG_WINDOW) in options[chosen] for part in PARTS)
        if is_long or options[chosen][0] in DECAYS:  # a summary is as simple as a long window
            chosen = max(chosen, *range(-len(DECAYS), 0), key=lambda option: totals[option].item())
        names, gaining = options[chosen], gains[chosen] > 0
        outcomes = _named(gaining)
        if not gaining[-2:].any() and gains.sum(dim=1).max() < PROGRESS_FACTOR * _inexactness(self.baseline):
            return history, outcomes  # more inputs would cost a model more than they tell it
        if names == ["clock"]:
            return replace(history, clock=True), outcomes
        if names[0] in DECAYS:
            traces = learn_summary(self.sample, self.baseline, gaining, self.seed)
            return replace(history, summary=history.summary + traces), outcomes
        return replace(history, **dict(names)), outcomes  # each part's last lag is its depth

    def logger_knew_more(self) -> bool:
        """Return whether the logger seems to have acted on something that matters and that the state lacks.

        If so, its logged probabilities help to predict the outcomes. A log without them needs two signs: many
        earlier actions help to predict the outcomes, and they also predict the logger's next action.
        """
        if "probabilities" in self.groups:
            return bool(self.gains.of(["probabilities"]).any())
        if self.history.actions < LONG_WINDOW and not self.history.summary:
            return False
        sample = Sample(self.sample.log, replace(self.history, actions=0, summary=()), self.seed).of_actions()
        earlier = {name: sample.earlier(*name) for name in _lags((0, LONG_WINDOW, 0))}
        return bool(Gains(sample, fit_baseline(sample), earlier).of(list(earlier)).any())


def _inexactness(baseline: Baseline) -> Tensor:
    """Return how far late training still lowered the next observation's log squared errors, in total."""
    return (baseline.progress[:-2] - PROGRESS_NOISE).clamp(min=0).sum()


def _named(outcomes: Tensor) -> set[str]:
    flags = {
        "the next observation": outcomes[:-2].any(),
        "the reward": outcomes[-2],
        "the ending": outcomes[-1],
    }
    return {name for name, is_set in flags.items() if is_set}


def _lags(depths: tuple[int, int, int]) -> list[tuple[str, int]]:
    return [(part, lag + 1) for part, depth in zip(PARTS, depths, strict=True) for lag in range(depth)]


def _ends_by_the_clock(sample: Sample, baseline: Baseline) -> bool:
    """Return whether the longest episodes all terminate, and the state fails to predict that they do."""
    is_last, ends = sample.times == int(sample.log.lengths.max()) - 1, sample.terminated.float()
    if not ends[is_last].all():
        return False
    chances = ends - baseline.residuals[:, -1] * ends.std(correction=0)
    return bool(chances[is_last].mean() < 0.8 and chances[is_last].clamp(0.05, 1).prod() < IMPLAUSIBLE)


def _described(history: History) -> list[str]:
    parts = ["the step's number"] if history.clock else []
    for part in PARTS:
        if depth := getattr(history, part):
            parts.append(f"the previous {part[:-1]}" if depth == 1 else f"the previous {depth} {part}")
    return parts + (["a running summary of the episode"] if history.summary else [])
