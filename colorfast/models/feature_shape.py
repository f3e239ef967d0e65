"""The shape of a map of features, and of the statistics that describe it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FeatureShape:
    channels: int
    height: int
    width: int

    @property
    def positions(self) -> int:
        return self.height * self.width

    @property
    def rank(self) -> int:
        return min(self.channels, self.positions - 1)

    @property
    def statistics_size(self) -> int:
        """One reference's statistics are rows of C numbers: the mean, then the columns of F."""
        return (1 + self.rank) * self.channels
