from dataclasses import replace
from pathlib import Path

import pytest

from bot.cards.card import Link
from bot.cards.details import why_card
from bot.cards.incident import IncidentCardData, incident_card
from bot.views.incident import IncidentView
from demo.shop.catalogue import DOCUMENTS, OWNERS, catalogue_text
from graph.catalogue.merge import merge_facts
from graph.records.documents import DocumentLink
from integrations.importers.loader import read_sources
from integrations.markdown import read_page
from tests.bot.cards.faults import CATALOGUE, at, incident_state, suspect

URL = "https://wiki.example/lag"
DO = "## Mitigation\n\nDrain it."


def page(title, body=DO, head=""):
    text = f"---\nkind: runbook\nurl: {URL}\n{head}\n---\n# {title}\n\n{body}\n"
    return read_page(Path("/docs/one.md"), text).document


def with_runbook(runbook):
    about = DocumentLink(document=runbook.id, service="ledger", by="front matter")
    return replace(CATALOGUE, documents={runbook.id: runbook}, about=[about])


def blaming(service="ledger", alerting=("web",), alert=None, **fields):
    state = incident_state(suspect(service, "fails", **fields), alerting=alerting)
    alerts = [one.model_copy(update=alert or {}) for one in state.alerts]
    return state.model_copy(update={"alerts": alerts})


def card(state, catalogue=CATALOGUE, render=incident_card):
    return render(IncidentCardData(state, catalogue, at(16)))


@pytest.mark.parametrize(
    ("title", "head", "fault", "fits"),
    [
        ("Connection pool exhausted", "", {"mechanism": "contention"}, True),
        ("Connection pool exhausted", "", {"mechanism": "bad_change"}, False),
        ("LedgerOOMKilled", "", {"mechanism": "memory_leak"}, True),
        ("Failing writes", "", {"mechanism": "bad_change", "symptoms": ["errors"]}, True),
        ("Failing writes", "", {"mechanism": "bad_change", "symptoms": ["latency"]}, False),
        ("Failing writes", "", {"mechanism": "memory_leak", "symptoms": ["errors"]}, False),
        ("Rebuilding the index", "", {"mechanism": "errors", "symptoms": ["errors"]}, False),
        ("Ledger", "alerts: [Errors]", {"alerting": ["ledger"]}, True),
        ("Ledger", "alerts: [Errors]", {"explains": ["web"]}, True),
        ("Ledger", "alerts: [Errors]", {}, False),
        ("Failing writes", "alerts: [Lag]", {"symptoms": ["errors"]}, False),
        ("Disk full", "alerts: [Errors]", {"alerting": ["ledger"], "mechanism": "routing"}, False),
        ("Failing writes", "status: retired", {"symptoms": ["errors"]}, False),
        ("Out of memory", "", {"mechanism": "memory_leak", "cause": False}, False),
        ("Ledger", "alerts: [Errors]", {"alerting": ["ledger"], "cause": False}, True),
    ],
)
def test_a_mitigation_is_shown_only_for_its_own_fault(title, head, fault, fits):
    state, catalogue = blaming(**fault), with_runbook(page(title, head=head))
    shown = card(state, catalogue)
    assert (f"Runbook “{title}”: Drain it." in str(shown)) == fits
    assert (Link(title, URL) in shown.spans()) == fits
    assert bool(IncidentView.of(state, catalogue).runbooks) == fits


@pytest.mark.parametrize(
    ("body", "lines"),
    [
        ("## Mitigation\nRun **it**\nnow.\n## Notes\nNo.", ("Run it now.",)),
        ("## 3. How to fix:\n1. Look\n2. Act\n```sh\nls -l\n```", ("1. Look", "2. Act", "ls -l")),
        ("Remediation\n---\n- One\n### If the disk is full\nNo.", ("• One",)),
        ("## A\n### Mitigation\nOne.\n## B\n### Mitigation\nTwo.", ()),
        ("## Mitigation\nTODO", ()),
        ("## Fixtures\nNo.", ()),
    ],
)
def test_the_mitigation_is_read_from_its_section(body, lines):
    assert page("Ledger", body).mitigation == lines


def test_a_long_mitigation_keeps_its_warnings_and_is_whole_behind_why():
    steps = ["Look", "Drain", "Wait", "Restart", "A restart loses the queue", "Refill"]
    runbook = page("Out of memory", "## Mitigation\n" + "\n".join(f"- {s}" for s in steps))
    state, catalogue = blaming(mechanism="out_of_memory"), with_runbook(runbook)
    kept = "• Wait\n…\n• A restart loses the queue\n… the rest is in “Why?”."
    assert kept in str(card(state, catalogue))
    assert "\n".join(f"• {step}" for step in steps) in str(card(state, catalogue, why_card))


def test_why_lists_the_suspects_runbooks_and_accepted_decisions(tmp_path):
    (tmp_path / "catalogue.yaml").write_text(catalogue_text(dict.fromkeys(OWNERS, "http://a")))
    catalogue = merge_facts(read_sources([tmp_path, DOCUMENTS]).facts)[0]
    lines = str(card(blaming("fraud-check"), catalogue, why_card)).splitlines()
    assert "runbook: Slow scoring · decision: No charge without a score" in lines
    assert "runbook" not in str(card(blaming("notify"), catalogue, why_card))


def test_the_alerts_links_are_on_the_card_and_only_the_causes_own_alert_lends_its_runbook():
    graph, board = "https://prom.example/graph", "https://grafana.example/d/1"
    alert = {"source": "alertmanager", "url": graph, "dashboard_url": board, "runbook_url": URL}
    own, other = (card(blaming(alerting=[s], alert=alert)) for s in ("ledger", "web"))
    both = [Link("dashboard", board), Link("graph", graph)]
    assert [s for s in own.spans() if isinstance(s, Link)] == [Link("Errors", URL), *both]
    assert [s for s in other.spans() if isinstance(s, Link)] == [
        *both,
        Link("runbook for Errors", URL),
    ]
