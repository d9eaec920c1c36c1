"""Keeping a flapping incident from saying the same thing over and over."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from graph.records.incidents import Dossier, Event

REPEATED_KINDS = ("paged", "superseded")
SAY_AGAIN_AFTER = timedelta(minutes=15)


def repeats(dossier: Dossier, timeline: Sequence[Event]) -> set[str]:
    """The ids of events that are not worth sending.

    Each flap withdraws the waiting fix and proposes it anew. Whoever was just paged for it, and
    did not answer, is not paged again: the card has the new buttons.
    """
    withdrawn = {proposal.id for proposal in dossier.proposals_in("superseded")}
    said: dict[tuple[object, ...], datetime] = {}
    found = set()
    for event in timeline:
        if event.kind not in REPEATED_KINDS:
            continue
        words = (event.text, event.direct)
        if words in said and event.at - said[words] < SAY_AGAIN_AFTER:
            found.add(event.id)
            if event.proposal not in withdrawn:  # After an answer, the next page is news.
                del said[words]
        elif event.proposal in withdrawn:
            said[words] = event.at
    return found
