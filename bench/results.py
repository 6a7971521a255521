"""Figures, and the arithmetic that turns them into verdicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import TypeVar

T = TypeVar("T")

# A contender's figure in each round.
Series = Sequence[float]


def interleave(contenders: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Runs each contender once a round. They take turns at going first, so that drift favours none."""
    labels = list(contenders)
    outcomes: dict[str, list[T]] = {label: [] for label in labels}
    for number in range(rounds):
        first = number % len(labels)
        for label in labels[first:] + labels[:first]:
            outcomes[label].append(contenders[label]())
    return outcomes


def spread(series: Series) -> float:
    """Half the range, as a share of the median."""
    middle = median(series)
    return (max(series) - min(series)) / 2 / abs(middle) if middle else 0.0


@dataclass(frozen=True)
class Target:
    bound: float
    is_upper: bool

    def is_met_by(self, score: float) -> bool:
        return score <= self.bound if self.is_upper else score >= self.bound


def at_least(bound: float) -> Target:
    return Target(bound, is_upper=False)


def at_most(bound: float) -> Target:
    return Target(bound, is_upper=True)


@dataclass(frozen=True)
class Row:
    """One case. Its target is for the ratio to the best rival, or without rivals for the figure itself."""

    store: str
    case: str
    ours: Series
    rivals: Mapping[str, Series] = field(default_factory=dict)
    target: Target | None = None
    # Shown beside it, and not part of the ratio.
    context: Mapping[str, Series] = field(default_factory=dict)

    @property
    def best_rival(self) -> str:
        best = min if self.target and self.target.is_upper else max
        return best(self.rivals, key=lambda label: median(self.rivals[label]))

    @property
    def scores(self) -> Series:
        """Ratios are taken within a round, where both sides met the same machine."""
        if not self.rivals:
            return self.ours
        pairs = zip(self.ours, self.rivals[self.best_rival], strict=True)
        return [ours / theirs if theirs > 0 else float("inf") for ours, theirs in pairs]

    @property
    def score(self) -> float:
        return median(self.scores)

    @property
    def is_missed(self) -> bool:
        return self.target is not None and not self.target.is_met_by(self.score)


@dataclass(frozen=True)
class HandOff:
    """One round of processes taking turns at a lock."""

    median_gap: float
    longest_wait: float
    smallest_share: float
    # With those that came after the end of the round.
    grants: int

    @classmethod
    def of(cls, processes: Sequence[Sequence[Sequence[float]]], end: float) -> "HandOff":
        """Each process gives, for each of its turns, when it asked, entered and left."""
        turns = sorted((entered, left) for process in processes for _, entered, left in process)
        if any(entered < left for (_, left), (entered, _) in pairwise(turns)):
            raise ValueError("two processes held the lock at once")
        # After the end the others have stopped asking, so a starved process gets a turn that proves nothing.
        counts = [sum(entered < end for _, entered, _ in process) for process in processes]
        if sum(counts) < 2:
            raise ValueError("the lock never changed hands within a round")
        return cls(
            median(entered - left for (_, left), (entered, _) in pairwise(turns) if entered < end),
            max(entered - asked for process in processes for asked, entered, _ in process),
            min(counts) / sum(counts),
            len(turns),
        )
