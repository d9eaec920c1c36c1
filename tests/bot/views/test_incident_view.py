from bot.cards.details import why_card
from bot.cards.incident import IncidentCardData, incident_card
from bot.views.incident import IncidentView, suspect_views
from bot.views.story import ranking_view
from tests.bot.cards.faults import BAD_CONFIG, CATALOGUE, HARMLESS, LEAK, at, incident_state


def test_the_api_console_and_cards_agree_on_a_suspect():
    state = incident_state(LEAK, cleared=[HARMLESS])
    listed = IncidentView.of(state, CATALOGUE)
    ranking = ranking_view(at(16), state.investigation, CATALOGUE)
    [suspect] = listed.model_dump()["suspects"]
    assert suspect.items() <= ranking.suspects[0].model_dump().items()
    assert listed.changes_cleared == ranking.cleared_changes
    data = IncidentCardData(state, CATALOGUE, at(16))
    assert "Against: one dependent is well" in str(incident_card(data))
    assert "against: one dependent is well" in str(why_card(data))


def test_a_weak_bystander_is_hidden_beside_a_strong_cause_and_a_second_cause_never_is():
    weak = LEAK.model_copy(
        update={"service": "mailer", "strength": "weak", "cause": False, "symptoms": ()}
    )
    views = suspect_views([LEAK, weak, weak, BAD_CONFIG], CATALOGUE)
    assert [view.prominence for view in views] == ["full", "hidden", "hidden", "full"]
