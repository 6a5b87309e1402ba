"""From joint draws of the policies' values to intervals, comparisons and a recommendation."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike

from datamodules.files.text import amount, listed
from datamodules.problem import Problem
from lightning_modules.estimator import Estimate
from ope_bench.evaluation.sample_size import Trial, plan_trial

ROUNDING = 1e-6  # of two values' size: a smaller difference is none
CONFIDENCE = 0.9  # that the best policy is in the running, and that luck alone makes none beat the logger
MOST_NAMED = 5


@dataclass(frozen=True)
class Difference:
    """`policy`'s value less `other`'s, with a 90% interval. An `other` of None is the logging policy."""

    policy: str
    other: str | None
    difference: float
    low: float
    high: float
    chance_better: float


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Verdict:
    """What one estimator's draws say about the choice of a policy. Lists begin with the highest value."""

    estimator: str
    recommended: str | None
    in_the_running: list[str]
    reasons: list[str]
    logger: Interval | None
    against_logger: list[Difference]
    pairs: list[Difference]  # each pair once
    better_than_logger: list[str] = field(default_factory=list)
    worse_than_logger: list[str] = field(default_factory=list)
    to_collect: Trial | None = None

    @property
    def logger_looks_better(self) -> bool:
        """Whether the logging policy beats the recommended one, which is then only the best given."""
        return self.recommended is not None and any(gain.high < 0 for gain in self.against_logger[:1])


def interval(draws: ArrayLike) -> tuple[float, float] | tuple[None, None]:
    """Return the 5% and 95% quantiles, if there are draws."""
    return _ends(draws) if _are_usable(draws) else (None, None)


def percent(chance: float) -> str:
    """Spell a chance, but never as a certainty, which draws cannot show."""
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"


def named(policies: Sequence[str | None], most: int = MOST_NAMED) -> str:
    return listed(["the logging policy" if name is None else f"'{name}'" for name in policies], most)


def find_copies(problem: Problem) -> dict[str, str]:
    """Map each policy that acts as an earlier one does at every logged observation to the first such."""
    choices = dict(zip(problem.spec.policies, problem.choices[0], strict=True))
    firsts = {
        name: next(other for other, theirs in choices.items() if torch.equal(own, theirs))
        for name, own in choices.items()
    }
    return {name: first for name, first in firsts.items() if first != name}


def decide(
    estimator: str,
    estimates: Sequence[Estimate],
    copies: Mapping[str, str] | None = None,
    returns: np.ndarray | None = None,
) -> Verdict | None:
    """Compare the policies and recommend one if it is clearly best. Return None if no estimate has draws.

    Args:
        copies: From a policy to an earlier one that acts alike on the log. Only noise tells the two apart,
            so it takes the other's value and draws.
        returns: Of the log's episodes. With them, it says what to collect if the log cannot tell.
    """
    known = {each.policy: each for each in estimates if each.value is not None and _are_usable(each.draws)}
    if not known:
        return None
    sources = {name: known.get((copies or {}).get(name, name), own) for name, own in known.items()}
    values = {name: float(source.value or 0) for name, source in sources.items()}
    draws = {name: np.asarray(source.draws) for name, source in sources.items()}
    ranked = sorted(known, key=lambda name: -values[name])
    pairs = {
        (one, other): _difference(one, other, values[one] - values[other], draws[one], draws[other])
        for one, other in itertools.combinations(ranked, 2)
    }

    logger, against_logger = None, []
    if _are_usable(logged := np.asarray(known[ranked[0]].logger_draws)):
        logger = Interval(float(np.median(logged)), *_ends(logged))
        against_logger = [
            _difference(name, None, values[name] - logger.value, draws[name], logged) for name in ranked
        ]

    # Draws that may be wrong put no policy out of the running, not even their own.
    doubted = [name for name in ranked if "low" in (known[name].trust, sources[name].trust)]
    unsound = [
        name for name in doubted if not (_has_sound_draws(known[name]) and _has_sound_draws(sources[name]))
    ]
    unbeaten = _unbeaten({name: draws[name] for name in ranked if name not in unsound}, pairs.values())
    unknown = [each.policy for each in estimates if each.policy not in known]
    running = [name for name in ranked if name in unbeaten + unsound] + unknown

    best = ranked[0]
    rivals = [pairs[best, name] for name in ranked[1:]]
    obstacles = _obstacles(best, rivals, best in doubted, unknown)
    reasons = obstacles or _merits(best, rivals)
    if others := [name for name in doubted if name != best and name in running]:
        reasons.append(f"The trust is low for {named(others)}, which may be better than estimated.")
    trusted = [gain for gain in against_logger if gain.policy not in doubted]
    are_ahead = _beyond_luck([draws[gain.policy] - logged for gain in trusted])
    are_behind = _beyond_luck([logged - draws[gain.policy] for gain in trusted])
    better = [gain.policy for gain in itertools.compress(trusted, are_ahead) if gain.low > 0]
    worse = [gain.policy for gain in itertools.compress(trusted, are_behind) if gain.high < 0]
    if logger and best not in doubted + better:
        reasons.append(_beside_the_logger(against_logger[0]))

    # What is left open: the choice among the policies, or else whether the best one beats the logger.
    contenders: dict[str | None, np.ndarray | None] = {}
    if obstacles:
        contenders = {name: draws.get(name) for name in running}
    elif logger and best not in better + worse:
        contenders = {best: draws[best], None: logged}
    return Verdict(
        estimator=estimator,
        recommended=None if obstacles else best,
        in_the_running=running,
        reasons=reasons,
        logger=logger,
        against_logger=against_logger,
        pairs=list(pairs.values()),
        better_than_logger=better,
        worse_than_logger=worse,
        to_collect=plan_trial(contenders, doubted, returns) if contenders and returns is not None else None,
    )


