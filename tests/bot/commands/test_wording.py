from datetime import UTC, datetime, timedelta

import pytest

from bot.cards.timeline import timeline_card
from bot.commands.roles import promised_update
from bot.commands.room import without_secrets
from bot.commands.statements import read_statement
from bot.incidents.dependencies import missing_dependencies
from bot.incidents.lifecycle import without_samples
from graph.queries import remarks
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Diagnosis, Hint, Suspect
from graph.records.incidents import Event, Incident, IncidentState, Investigation
from graph.records.remarks import Remark
from graph.records.services import Dependency, Service
from graph.records.signals import Alert

NOW = datetime(2026, 1, 5, tzinfo=UTC)
SHOP = Catalogue(
    services={name: Service(name=name) for name in ("risk", "payments", "fraud-check")},
    dependencies=[Dependency(caller="payments", callee="fraud-check")],
)
INCIDENT = Incident(id="INC-1", number=1, title="t", severity=2, opened_at=NOW)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("it is risk", ("risk", None)),
        ("OK, found it: it\u2019s `risk`!", ("risk", None)),
        ("The root cause is the fraud check service.", ("fraud-check", None)),
        ("risk is definitely the culprit", ("risk", None)),
        ("payments calls risk", ("risk", "payments")),
        ("fyi Payments also depends on risk.", ("risk", "payments")),
    ],
)
def test_a_plain_statement_is_read(text, meant):
    assert read_statement(text, SHOP.service_named) == meant


@pytest.mark.parametrize(
    "text",
    [
        *("it is risk?", "it is risk?!", "is it risk", "it is risk, right", "it is risk..."),
        *("it is not risk", "it isn't risk", "it's probably risk", "I think it is risk"),
        *("it is risk or payments", "if it is risk", "it is risky", "it is fine", "it was risk"),
        *("> it is risk", '"it is risk"', "~it is risk~", "Ana says it is risk", "it is risk 🤔"),
        *("payments never calls risk", "does payments call risk", "nothing calls risk"),
        *("it is risk\nor not", "risk is not the cause", "maybe payments calls risk"),
    ],
)
def test_a_question_guess_denial_or_quotation_is_no_statement(text):
    assert read_statement(text, SHOP.service_named) is None


@pytest.mark.parametrize(
    ("summary", "lasting"),
    [
        ("5xx at 45.74%", "5xx"),
        ("p99 latency is 2.3s on checkout", "p99 latency on checkout"),
        ("12% of requests fail", "requests fail"),
        ("Errors above 5% (current value: 45.7%)", "Errors above 5%"),
        ("backlog at 12,345", "backlog"),
        ("k8s-2 returns 503 for 90s", "k8s-2 returns 503 for 90s"),
        ("Disk is 95% full", None),
    ],
)
def test_a_title_keeps_limits_and_drops_samples(summary, lasting):
    assert without_samples(summary) == lasting


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("the password for db is hunter2!", "the password for db is [redacted]"),
        ("the token is expired.", "the token is expired."),
        ("x" * 3990 + " s3cr3t-in-the-environment", "x" * 3990 + " [redacte…"),
    ],
    ids=["spoken", "prose", "at the cut"],
)
def test_secrets_are_redacted_before_a_message_is_cut(said, kept):
    assert without_secrets(said, {"DB_PASSWORD": "s3cr3t-in-the-environment"}) == kept


def test_only_a_promise_moves_the_next_update():
    assert promised_update("down for 2 hours. Next update in 15 min") == timedelta(minutes=15)
    assert promised_update("back in 15 min") is None


def test_a_long_timeline_still_shows_a_rejection():
    kinds = ["opened", *["alerts"] * 40, "rejected", *["ranked"] * 40]
    events = [
        Event(at=NOW + timedelta(seconds=n), kind=kind, text=f"{kind} {n}")
        for n, kind in enumerate(kinds)
    ]
    text = str(timeline_card(IncidentState(incident=INCIDENT), events, SHOP))
    assert all(line in text for line in ("opened 0", "rejected 41", "ranked 81", "… 38 more …"))


@pytest.mark.parametrize(
    ("cause", "offered"),
    [("risk", [Hint(caller="payments", service="risk", by="")]), ("fraud-check", []), (None, [])],
)
def test_a_confirmed_cause_with_no_path_to_it_is_offered_as_a_dependency(cause, offered):
    alert = Alert.model_construct(service="payments")
    diagnosis = Diagnosis.model_construct(suspects=(Suspect.model_construct(service="payments"),))
    state = IncidentState.model_construct(
        incident=INCIDENT.model_copy(update={"cause": cause}),
        alerts=(alert,),
        investigation=Investigation.model_construct(diagnosis=diagnosis),
    )
    assert missing_dependencies(state, SHOP) == offered


async def test_a_message_that_is_delivered_again_is_neither_doubled_nor_brought_back(store):
    remark = Remark(id="m", incident="INC-1", at=NOW, author="Ana", text="hi", channel="c")
    assert [await remarks.add(store, remark), await remarks.add(store, remark)] == [True, False]
    await remarks.delete(store, "m", NOW)
    assert not await remarks.add(store, remark) and await remarks.load(store, "m") is None
