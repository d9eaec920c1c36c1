from hypothesis import given, settings
from hypothesis import strategies as st

from graph.ranking.reach import Reach
from graph.records.services import Dependency
from graph.records.topology import Topology

NAMES = [f"s{i}" for i in range(20)]
names = st.sampled_from(NAMES)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(names, names), max_size=50), st.permutations(NAMES), st.integers(0, 20))
def test_it_agrees_with_a_plain_walk_through_any_cycles(edges, order, how_many):
    topology = Topology([], [Dependency(caller=a, callee=b) for a, b in edges])
    entries = order[:how_many]
    reach = Reach(topology, entries)
    for name in NAMES:
        found = [entry for bit, entry in enumerate(entries) if reach.mask(name) >> bit & 1]
        assert found == [entry for entry in entries if name in topology.below(entry)]
    for name in entries:
        found = [entry for bit, entry in enumerate(entries) if reach.onward(name) >> bit & 1]
        assert found == [entry for entry in entries if entry in topology.below(name)]
