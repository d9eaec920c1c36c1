"""Which of the alerting services depend on each service."""

from collections.abc import Mapping, Sequence

from graph.records.topology import Topology

# Sets are walked in C, but cost the size of the graph for each entry. Masks cost it once.
_FEW = 16


class Reach:
    """A service reaches itself. Bit i of a mask is `entries[i]`."""

    def __init__(self, topology: Topology, entries: Sequence[str]) -> None:
        few = len(entries) <= _FEW
        self._masks = {} if few else topology.reached_by(entries)
        self._below = _below_each(topology.callees, entries) if few else []

    def mask(self, name: str) -> int:
        if name not in self._masks:
            self._masks[name] = sum(1 << i for i, below in enumerate(self._below) if name in below)
        return self._masks[name]


def _below_each(callees: Mapping[str, Sequence[str]], entries: Sequence[str]) -> list[set[str]]:
    """What lies below an entry is walked once, however many other entries lead to it."""
    found: dict[str, set[str]] = {}
    walking: set[str] = set()

    def below(entry: str) -> set[str]:
        if entry not in found:
            walking.add(entry)
            seen, frontier = {entry}, {entry} & callees.keys()
            while frontier:
                frontier = set[str]().union(*map(callees.__getitem__, frontier)) - seen
                seen |= frontier
                for other in frontier.intersection(entries) - walking:
                    seen |= below(other)
                    frontier = frontier - found[other]
            walking.remove(entry)
            found[entry] = seen
        return found[entry]

    return [below(entry) for entry in entries]
