from bot.settings import Settings
from bot.tenant import Tenant
from bot.views.story import ranking_view, story_of
from graph.queries import incidents, investigations
from graph.queries.catalogue import CatalogueCache
from graph.records.diagnosis import Cleared
from graph.records.incidents import Event
from tests.bot.cards.faults import BAD_CONFIG, CATALOGUE, HARMLESS, LEAK, NODE, at, incident_state


def test_a_chart_comes_with_its_marks_and_a_second_fault_with_its_own_onset():
    later = BAD_CONFIG.model_copy(update={"since": at(5)})
    view = ranking_view(
        at(16), incident_state(LEAK, later, cleared=[HARMLESS]).investigation, CATALOGUE
    )
    leak, config = view.suspects
    assert (leak.mechanism, leak.chart.limit.label) == ("memory_leak", "1 GiB")
    assert [(m.kind, m.at) for m in leak.chart.marks] == [("change", at(-280)), ("onset", at(0))]
    assert config.chart.marks[-1].at == at(5)
    assert "risk_timeout 2 → 0.002" in config.changes[0].text
    assert view.cleared_changes[0].why == HARMLESS.why


def test_why_a_suspect_is_unlikely_is_said_once_and_no_cause_is_cut():
    others = [LEAK.model_copy(update={"service": f"s{n}", "cause": n == 6}) for n in range(7)]
    found = incident_state(*others).investigation
    cleared = (Cleared(service="s1", why=LEAK.headline[:12]), Cleared(service="s2", why="calm"))
    diagnosis = found.diagnosis.model_copy(update={"cleared": cleared})
    view = ranking_view(at(16), found.model_copy(update={"diagnosis": diagnosis}), CATALOGUE)
    assert [one.excuse for one in view.suspects[:3]] == [None, None, "calm"]
    assert [bool(one.chart) for one in view.suspects[4:]] == [True, False, True]


async def test_a_suspected_node_is_joined_to_the_map(store):
    draft = {"title": "t", "severity": 2, "opened_at": at(0)}
    name = await incidents.create(store, draft, [], Event(at=at(0), kind="opened", text=""))
    await investigations.save_investigation(store, name, incident_state(NODE).investigation, [])
    tenant = Tenant(Settings(), store, CatalogueCache(store), lambda: at(20))
    story = await story_of(tenant, await incidents.load_state(store, name))
    assert ("orders", "worker-3") in [(edge.caller, edge.callee) for edge in story.map.edges]


async def test_a_suspects_node_holds_its_mechanism(store):
    draft = {"title": "t", "severity": 2, "opened_at": at(0)}
    name = await incidents.create(store, draft, [], Event(at=at(0), kind="opened", text=""))
    found = incident_state(LEAK, BAD_CONFIG.model_copy(update={"mechanism": None})).investigation
    await investigations.save_investigation(store, name, found, [])
    held = await store.read("MATCH (s:Suspect) RETURN s.service, s.mechanism ORDER BY s.rank")
    assert held == [["ledger", "memory_leak"], ["orders", None]]
