"""What the harness does alike to every queue under test."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from benchmarks.rig import Remote, Rig, check
from benchmarks.usage import Meter, settle

SIZE = 100  # of a payload, and so a task's usual result


class System(ABC):
    """Takes jobs once created, and runs them once `work` is called."""

    rig: Rig
    producer: Remote

    @abstractmethod
    def work(self, concurrency: int = 100) -> Callable[[], None]:
        """Adds a worker, and gives a function that SIGKILLs it."""

    def wait_for(self, total: int) -> None:
        """Asks for one count, rarely while the end is far and every 5 ms once it is near."""
        began, first = time.perf_counter(), self.producer("finished")
        done = first
        while done < total:
            spent = time.perf_counter() - began
            time_left = (total - done) * spent / max(1, done - first)
            # No longer than it has watched for: at first it cannot tell how near the end is.
            time.sleep(max(0.005, min(0.1, spent, time_left / 2)))
            done = self.producer("finished")

    def push(self, count: int, **shape: Any) -> dict[str, float]:
        """Times jobs from the first enqueue to the last recorded result, while the workers run."""
        before = self.producer("finished")
        meter = Meter()
        self.producer("bulk", count=count, **shape)
        self.wait_for(before + count)
        return meter.per_job(count)

    def measure(self, count: int, **shape: Any) -> dict[str, float]:
        """On a fresh store: a warm-up of a tenth, `push`, and then every result is read back."""
        warm_up = max(1, count // 10)
        self.push(warm_up, **shape)
        settle()
        figures = self.push(count, **shape)
        self.verify(warm_up + count, shape.get("size", SIZE))
        return figures

    def verify(self, count: int, result: int = SIZE) -> None:
        results = self.producer("results")
        right = results.count(result)
        check(right == len(results) == count, f"of {count} jobs, {right} have the right stored result")


Make = Callable[[Rig], System]
