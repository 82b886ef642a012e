"""Judging a node's clock against its peers'."""

from collections.abc import Iterable
from statistics import median_low

from cluster.core.limits import CLOCK_SKEW


def skew(peer_offsets: Iterable[float]) -> float:
    """How far this clock is ahead of the cluster's, or 0 if that is within the bound.

    Between two camps of equal size the slower one counts as right, since late is safe and early is not.
    """
    ahead = -median_low([0.0, *peer_offsets])
    return ahead if abs(ahead) > CLOCK_SKEW else 0.0
