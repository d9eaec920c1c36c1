"""The dependency graph as an immutable snapshot, for walks that Cypher does slowly."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Self

from graph.records.services import Dependency


class Topology:
    """Who needs whom. Telemetry links are left out: they are never evidence of cause."""

    def __init__(self, names: Iterable[str], dependencies: Iterable[Dependency]) -> None:
        callees: dict[str, list[str]] = {name: [] for name in names}
        callers: dict[str, list[str]] = {name: [] for name in callees}
        links: dict[tuple[str, str], Dependency] = {}
        for link in dependencies:
            if link.kind != "telemetry" and link.caller != link.callee:
                links[link.caller, link.callee] = link
        for caller, callee in sorted(links):
            for name in (caller, callee):
                if name not in callees:
                    callees[name], callers[name] = [], []
            callees[caller].append(callee)
            callers[callee].append(caller)
        self.callees: Mapping[str, Sequence[str]] = callees
        self.callers: Mapping[str, Sequence[str]] = callers
        self.links: Mapping[tuple[str, str], Dependency] = links

    def rewired(self, cut: Iterable[tuple[str, str]], added: Iterable[Dependency]) -> Self:
        """Return a copy with a few links cut and added, without building the rest again."""
        other = copy(self)
        vars(other).pop("components", None)
        callees, callers, links = dict(self.callees), dict(self.callers), dict(self.links)
        for caller, callee in cut:
            if links.pop((caller, callee), None):
                callees[caller] = [name for name in callees[caller] if name != callee]
                callers[callee] = [name for name in callers[callee] if name != caller]
        for link in added:
            caller, callee = link.caller, link.callee
            if caller != callee and (caller, callee) not in links:
                links[caller, callee] = link
                callees[caller] = sorted([*callees.get(caller, ()), callee])
                callers[callee] = sorted([*callers.get(callee, ()), caller])
                callees.setdefault(callee, [])
                callers.setdefault(caller, [])
        other.callees, other.callers, other.links = callees, callers, links
        return other

    def below(self, *names: str) -> dict[str, int]:
        """Return the services and all that they need, with the hops to each."""
        return _hops(self.callees, names)

    def above(self, *names: str) -> dict[str, int]:
        """Return the services and all that need them, with the hops to each."""
        return _hops(self.callers, names)

    def path(self, start: str, end: str) -> tuple[str, ...]:
        """Return a shortest chain of dependencies from `start` to `end`, or () if it has none."""
        came_from = {start: start}
        queue = deque([start])
        while queue and end not in came_from:
            name = queue.popleft()
            for callee in self.callees.get(name, ()):
                if callee not in came_from:
                    came_from[callee] = name
                    queue.append(callee)
        if end not in came_from:
            return ()
        path = [end]
        while path[-1] != start:
            path.append(came_from[path[-1]])
        return tuple(reversed(path))

    def reached_by(self, names: Sequence[str]) -> dict[str, int]:
        """Return for each service a bit mask of the `names` that reach it (bit i is `names[i]`).

        One pass over the graph, however many names there are. A service reaches itself.
        """
        masks: dict[str, int] = {}
        for bit, name in enumerate(names):
            masks[name] = masks.get(name, 0) | 1 << bit
        for component in self.components:
            mask = 0
            for name in component:
                mask |= masks.get(name, 0)
            if mask:
                for name in component:
                    masks[name] = mask
                    for callee in self.callees[name]:
                        masks[callee] = masks.get(callee, 0) | mask
        return masks

    @cached_property
    def components(self) -> Sequence[Sequence[str]]:
        """Strongly connected components, callers first. One with several members is a cycle."""
        finished: list[str] = []
        seen: set[str] = set()
        for root in self.callees:
            if root in seen:
                continue
            seen.add(root)
            stack = [(root, iter(self.callees[root]))]
            while stack:
                for callee in stack[-1][1]:
                    if callee not in seen:
                        seen.add(callee)
                        stack.append((callee, iter(self.callees[callee])))
                        break
                else:
                    finished.append(stack.pop()[0])
        components = []
        for root in reversed(finished):
            if root in seen:
                seen.remove(root)
                component = [root]
                for name in component:
                    found = [caller for caller in self.callers[name] if caller in seen]
                    seen.difference_update(found)
                    component.extend(found)
                components.append(component)
        return components


def _hops(links: Mapping[str, Sequence[str]], names: Iterable[str]) -> dict[str, int]:
    hops = dict.fromkeys(names, 0)
    queue = deque(hops)
    while queue:
        name = queue.popleft()
        for other in links.get(name, ()):
            if other not in hops:
                hops[other] = hops[name] + 1
                queue.append(other)
    return hops
