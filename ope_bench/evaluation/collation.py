"""Gathers the estimators' replies, question by question."""

from collections import Counter
from collections.abc import Hashable, Mapping

from datamodules.files.text import natural_order
from datamodules.problem import Problem
from lightning_modules.auto.tuning import LATE_STEPS
from lightning_modules.estimators.behaviour import logger_returns
from lightning_modules.questions.risk import Spread
from ope_bench.evaluation.questions import WHOLE, Reply
from ope_bench.evaluation.report import GroupReport, OutcomeReport
from ope_bench.evaluation.row import Row
from ope_bench.evaluation.verdict import Verdict, decide, find_copies

LEADER = "auto"  # the verdict is this estimator's, or else that of the first with intervals


class Collation:
    def __init__(self, replies: Mapping[str, Reply], problem: Problem, below: float | None) -> None:
        self.replies, self.problem, self.below = replies, problem, below
        self.leader_first = sorted(replies, key=LEADER.__ne__)

    def rows(self, question: Hashable, bounds: Mapping[str, Mapping[str, float]] | None = None) -> list[Row]:
        """Return every estimator's rows. `bounds` has the lower bounds, by estimator and then by policy."""
        rows = []
        for name, reply in self.replies.items():
            for each in reply.answers[question].estimates:
                spread = reply.spreads.get(question, {}).get(each.policy)
                chance = None if spread is None or self.below is None else spread.chance_below(self.below)
                rows.append(Row.of(each, name, (bounds or {}).get(name, {}).get(each.policy), chance))
        return rows

    def verdict(self, question: Hashable) -> Verdict | None:
        for name in self.leader_first:
            problem, estimates = self.replies[name].answers[question]
            if any(each.draws for each in estimates) and (
                verdict := decide(name, estimates, find_copies(problem), logger_returns(problem, LATE_STEPS))
            ):
                return verdict
        return None

    def groups(self) -> list[GroupReport]:
        reports = []
        for column, labels in self.problem.log.groups.items():
            counts = Counter(labels.tolist())
            for label in sorted(counts, key=natural_order):
                rows, verdict = self.rows((column, label)), self.verdict((column, label))
                recommended = verdict.recommended if verdict else None
                reports.append(GroupReport(column, label, counts[label], rows, recommended, verdict))
        return reports

    def outcomes(self) -> dict[str, OutcomeReport]:
        verdicts = {name: self.verdict(name) for name in self.problem.log.outcomes}
        return {
            name: OutcomeReport(self.rows(name), own.logger if own else None)
            for name, own in verdicts.items()
        }

    def spreads(self) -> tuple[dict[str, Spread], Spread | None]:
        """Return each policy's spread of returns and the logger's, by the first estimator that has them."""
        for reply in map(self.replies.__getitem__, self.leader_first):
            if problem := reply.spread_of:
                logged = logger_returns(problem, LATE_STEPS) + problem.value_offset
                return reply.spreads[WHOLE], Spread.of(logged)
        return {}, None
