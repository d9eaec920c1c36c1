import pytest

from bot.cards.catch_up import catch_up_card
from bot.cards.details import why_card
from bot.cards.incident import IncidentCardData, incident_card
from bot.history.memories import memory_of
from bot.reports.postmortem import CAUSE, SUMMARY, PostmortemFacts, draft_postmortem
from bot.views.incident import IncidentView
from graph.records.diagnosis import Hint, Reason
from graph.records.logs import NewLog
from graph.records.memory import Postmortem, RecalledIncident
from tests.bot.cards.faults import (
    BAD_CONFIG,
    CATALOGUE,
    HARMLESS,
    LEAK,
    NODE,
    at,
    change,
    incident_state,
    suspect,
)


def card(incident, render=incident_card):
    return str(render(IncidentCardData(incident, CATALOGUE, at(16))))


def weak(service, **fields):
    return suspect(service, "wobbles", **{"strength": "weak", "cause": False} | fields)


def resolved(incident, cause):
    closed = {"status": "resolved", "resolved_at": at(60), "cause": cause}
    return incident.model_copy(update={"incident": incident.incident.model_copy(update=closed)})


def test_the_first_line_under_the_status_says_what_broke():
    first = card(incident_state(LEAK)).splitlines()[2]
    assert first == f"1  ledger: {LEAK.headline} · memory leak · strong evidence"
    assert "mechanism: memory leak, since 10:20 UTC" in card(incident_state(LEAK), why_card)


@pytest.mark.parametrize("render", [incident_card, why_card])
def test_a_weak_suspects_mechanism_is_not_asserted(render):
    assert "memory leak" not in card(
        incident_state(weak("ledger", mechanism="memory_leak")), render
    )


@pytest.mark.parametrize("render", [incident_card, why_card])
def test_a_cleared_change_has_its_reason(render):
    said = "web v9 deployed at 15:06 UTC: it came 6 min after the trouble began"
    assert said in card(incident_state(LEAK, cleared=[HARMLESS]), render)


def test_two_faults_each_have_their_own_evidence_and_past():
    past = [RecalledIncident(incident="INC-1", bearing="reuse", cause="orders")]
    logs = [NewLog(service="orders", example="deadline exceeded", count=9)]
    both = incident_state(LEAK, BAD_CONFIG, recalled=past, logs=logs)
    first, second = card(both).split("2  orders")
    assert "Two separate faults: ledger and orders." in first and "INC-1" not in first
    assert "• same cause as INC-1" in second and "deadline exceeded" in second
    assert "Two separate faults" in card(both, catch_up_card)
    assert "separate faults" not in card(incident_state(LEAK, weak("orders")))


def test_a_strong_card_keeps_the_next_victim_and_rivals_but_no_filler():
    shown = card(incident_state(LEAK, weak("orders"), weak("search")))
    assert "2  orders" in shown and "search" not in shown
    assert "search" not in card(incident_state(LEAK, weak("search")))
    assert "2  search" in card(incident_state(LEAK, weak("search", strength="moderate")))
    assert "3  search" in card(incident_state(weak("ledger"), weak("orders"), weak("search")))


@pytest.mark.parametrize("render", [incident_card, why_card])
def test_a_change_shows_its_old_and_new_value_unless_they_are_secret(render):
    assert "risk_timeout 2 → 0.002" in card(incident_state(BAD_CONFIG), render)
    assert "v1 → v2" in card(incident_state(LEAK), render)
    stored = change(
        "orders", -1, "config", summary="DB_PASSWORD", before="hunter1", after="hunter2"
    )
    assert "hunter" not in card(
        incident_state(suspect("orders", "fails", changes=[stored])), render
    )


def test_the_log_line_that_points_at_a_service_is_on_the_card():
    logs = [
        NewLog(service="orders", example=text, count=9)
        for text in ("request failed", "retrying", "ledger: query took 1.4 s")
    ]
    assert "from orders, new in its logs, 9×: “ledger: query" in card(
        incident_state(LEAK, logs=logs)
    )
    own = card(incident_state(BAD_CONFIG, logs=logs))
    assert "request failed" in own and "ledger: query" in own and "retrying" not in own
    assert "request failed" in card(incident_state(weak("web"), weak("orders"), logs=logs))


