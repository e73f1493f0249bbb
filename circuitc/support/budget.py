"""Work budgets. Unlike elapsed time, work is the same on every run, so results are reproducible."""

from circuitc.support.progress import ProgressTask


class Budget:
    """A counter of work against `limit`, in a unit that the caller chooses.

    If `progress` is given, its `completed` field is the counter, so the work is displayed.
    """

    def __init__(self, limit: float, progress: ProgressTask | None = None) -> None:
        self._limit = limit
        self._progress = progress or ProgressTask("", None)

    @property
    def spent(self) -> int:
        return self._progress.completed

    @property
    def remaining_fraction(self) -> float:
        return max(1 - self.spent / self._limit, 0)

    def spend_work(self, amount: int) -> None:
        """Count `amount` units. A search stops at a point that it chooses."""
        self._progress.completed += amount
