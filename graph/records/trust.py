"""Which source outranks which, and which claims give authority."""

from collections.abc import Collection, Sequence

from graph.records.base import Record
from graph.records.facts import Facts, Source

TRUSTED_BY_DEFAULT = ("catalogue", "backstage")
FETCHED = "github-"
"""Starts the kind of a catalogue or Backstage file from GitHub, which any merge could rewrite."""
OBSERVING = ("jaeger", "otlp", "prometheus")
DIRECTORIES = ("slack", "discord")

_MAY_GIVE_AUTHORITY = (*TRUSTED_BY_DEFAULT, *(FETCHED + kind for kind in TRUSTED_BY_DEFAULT))
_RANKS = {
    **{kind: rank for rank, kind in enumerate(_MAY_GIVE_AUTHORITY)},
    **dict.fromkeys(("compose", "flagd", "kubernetes"), 4),
    "codeowners": 5,
    "slack": 6,
    **dict.fromkeys(OBSERVING, 8),
}
_UNLISTED_RANK = 7
_TEAM_POWERS = {
    "rotas",
    "routing_key_env",
    "members",
    "escalates_to",
    "members_may_take",
    "escalation_may_approve",
}


def rank_of(source: Source) -> int:
    """The lowest wins."""
    return _RANKS.get(source.kind, _UNLISTED_RANK)


def vetted(claims: Sequence[Facts], trusted: Collection[str], warnings: list[str]) -> list[Facts]:
    """The claims, less whatever would give authority on the word of a source that has none."""
    vouching = set(trusted) & set(_MAY_GIVE_AUTHORITY)
    people = [p for facts in claims if facts.source.kind in vouching for p in facts.people]
    declared = {person.id.casefold() for person in people}
    with_email = {person.id.casefold() for person in people if person.email}
    kept = []
    for facts in claims:
        kind = facts.source.kind
        if kind in vouching or not (facts.people or facts.teams or facts.accounts):
            kept.append(facts)
            continue
        # A directory finds accounts by email, so they stand only while a trusted email does.
        found = [a for a in facts.accounts if a.person.casefold() in with_email]
        accounts = [a for a in found if a.platform == kind and kind in DIRECTORIES]
        parts = {
            "accounts": tuple(accounts),
            # A rota can find a person by name, so not even a name is added to a trusted person.
            "people": tuple(
                _without(person, {"email"})
                for person in facts.people
                if person.id.casefold() not in declared
            ),
            "teams": tuple(_without(team, _TEAM_POWERS) for team in facts.teams),
        }
        kept.append(facts.model_copy(update=parts))
        if kind in _MAY_GIVE_AUTHORITY:
            warnings.append(
                f"actions.trusted_sources does not list {kind}, so its members, escalations, "
                "permissions, emails and accounts are left out"
            )
    return kept


def _without[R: Record](record: R, fields: set[str]) -> R:
    return type(record)(**{key: getattr(record, key) for key in record.model_fields_set - fields})