def _has_sound_draws(estimate: Estimate) -> bool:
    """Return whether its trust is low, if it is, only because its interval is wide. The draws show that."""
    severe = {finding.code for finding in estimate.findings if finding.severity == "severe"}
    return estimate.trust != "low" or severe == {"large_fit_error"}


def _unbeaten(draws: Mapping[str, np.ndarray], pairs: Collection[Difference]) -> list[str]:
    """Return a set that holds the best policy with `CONFIDENCE`, even if all are nearly equal.

    A policy goes out if a lead over it is clear, and beyond luck. That bar falls as the rivals go out, so the
    test repeats.
    """
    clear = {(pair.policy, pair.other) for pair in pairs if pair.low > 0}

    def is_beaten(name: str, rivals: list[str]) -> bool:
        are_ahead = _beyond_luck([draws[rival] - draws[name] for rival in rivals])
        return any((rival, name) in clear for rival in itertools.compress(rivals, are_ahead))

    inside = list(draws)
    while beaten := [name for name in inside if is_beaten(name, inside)]:
        inside = [name for name in inside if name not in beaten]
    return inside


def _beyond_luck(leads: Sequence[np.ndarray]) -> list[bool]:
    """Return whether each lead, given as draws, is larger than the luckiest of them would be by chance."""
    if not leads:
        return []
    scaled = np.array(leads) / (np.std(leads, axis=1, keepdims=True) + 1e-12)
    sizes = np.median(scaled, axis=1)
    return (sizes > np.quantile((sizes[:, None] - scaled).max(axis=0), CONFIDENCE)).tolist()


def _are_usable(draws: ArrayLike) -> bool:
    return np.size(draws) > 0 and bool(np.isfinite(draws).all())


def _ends(draws: ArrayLike) -> tuple[float, float]:
    low, high = np.quantile(np.asarray(draws), [0.05, 0.95])
    return float(low), float(high)


def _difference(
    policy: str, other: str | None, gap: float, own: np.ndarray, theirs: np.ndarray
) -> Difference:
    gaps = np.where(np.isclose(own, theirs, rtol=ROUNDING, atol=0), 0.0, own - theirs)
    return Difference(policy, other, gap, *_ends(gaps), float(np.sign(gaps).mean() + 1) / 2)


def _obstacles(best: str, rivals: list[Difference], is_doubted: bool, unknown: list[str]) -> list[str]:
    """Say why the policy with the highest estimate is not recommended, if it is not."""
    reasons = []
    if is_doubted:
        reasons.append(f"'{best}' has the highest estimate, but the trust in that estimate is low.")
    if alike := [pair.other for pair in rivals if pair.low == pair.high == 0]:
        reasons.append(f"The log shows no difference at all between '{best}' and {named(alike)}.")
    if close := [pair for pair in rivals if pair.low <= 0 and pair.other not in alike]:
        closest = min(close, key=lambda pair: pair.chance_better)
        reasons.append(
            f"The log cannot separate '{best}' from {named([pair.other for pair in close])}. The chance "
            f"that it is better than '{closest.other}' is {percent(closest.chance_better)}, and a "
            "recommendation needs more than 95%."
        )
    if unknown:
        reasons.append(f"There is no estimate with an interval for {named(unknown)}, which may be better.")
    return reasons


def _merits(best: str, rivals: list[Difference]) -> list[str]:
    if not rivals:
        return [f"'{best}' is the only policy that was given."]
    closest = min(rivals, key=lambda pair: pair.chance_better)
    return [
        f"The chance that '{best}' is better than its closest rival, '{closest.other}', is "
        f"{percent(closest.chance_better)}. It leads by between {amount(closest.low, 4)} and "
        f"{amount(closest.high, 4)}."
    ]


def _beside_the_logger(gain: Difference) -> str:
    chance = (
        f"The chance that '{gain.policy}' is better than the logging policy is {percent(gain.chance_better)}"
    )
    if gain.high < 0:
        return f"{chance}: keeping the logging policy looks better."
    if gain.low > 0:
        return f"{chance}, but among so many policies one can lead by luck."
    return f"{chance}: the log does not show that a change would pay."
