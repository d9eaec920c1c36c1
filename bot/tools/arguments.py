"""Arguments that several tools take, and finding what they name. A name is never guessed."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from difflib import get_close_matches
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

from bot.context import Bot
from graph.queries import incidents
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.incidents import Dossier
from graph.records.services import Target
from graph.records.text import listed, shorten
from graph.records.time import parse_duration, parse_instant

_NAME = Field(min_length=1, max_length=300, description="A service's name or alias.")
ServiceName = Annotated[str, _NAME]
OnlyService = Annotated[str | None, Field(max_length=300, description="Only for this service.")]
IncidentId = Annotated[
    str | None,
    Field(max_length=40, description="Like INC-12. It can be left out while just one is open."),
]
Limit = Annotated[int, Field(ge=1, le=100, description="The most to return.")]
Span = Annotated[timedelta, BeforeValidator(parse_duration), WithJsonSchema({"type": "string"})]
Since = Annotated[Span, Field(description="How far back to look, like 30m, 6h or 7d.")]
Moment = Annotated[datetime, BeforeValidator(parse_instant), WithJsonSchema({"type": "string"})]


class UnknownService(BadInput):
    def __init__(self, name: str, near: Sequence[str] = (), noun: str = "service") -> None:
        self.name, self.near = shorten(name, 80), tuple(near)
        hint = f" Did you mean {listed(near, last='or')}?" if near else ""
        super().__init__(f"I know no {noun} called {self.name}.{hint}")


def service_in(catalogue: Catalogue, name: str) -> str:
    """The catalogue's name for a service. Raises UnknownService."""
    if found := catalogue.service_named(name):
        return found
    raise UnknownService(name, catalogue.services_like(name))


def target_in(catalogue: Catalogue, name: str, *, only_flag: bool = False) -> Target:
    """The service with this name, or else the flag. Raises UnknownService."""
    if not only_flag and (service := catalogue.service_named(name)):
        return Target(kind="service", name=service)
    if flag := catalogue.flag_named(name):
        return Target(kind="flag", name=flag)
    flags = get_close_matches(name[:100], catalogue.flags, cutoff=0.7)
    if only_flag:
        raise UnknownService(name, flags, "flag")
    raise UnknownService(name, catalogue.services_like(name) or flags)


async def incident_in(bot: Bot, wanted: str | None) -> Dossier:
    """The incident named, or the one it was merged into, or the only open one. Raises BadInput."""
    if not wanted:
        found = await incidents.dossiers(bot.store, ["open"], limit=6)
        if len(found) == 1:
            return found[0]
        state = f"{listed([d.id for d in found], 6)} are open" if found else "No incident is open"
        raise BadInput(f"{state}, so name the incident that you mean, like INC-12.")
    number = re.fullmatch(r"(?i)(?:inc[- ]?|#)?0*([0-9]+)", wanted)
    dossier = await incidents.dossier(bot.store, f"INC-{number[1]}") if number else None
    while dossier and dossier.incident.merged_into:
        dossier = await incidents.dossier(bot.store, dossier.incident.merged_into)
    if not dossier:
        raise BadInput(f"There is no incident {wanted}.")
    return dossier
