"""Counts what was skipped or repaired, so that each kind is reported once."""

from collections import Counter

from multihead.core.errors import warn


class Notes:
    """Counts what was skipped or repaired in the data, so that each kind gives one warning."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, what: str, where: str, count: int = 1) -> None:
        """`what` names the kind, as in "Empty rows were skipped"; `where` is kept for its first case only."""
        if count:
            self.counts[what] += count
            self._first.setdefault(what, where)

    def merge(self, other: "Notes") -> None:
        """Adds the counts of `other` to these."""
        for what, count in other.counts.items():
            self.add(what, other._first[what], count)

    def report(self) -> None:
        """Warns once of each kind, and starts afresh."""
        for what, count in self.counts.items():
            place = self._first[what]
            warn(f"{what} ({place})." if count == 1 else f"{what} ({count:,} cases; the first: {place}).")
        self.counts.clear()
        self._first.clear()