def test_the_evidence_does_not_repeat_the_headline():
    reason = Reason(term="health", text=f"{LEAK.headline}, errors 0% → 40%")
    shown = card(incident_state(LEAK.model_copy(update={"reasons": (reason,)})))
    assert shown.count(LEAK.headline) == 1 and "• errors 0% → 40%" in shown


@pytest.mark.parametrize("render", [incident_card, why_card])
def test_a_trace_the_pods_differences_and_undeclared_links_are_shown(render):
    found = {"trace": "ab12", "differences": ("memory limit 512Mi → 64Mi",)}
    state = incident_state(LEAK.model_copy(update=found))
    seen = {"observed": (("orders", "ledger"), ("web", "orders"))}
    diagnosis = state.investigation.diagnosis.model_copy(update=seen)
    hints = (Hint(service="orders", caller="web", by="Ann"),)
    shown = card(
        state.model_copy(
            update={
                "investigation": state.investigation.model_copy(update={"diagnosis": diagnosis}),
                "incident": state.incident.model_copy(update={"hints": hints}),
            }
        ),
        render,
    )
    assert "new pods: memory limit 512Mi → 64Mi" in shown and "example trace: ab12" in shown
    assert "Observed, and not declared: orders → ledger\n" in shown
    assert "Told by Ann: web → orders" in shown


def test_each_gap_has_a_line():
    gaps = ["ledger has series in two clusters", "Loki is down"]
    lines = card(incident_state(LEAK, gaps=gaps[:1], log_gaps=gaps[1:])).splitlines()
    assert {f"Missing: {gap}" for gap in gaps} <= set(lines)


def test_a_node_is_called_one():
    assert card(incident_state(NODE)).splitlines()[2:4] == [
        "1  node worker-3: its disk is 99% full · strong evidence",
        "web → orders, which runs on worker-3 (no team is known to own this node)",
    ]


@pytest.mark.parametrize(
    ("past", "said"),
    [
        ({"differs": "mechanism", "mechanism": "overload"}, "but that was overload"),
        ({"differs": "change", "trigger": "config ledger"}, "but that followed a config change"),
        ({"differs": "change"}, "but no change was blamed then"),
        ({}, "with another symptom"),
    ],
)
def test_another_fault_of_the_same_service_is_told_apart(past, said):
    recalled = [RecalledIncident(incident="INC-1", bearing="hypothesis", cause="ledger", **past)]
    assert f"ledger also caused INC-1, {said}" in card(incident_state(LEAK, recalled=recalled))


def test_the_confirmed_causes_mechanism_is_remembered_written_up_and_listed():
    incident = resolved(incident_state(LEAK, cleared=[HARMLESS]), "ledger")
    memory = memory_of(incident, None, {})
    assert memory.cause.mechanism == "memory_leak" and "memory leak" in memory.text
    written = draft_postmortem(
        PostmortemFacts(incident, CATALOGUE, [], Postmortem(incident="INC-2"), [])
    )
    assert "a memory leak" in written.chapter(SUMMARY).lines[0]
    assert (
        written.chapter(CAUSE).lines[1].startswith("Mechanism: memory leak, from 2026-01-05 10:20")
    )
    assert f"web v9 deployed: {HARMLESS.why}" in written.chapter("Ruled out").lines
    view = IncidentView.of(incident, CATALOGUE)
    assert (view.mechanism, view.changes_cleared[0].why) == ("memory_leak", HARMLESS.why)


def test_an_unconfirmed_suspect_lends_its_mechanism_to_no_other_cause():
    incident = resolved(incident_state(LEAK), "search")
    assert memory_of(incident, None, {}).cause.mechanism is None
    assert IncidentView.of(incident, CATALOGUE).mechanism is None


def test_the_api_keeps_counter_evidence_apart():
    [listed] = IncidentView.of(incident_state(LEAK), CATALOGUE).suspects
    assert listed.evidence == ("explains 1 of 1 alert",)
    assert listed.against == ("one dependent is well",)
