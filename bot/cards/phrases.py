"""Pieces of wording that several cards share."""

from collections.abc import Iterable, Sequence

from bot.cards.card import Channel, Line, Link, Mention, Span
from graph.records.catalogue import Catalogue
from graph.records.incidents import Dossier
from graph.records.signals import Change
from graph.records.work import Room

LONGEST_PATH = 7


def phase(dossier: Dossier) -> str:
    """Where an incident stands, in a word or two."""
    if not dossier.is_open:
        return dossier.incident.status
    if dossier.proposals_in("approved", "running"):
        return "fixing"
    if dossier.proposals_in("applied"):
        return "checking recovery"
    if dossier.recovered:
        return "recovered"
    return "investigating" if dossier.firing else "alerts resolved"


def heading(dossier: Dossier) -> str:
    return f"{dossier.id} · SEV{dossier.incident.severity} · {dossier.incident.title}"


def arrows(path: Sequence[str]) -> str:
    if len(path) > LONGEST_PATH:
        path = [*path[:3], f"… {len(path) - 6} more …", *path[-3:]]
    return " → ".join(path)


def change_words(change: Change) -> str:
    """ "notify v1.2.1 deployed", or "flag fraud_model_v2 turned on"."""
    return str(change) if change.kind == "flag" else f"{change.target} {change}"


def change_link(change: Change) -> Span:
    return Link(change_words(change), change.url) if change.url else change_words(change)


def authorship(change: Change, catalogue: Catalogue) -> str:
    """ " by Ana Lopes": a login or an address becomes the name that the catalogue has for it."""
    person = catalogue.person_named(change.author or "")
    author = catalogue.name_of(person) if person else change.author
    return f" by {author}" if author else ""


def mentions(people: Iterable[str], catalogue: Catalogue, last: str = " or ") -> Line:
    spans = [Mention(catalogue.name_of(person), catalogue.accounts_of(person)) for person in people]
    return joined(spans, last=last)


def joined(spans: Sequence[Span], between: str = ", ", last: str | None = None) -> Line:
    line: list[Span] = []
    for number, span in enumerate(spans):
        if number:
            line.append(last if last and number == len(spans) - 1 else between)
        line.append(span)
    return tuple(line)


def whereabouts(room: Room | None) -> Line:
    """ " in #inc-43-frontend-errors", once the card has a channel."""
    if not room or not room.channel:
        return ()
    name = room.name if room.dedicated and room.name else "its channel"
    return (" in ", Channel(name, {room.platform: room.channel}))
