"""Telling a service's lines from those of a namesake in another namespace, cluster or stage."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from graph.records.catalogue import Catalogue
from graph.records.places import (
    PLACE_LABELS,
    Location,
    WatchedPlaces,
    is_same_place,
    lives_elsewhere,
    may_be_same,
    place_in,
)
from graph.records.services import Service
from graph.text import format_list, shorten
from integrations.logs.interface import LogsDown

DIMENSION_OF = {label: what for what, labels in PLACE_LABELS.items() for label in labels}


def foreign_labels(
    service: Service,
    streams: Iterable[Mapping[str, str]],
    environments: Sequence[str],
    wanted: Sequence[Location],
) -> dict[str, set[str]]:
    """Return, by label, the values that mark a namesake's lines.

    `environments` is the setting, and `wanted` are the places that alerted.
    """
    watched = WatchedPlaces(environments, Catalogue({service.name: service}))
    distinct = {tuple(labels.items()) for labels in streams}
    found = [place_in(dict(stream)) for stream in distinct]
    foreign = defaultdict(set)
    for stream, place in zip(distinct, found, strict=True):
        outside = watched.outside(place)
        for label, value in stream:
            what = DIMENSION_OF[label]
            asked, seen = _names(wanted, what), _names(found, what)
            if what == "namespace" and service.namespace not in (None, "default"):
                away = lives_elsewhere(service.name, value, watched.catalogue)
            elif what == "namespace" and service.namespace in seen:
                away = value != service.namespace
            elif any(is_same_place(one, other) for one in asked for other in seen):
                away = not any(is_same_place(one, value) for one in asked)
            else:  # Calls cross namespaces, so an alert's says nothing against another.
                possible = what == "namespace" or any(may_be_same(one, value) for one in asked)
                away = bool(asked) and not possible
            if away or outside == f"{what} {value}":
                foreign[label].add(value)
    return foreign


def is_foreign(labels: Mapping[str, str], foreign: Mapping[str, Collection[str]]) -> bool:
    return any(labels.get(label) in values for label, values in foreign.items())


def refuse_mixture(
    service: Service, found: Collection[Location], wanted: Sequence[Location], setting: str
) -> None:
    """Raise LogsDown if lines come from several places, unless each of those alerted."""
    for what in ("namespace", "cluster", "environment"):
        names, asked = sorted(_names(found, what)), _names(wanted, what)
        if all(is_same_place(name, names[0]) for name in names):
            continue
        if what == "namespace" or not all(any(is_same_place(n, a) for a in asked) for n in names):
            raise LogsDown(
                f"{service.name} is in more than one {what} "
                f"({format_list([shorten(name, 40) for name in names], 3)}), so its lines "
                f"were left out: name the {what} in {setting}"
            )


def _names(places: Iterable[Location], what: str) -> set[str]:
    return {getattr(place, what) for place in places} - {""}
