"""Finds the addresses that a workload holds only because its settings are shared with others."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

from graph.text import format_list
from integrations.importers.cluster_objects import ClusterObjects, workload_role
from integrations.importers.containers import Host
from integrations.importers.kubernetes_objects import KubernetesObject, reference

_SHORTEST_STEM = 6
"""Words that start alike for this long are one, as `reserve` and `reservation` are."""

type _Address = tuple[str, Host]


@dataclass
class SharedAddresses:
    unused: set[tuple[str, str, Host]] = field(default_factory=set)
    """Each workload, variable and host that makes no dependency."""
    doubts: dict[str, str] = field(default_factory=dict)
    """A warning for each list of addresses that was left out, under one of its workloads."""


def shared_addresses(cluster: ClusterObjects) -> SharedAddresses:
    """Look at each set of addresses that the same workloads all hold."""
    holders: defaultdict[tuple[str | None, _Address], set[str]] = defaultdict(set)
    for workload in cluster.all_workloads:
        for address in cluster.settings(workload).addresses:
            holders[workload.metadata.namespace, address].add(reference(workload))
    groups: defaultdict[frozenset[str], dict[_Address, Sequence[KubernetesObject]]]
    groups = defaultdict(dict)
    for (namespace, address), names in holders.items():
        if len(names) > 1 and (callees := cluster.behind(address[1], namespace)):
            groups[frozenset(names)][address] = callees
    found = SharedAddresses()
    for sharers, addresses in groups.items():
        _leave_out_peers(sharers, addresses, found)
        _leave_out_others_stores(sharers, addresses, found)
    return found


def _leave_out_peers(
    sharers: Collection[str],
    addresses: Mapping[_Address, Sequence[KubernetesObject]],
    found: SharedAddresses,
) -> None:
    """Where all are given each other's addresses, nothing says who calls whom."""
    peers = {
        address: frozenset(map(reference, callees))
        for address, callees in addresses.items()
        if any(reference(one) in sharers for one in callees)
    }
    if len(sharers) > 2 and len(set(peers.values())) > 1:
        found.unused |= {(name, *address) for name in sharers for address in peers}
        found.doubts[min(sharers)] = (
            f"{format_list(sorted(sharers), 3)} are all given each other's addresses, which does "
            "not say who calls whom; add a source of traces, or depends_on in the catalogue file"
        )


def _leave_out_others_stores(
    sharers: Collection[str],
    addresses: Mapping[_Address, Sequence[KubernetesObject]],
    found: SharedAddresses,
) -> None:
    """Where stores are named after sharers, as `geo-db` and `user-db`, each uses its own."""
    words = {name: _words(name) for name in sharers}
    common = reduce(and_, words.values())  # Such as the name of their release.
    users: dict[_Address, frozenset[str]] = {}
    for address, (store, *_) in addresses.items():
        if workload_role(store) == "datastore" and reference(store) not in sharers:
            named = _words(store.metadata.name) - common
            own = frozenset(name for name in sharers if _meet(words[name] - common, named))
            users |= {address: own} if own else {}
    if len(set(users.values())) > 1:
        for address, own in users.items():
            found.unused |= {(name, *address) for name in sharers if name not in own}


def _words(name: str) -> Counter[str]:
    return Counter(re.findall(r"[a-z]{2,}", name.rpartition("/")[2]))


def _meet(some: Collection[str], others: Collection[str]) -> bool:
    return any(
        one.rstrip("s") == other.rstrip("s") or one[:_SHORTEST_STEM] == other[:_SHORTEST_STEM]
        for one in some
        for other in others
    )
