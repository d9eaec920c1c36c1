import json
from datetime import timedelta
from itertools import combinations, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.incidents.correlation import AlertGroup, cluster
from bot.incidents.lifecycle import title_for
from demo.slack.stage import SlackStage
from graph.queries.incidents import load_states
from graph.records.catalogue import Catalogue
from graph.records.services import Dependency
from graph.records.signals import Alert
from graph.records.topology import Topology

WINDOW = timedelta(minutes=10)


def graph(edges):
    return Topology([], [Dependency(caller=caller, callee=callee) for caller, callee in edges])


SHOP = graph(
    [("web", "ads"), ("web", "pay"), *((name, "queue") for name in ("mail", "books", "pay", "tax"))]
)


def alert(service, minute=0, **more):
    name = more.pop("id", f"{service}@{minute}")
    fields = {"id": name, "fingerprint": name, "name": name, "source": "test"} | more
    return Alert(service=service, started_at=1_600_000_000 + minute * 60, **fields)


def play(batches, topology=SHOP, **options):
    incidents = {}
    for batch in batches:
        for group in cluster(batch, incidents, topology, window=WINDOW, **options):
            held = incidents.setdefault(group.incident or group.alerts[0].id, [])
            held += [*group.alerts, *(a for name in group.absorbs for a in incidents.pop(name))]
    return {name: {a.id for a in alerts} for name, alerts in incidents.items()}


def parts(incidents):
    return {frozenset(ids) for ids in incidents.values()}


@pytest.mark.parametrize(
    ("services", "incidents"),
    [
        ("frontend checkout payment", 1),
        ("checkout accounting fraud-detection", 1),
        ("ad payment", 2),
    ],
)
def test_on_the_opentelemetry_demo(shared, services, incidents):
    edges = json.loads((shared / "samples/topology/otel-demo.expected.json").read_text())["edges"]
    for order in permutations(services.split()):
        assert len(play([[alert(name)] for name in order], graph(edges))) == incidents


def test_a_common_cause_merges_into_the_oldest():
    web = alert("web")
    held = {"INC-9": [alert("pay")], "INC-10": [alert("ads")], "INC-11": [alert("other")]}
    assert cluster([web], held, SHOP, window=WINDOW) == [AlertGroup("INC-9", (web,), ("INC-10",))]


def test_repeats_change_nothing():
    web = alert("web")
    assert cluster([web], {"INC-1": [web]}, SHOP, window=WINDOW) == []
    assert cluster([web, web], {}, SHOP, window=WINDOW) == [AlertGroup(None, (web,), ())]


@pytest.mark.parametrize(
    ("bridge", "incidents"),
    [
        (alert("web", id="chronic"), 2),
        (alert("web", status="resolved"), 2),
        (alert("web", -60), 3),
        (alert(None, group="g"), 2),
    ],
)
def test_only_a_live_alert_bridges_in_any_order(bridge, incidents):
    for order in permutations([bridge, alert("ads", group="g"), alert("pay", group="g")]):
        found = play([[each] for each in order], chronic={"chronic"})
        assert len(found) == incidents
        assert not any({"ads@0", "pay@0"} <= ids for ids in found.values())


def test_a_chronic_alert_is_no_evidence_of_a_shared_cause():
    assert len(play([[alert("mail"), alert("books")]])) == 1
    assert len(play([[alert("mail"), alert("books")]], chronic={"books@0"})) == 2


def test_a_new_firing_joins_the_incident_that_holds_the_last():
    first = alert("pay", fingerprint="f", status="resolved")
    assert len(play([[first], [alert("pay", 300, fingerprint="f")]])) == 1


def test_pinned_incidents_take_alerts_but_are_not_merged():
    held = {"A": [alert("web")], "B": [alert("pay")], "C": [alert("books")]}
    for new, home in [(alert("pay", 1), "B"), (alert("web", 1), "A")]:
        assert cluster([new], held, SHOP, window=WINDOW, pinned={"B"}) == [AlertGroup(home, (new,))]
    mail = alert("mail")
    found = cluster([mail], {"B": held["B"]}, SHOP, window=WINDOW, pinned={"B"})
    assert found == [AlertGroup("B", (mail,))]


def test_alerts_with_no_service_stay_together_by_group_or_name():
    alerts = [
        alert(None, id="a", group="g", name="Disk"),
        alert(None, id="b", group="g"),
        alert(None, id="c", name="Disk"),
        alert(None, id="d"),
        alert(None, id="e"),
        alert(None, 60, id="f", group="g", name="Disk"),
    ]
    assert parts(play([alerts])) == set(map(frozenset, ["abc", "d", "e", "f"]))


def test_starts_at_the_ends_of_the_calendar_are_placed():
    base = alert("web").model_dump()
    starts = ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]
    ends = [Alert(**base | {"id": at, "fingerprint": at, "started_at": at}) for at in starts]
    assert len(play([ends])) == 2


