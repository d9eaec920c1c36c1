import pytest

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


def test_under_the_status_comes_what_broke_how_sure_and_the_path():
    assert card(incident_state(LEAK)).splitlines()[2:7] == [
        "Likely cause: ledger · memory leak",
        LEAK.headline,
        "Strong evidence: explains 1 of 1 alert",
        "Against: one dependent is well",
        "web → orders → ledger (team books)",
    ]
    assert "mechanism: memory leak, since 10:20 UTC" in card(incident_state(LEAK), why_card)


@pytest.mark.parametrize("render", [incident_card, why_card])
def test_a_weak_suspects_mechanism_is_not_asserted(render):
    assert "memory leak" not in card(
        incident_state(weak("ledger", mechanism="memory_leak")), render
    )


def test_a_cleared_change_is_named_and_its_reason_is_behind_why():
    state = incident_state(LEAK, cleared=[HARMLESS])
    assert card(state).endswith("[ Why? ]\nNot blamed: web v9 deployed")
    said = "web v9 deployed at 15:06 UTC: it came 6 min after the trouble began"
    assert said in card(state, why_card)


def test_a_change_that_casts_doubt_on_the_cause_is_not_also_waved_away():
    doubt = Reason(term="change", text="web changed too", supports=False, services=("web",))
    shown = card(incident_state(LEAK.model_copy(update={"reasons": (doubt,)}), cleared=[HARMLESS]))
    assert "Against: web changed too" in shown and "Not blamed" not in shown


def test_two_faults_each_have_their_own_evidence_and_past():
    past = [RecalledIncident(incident="INC-1", bearing="reuse", cause="orders")]
    logs = [NewLog(service="orders", example="deadline exceeded", count=9)]
    both = incident_state(LEAK, BAD_CONFIG, recalled=past, logs=logs)
    first, second = card(both).split("Likely cause: orders")
    assert "Two separate faults: ledger and orders." in first and "INC-1" not in first
    assert "• same cause as INC-1" in second and "deadline exceeded" in second
    assert "separate faults" not in card(incident_state(LEAK, weak("orders")))


def test_rivals_stay_on_the_card_and_victims_and_filler_are_behind_why():
    state = incident_state(LEAK, weak("orders"), weak("search"))
    assert "wobbles" not in card(state) and "2  orders: wobbles" in card(state, why_card)
    assert "Or search" in card(incident_state(LEAK, weak("search", strength="moderate")))
    unsure = card(incident_state(weak("ledger"), weak("orders"), weak("search")))
    assert "Best lead: ledger" in unsure and "Or search" in unsure
    likely = LEAK.model_copy(update={"strength": "moderate"})
    shown = card(incident_state(likely, weak("orders"), weak("search")))
    assert "Or search: wobbles (weak evidence)" in shown and "Or orders" not in shown
    idle = weak("search").model_copy(update={"headline": "raises no alert itself, but web does"})
    assert "search" not in card(incident_state(likely, idle))


@pytest.mark.parametrize("render", [incident_card, why_card])
def test_a_change_shows_its_old_and_new_value_unless_they_are_secret(render):
    assert "risk_timeout 2 → 0.002" in card(incident_state(BAD_CONFIG), render)
    assert "v1 → v2" in card(incident_state(LEAK), why_card)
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
    own = card(incident_state(BAD_CONFIG.model_copy(update={"strength": "moderate"}), logs=logs))
    assert "request failed" in own and "ledger: query" in own and "retrying" not in own
    assert "request failed" in card(incident_state(weak("web"), weak("orders"), logs=logs))
    sure = incident_state(BAD_CONFIG, logs=logs)
    assert "ledger: query" not in card(sure) and "ledger: query" in card(sure, why_card)
    quoting = suspect("orders", "logs a new error: 9× “request fail…”")
    assert card(incident_state(quoting, logs=logs)).count("request fail") == 1


def test_the_evidence_does_not_repeat_the_headline():
    reason = Reason(term="health", text=f"{LEAK.headline}, errors 0% → 40%")
    state = incident_state(LEAK.model_copy(update={"reasons": (reason,)}))
    assert card(state).count(LEAK.headline) == 1 and "errors 0% → 40%" in card(state, why_card)


@pytest.mark.parametrize("render", [incident_card, why_card])
def test_a_trace_the_pods_differences_and_undeclared_links_are_shown(render):
    found = {"trace": "ab12", "trace_url": "https://traces.example/ab12"}
    found |= {"differences": ("memory limit 512Mi → 64Mi",)}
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
    assert "ew pods: memory limit 512Mi → 64Mi" in shown and "an example trace" in shown
    assert "Observed, and not declared: orders → ledger\n" in shown
    assert "Told by Ann: web → orders" in shown


def test_each_gap_has_a_line():
    gaps = ["ledger has series in two clusters", "Loki is down"]
    lines = card(incident_state(LEAK, gaps=gaps[:1], log_gaps=gaps[1:])).splitlines()
    assert {f"Missing: {gap}" for gap in gaps} <= set(lines)


def test_a_node_is_called_one():
    assert card(incident_state(NODE)).splitlines()[2:6] == [
        "Likely cause: node worker-3",
        "its disk is 99% full",
        "Strong evidence",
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
    state = incident_state(LEAK, recalled=recalled)
    assert f"ledger also caused INC-1, {said}" in card(state, why_card)
    assert "INC-1" not in card(state)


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
