from datetime import timedelta

import pytest

from bot.cards.picture.evidence import _change_detail
from tests.bot.cards.faults import LEAK, at, incident_state


@pytest.mark.parametrize(
    ("seconds", "source", "words"),
    [
        (-0.6, "prometheus", "at the time of the first alert"),
        (0.6, "person", "at the time of the report"),
        (-2, "person", "2 s before the report"),
        (2, "prometheus", "2 s after the first alert"),
    ],
)
def test_the_picture_dates_a_change_in_the_words_of_the_text(seconds, source, words):
    change = LEAK.changes[0].model_copy(update={"at": at(15) + timedelta(seconds=seconds)})
    state = incident_state(LEAK)
    alerts = tuple(alert.model_copy(update={"source": source}) for alert in state.alerts)
    state = state.model_copy(update={"alerts": alerts})
    assert _change_detail(state, LEAK.model_copy(update={"changes": (change,)})) == words