NODES = st.sampled_from("abcdefgh")
GRAPHS = st.lists(st.tuples(NODES, NODES), min_size=3, max_size=12).map(graph)
MINUTES = st.integers(0, 25)
ANY_ALERT = st.fixed_dictionaries(
    {
        "service": NODES | st.none(),
        "minute": MINUTES,
        "status": st.sampled_from(["firing", "firing", "resolved"]),
        "fingerprint": st.sampled_from("klmnopqrstuvwxyz"),
        "group": st.sampled_from(["", "g", "h"]),
        "name": st.sampled_from("NMO"),
    }
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(GRAPHS, st.lists(ANY_ALERT, min_size=3, max_size=12))
def test_one_batch_gives_the_same_as_one_by_one(topology, drawn):
    alerts = [alert(**fields, id=str(n)) for n, fields in enumerate(drawn)]
    together = play([alerts], topology, chronic={"k", "l"})
    assert together == play([[each] for each in alerts], topology, chronic={"k", "l"})
    assert sum(map(len, together.values())) == len(alerts)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(GRAPHS, st.lists(st.tuples(NODES, MINUTES), min_size=3, max_size=10, unique=True))
def test_live_alerts_follow_the_rules_in_any_order(topology, drawn):
    alerts = [alert(*pair) for pair in drawn]
    ties = [
        {a.id, b.id}
        for a, b in combinations(alerts, 2)
        if abs(a.started_at - b.started_at) <= WINDOW
        and (topology.path(a.service, b.service) or topology.path(b.service, a.service))
    ]
    for callers in topology.callers.values():
        for first in alerts:
            end = first.started_at + WINDOW
            burst = [a for a in alerts if a.service in callers]
            burst = [a for a in burst if first.started_at <= a.started_at <= end]
            if len({a.service for a in burst}) >= max(2, len(callers) / 2):
                ties.append({a.id for a in burst})
    expected = {frozenset([a.id]) for a in alerts}
    for tie in ties:
        touched = {part for part in expected if part & tie}
        expected = expected - touched | {frozenset().union(*touched)}
    assert parts(play([alerts], topology)) == expected
    assert parts(play([[each] for each in reversed(alerts)], topology)) == expected


@pytest.mark.parametrize(
    ("label", "services", "apart", "incidents"),
    [("node", 4, 0, 1), ("node", 3, 0, 3), ("zone", 4, 0, 4), ("zone", 5, 0, 1), ("node", 4, 6, 4)],
)
def test_a_crowd_on_one_node_or_zone_is_one_incident(label, services, apart, incidents):
    batches = [[alert(f"s{i}", i * apart, labels={label: "n7"})] for i in range(services)]
    assert len(play(batches)) == incidents


async def test_sixty_services_on_one_node_get_one_card_that_names_it(world):
    names = [f"unit-{i}" for i in range(60)]
    await world.open(SlackStage())
    await world.reimport(lambda file: file["services"].extend({"name": name} for name in names))
    await world.post("/hooks/changes", {"kind": "deploy", "service": names[0], "version": "v2"})
    await world.fire(*names[:2], node="n7")
    await world.fire(*names[2:], node="n7")
    await world.fire(None, name="NodeNotReady", node="n7")

    [state] = await load_states(world.store, ["open"])
    assert len(state.alerts) == 61
    assert [suspect.service for suspect in state.suspects if suspect.cause] == ["n7"]
    assert not state.proposals_in("proposed")
    assert "60 services alert on this node" in world.card(state.id).text


@pytest.mark.parametrize("at_a_time", [1, 300])
def test_a_flood_of_alerts_with_no_service_opens_only_so_many_incidents(at_a_time):
    report = alert(None, 1, id="report", source="person")
    flood = [alert(None, id=f"odd-{n}") for n in range(300)]
    batches = [flood[n : n + at_a_time] for n in range(0, 300, at_a_time)]
    found = play([[report], *batches, [alert("pay")], [alert(None, 60)]])
    assert len(found) == 20 + 3
    assert {frozenset([one]) for one in ("report", "pay@0", "None@60")} < parts(found)


@pytest.mark.parametrize(
    ("rule", "node", "minute", "incidents"),
    [
        ("NodeSystemSaturation", "n7", 5, 1),
        ("NodeSystemSaturation", "n8", 5, 3),
        ("NodeSystemSaturation", "n7", 30, 3),
        ("NodeClockSkewDetected", "n7", 5, 3),
    ],
)
def test_a_failing_node_draws_in_the_alerts_on_it(rule, node, minute, incidents):
    own = [alert(None, minute, name=rule, labels={"job": "node-exporter", "instance": node})]
    others = [[alert(name, labels={"node": "n7"})] for name in ("ads", "tax")]
    assert len(play([own, *others])) == len(play([*others, own])) == incidents


def test_one_nodes_alerts_are_one_incident_that_is_named_after_it():
    clock = alert(None, name="NodeClockSkewDetected", labels={"instance": "n7"})
    down = alert(None, 1, name="KubeNodeNotReady", summary="Not ready.", labels={"node": "n7"})
    assert len(play([[clock], [down]])) == 1
    assert title_for([alert("ads"), clock, down], Catalogue()) == "n7: Not ready."


def test_a_title_names_a_claim_that_no_service_is_known_to_mount():
    full = alert(None, summary="Filling up.", labels={"persistentvolumeclaim": "data-0"})
    assert title_for([full], Catalogue()) == "data-0: Filling up."


@pytest.mark.parametrize(("other", "incidents"), [("main-us-east-1", 2), ("main-eu-west-1", 1)])
def test_clusters_on_two_continents_are_two_places_however_they_are_named(other, incidents):
    web, pay = alert("web", labels={"cluster": "main-eu"}), alert("pay", labels={"cluster": other})
    assert len(play([[web, pay]])) == incidents
