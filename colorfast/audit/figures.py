"""Counts as the figures that an audit reports."""

from scipy.stats import beta

from colorfast.arrays import Bools

CONFIDENCE = 0.95


def percent(hits: Bools) -> float | None:
    """`None` where there is nothing to count."""
    return round(100 * float(hits.mean()), 2) if len(hits) else None


def lower_bound(hits: Bools) -> float:
    """The one-sided Clopper–Pearson bound in percent, rounded down so that a gate never gains from rounding."""
    count = int(hits.sum())
    return int(10_000 * beta.ppf(1 - CONFIDENCE, count, len(hits) - count + 1)) / 100 if count else 0.0
