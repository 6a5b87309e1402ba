"""Tells a waiting user how long some work will still take."""

import time

from datamodules.progress import progress

FIRST_SECONDS = 3.0  # of work, which show its pace
SECONDS_BETWEEN = 30.0


class Countdown:
    """Logs the time left now and then. It takes the pace from the first `tick` on, after any slow start."""

    def __init__(self, work: str, total: int) -> None:
        self.work, self.total = work, total
        self.first: tuple[int, float] | None = None
        self.due = 0.0

    def tick(self, done: int) -> None:
        now = time.monotonic()
        if self.first is None:
            self.first, self.due = (done, now), now + FIRST_SECONDS
        elif now >= self.due and done < self.total:
            done_first, began = self.first
            left = (now - began) / (done - done_first) * (self.total - done)
            amount = (left / 60, "min") if left >= 90 else (max(left, 1), "s")
            progress.info("  %s: %d%% done, about %.0f %s left", self.work, 100 * done / self.total, *amount)
            self.due = now + SECONDS_BETWEEN
