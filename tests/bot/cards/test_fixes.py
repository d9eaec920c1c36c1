import pytest

from bot.cards.card import Picture
from bot.cards.details import why_card
from bot.cards.incident import IncidentCardData, incident_card
from graph.records.proposals import Freeze, Proposal
from tests.bot.cards.faults import CATALOGUE, LEAK, at, incident_state

LEDGER = {"kind": "service", "name": "ledger"}


def waiting(preview, *, rehearsed=True, freeze=None, gaps=(), **fields):
    step = {
        "action": {"verb": "rollback", "target": LEDGER, "parameters": {"to": "v1"}},
        "executor": "cluster",
        "state": {"identity": "a", "revision": "1", "value": "v2"},
        "preview": preview,
        "rehearsed": rehearsed,
    }
    usual = {"summary": "roll ledger back to v1", "suspect": "ledger", "reverts": "c"}
    proposal = Proposal(
        id="P-1",
        incident="INC-2",
        playbook="rollback",
        playbook_hash="h",
        target=LEDGER,
        parameters={},
        steps=[step],
        team="books",
        created_at=at(16),
        expires_at=at(31),
        **usual | fields,
    )
    state = incident_state(LEAK, gaps=gaps).model_copy(update={"proposals": (proposal,)})
    return IncidentCardData(state, CATALOGUE, at(16), freeze)


@pytest.mark.parametrize(
    ("preview", "fields", "said"),
    [
        ("ledger: v2 → v1", {}, "Dry run passed."),
        ("ledger in eu: v2 → v1 (revision 3)", {}, "Dry run passed: ledger in eu (revision 3)"),
        ("ledger: v2 → v1.1", {}, "Dry run passed: ledger: v2 → v1.1"),
        ("ledger: v2 → v1", {"reverts": None}, "Dry run passed: ledger: v2 → v1"),
        ("run undo", {"summary": "mend it"}, "Dry run passed: run undo (v2 → v1)"),
        ("run undo", {"rehearsed": False}, "Checked, but not tried out first. It will: run undo"),
    ],
)
def test_a_version_is_said_once_and_all_else_that_the_executor_said_stays(preview, fields, said):
    data = waiting(preview, **fields)
    assert said in str(incident_card(data)).splitlines()
    assert preview in str(why_card(data)).splitlines()


def test_all_that_bears_on_safety_is_above_the_button_and_the_picture_is_below():
    data = waiting(
        "This also undoes v3. ledger in eu: v2 → v1",
        rehearsed=False,
        caveat="It can lose data.",
        freeze=Freeze(by="Ana"),
        gaps=["Loki is down"],
    )
    picture = Picture("k", b"png", "the path")
    card = incident_card(data, picture)
    above = str(card).partition("[ Approve ]")[0]
    in_order = [
        "Likely cause: ledger",
        "Strong evidence",
        "Against: one dependent is well",
        "Missing: Loki is down",
        "Proposed: roll ledger back to v1",
        "It can lose data.",
        "not tried out first. It will: This also undoes v3. ledger in eu",
        "frozen by Ana",
        "ledger is used by orders.",
        "Team books must decide",
        "Expires 15:31 UTC",
    ]
    assert sorted(in_order, key=above.index) == in_order
    assert card.blocks[-1] == picture
    assert "Further up: web." in str(why_card(data))
