"""What a row is: trials that give figures, and goals for those figures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from statistics import median

from benchmarks.rig import Rig

Figures = dict[str, float]  # by a name that gives the unit. The first is the main one.
Samples = Mapping[str, Sequence[Figures]]  # by case, one for each run
Cases = Iterator[tuple[str, Figures]]
Trial = Callable[[Rig], Figures | Cases]  # one case, named as the trial is, or several that share a set-up


@dataclass(frozen=True)
class Goal:
    """A bound on a case's median, or with `against` on its ratio to the best median among those."""

    case: str
    figure: str
    least: float | None = None
    most: float | None = None
    against: Sequence[str] = ()

    def value(self, samples: Samples) -> float | None:
        """None unless every case was measured: a rival that failed must not improve the ratio."""
        found = [values_of(samples.get(case, ()), self.figure) for case in (self.case, *self.against)]
        if not all(found):
            return None
        own, *others = map(median, found)
        best = max if self.least is not None else min
        return own / best(others) if others else own

    def is_met(self, value: float) -> bool:
        return value >= self.least if self.least is not None else self.most is None or value <= self.most


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    trials: Mapping[str, Trial]
    goals: Sequence[Goal] = ()
    once: bool = False  # too long to run again; it takes its own samples
    patience: float = 300  # seconds for one trial at full scale


def values_of(runs: Sequence[Figures], figure: str) -> list[float]:
    return [figures[figure] for figures in runs if figure in figures]


def spread(values: Sequence[float]) -> float:
    """The range, as a share of the median."""
    return (max(values) - min(values)) / (median(values) or 1)


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank, so it is always a value that was seen."""
    return sorted(values)[max(0, ceil(share * len(values)) - 1)]
