"""Backstage catalogues: components, resources, APIs, groups and users."""

import glob
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from graph.catalogue.merge import API_PREFIX, USER_PREFIX
from graph.records.base import BadInput
from graph.records.catalogue import normalise_name
from graph.records.facts import Facts
from graph.records.people import Account, Ownership, Person, Team
from graph.records.services import Dependency, Service, Target
from graph.text import format_list, redact, shorten
from integrations.importers.containers import role_of
from integrations.importers.entries import (
    ForeignEntry,
    Name,
    OneOrMany,
    Paths,
    Texts,
    near_miss,
    path_from,
)
from integrations.importers.interface import ImportContext, Importer, ImportFile, source_of
from integrations.parsing import parse_json, parse_yaml, read_text, validate

_NAME = re.compile(r"(?i)catalog-info\.ya?ml")
_PART = r"[^\s:/]+"
_REFERENCE = re.compile(rf"(?:({_PART}):)?(?:({_PART})/)?({_PART})")
_KINDS = ("component", "resource", "group", "user", "location")
_DATASTORE = re.compile(r"(?i)database|\bdb\b|datastore|bucket|storage|cache|\brds\b|dynamo|sql")
_QUEUE = re.compile(r"(?i)queue|topic|stream|kafka|broker|pubsub|\bs[qn]s\b")
_NOT_RUN = ("library", "documentation")
"""Types of Component that nothing calls. An edge to one would get it blamed for its users."""
_NOBODY = "unknown"
"""Backstage requires an owner, so this is written where there is none."""
_ACCOUNTS = {"github.com/user-login": "github", "slack.com/user-id": "slack"}
_KUBERNETES_ID = "backstage.io/kubernetes-id"
_RELATIONS = {
    "ownedBy": "owner",
    "dependsOn": "dependsOn",
    "providesApi": "providesApis",
    "consumesApi": "consumesApis",
    "childOf": "parent",
    "hasMember": "members",
    "memberOf": "memberOf",
}
"""The key of `spec` that says the same as each of the relations in the catalogue's API."""
_SUBSTITUTED = frozenset(
    {"metadata", "name", "namespace", "annotations", _KUBERNETES_ID, *_ACCOUNTS}
    | {"spec", "type", "dependencyOf", "children", "target", "targets", *_RELATIONS.values()}
    | {"profile", "displayName", "email"}
)
"""Files are read only for these keys, and not for an API's definition or a description."""
_CHOICES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MOST_CHOICES = 100


def _as_text(reference: object) -> object:
    """Write out a reference that is given as its kind, namespace and name."""
    if not isinstance(reference, dict) or "name" not in reference:
        return reference
    parts = (("kind", ":"), ("namespace", "/"), ("name", ""))
    return "".join(f"{reference[key]}{mark}" for key, mark in parts if reference.get(key))


_Reference = Annotated[Name, BeforeValidator(_as_text)]
_References = Annotated[tuple[_Reference, ...], OneOrMany]


class _Metadata(ForeignEntry):
    name: Name
    namespace: Name = "default"
    annotations: Texts = Field(default_factory=dict)


class _Profile(ForeignEntry):
    name: str = Field(default="", alias="displayName")
    email: Name | None = None


class _Spec(ForeignEntry):
    type: str = ""
    owner: _Reference | None = None
    depends_on: _References = Field(default=(), alias="dependsOn")
    dependency_of: _References = Field(default=(), alias="dependencyOf")
    provides: _References = Field(default=(), alias="providesApis")
    consumes: _References = Field(default=(), alias="consumesApis")
    parent: _Reference | None = None
    children: _References = ()
    members: _References = ()
    member_of: _References = Field(default=(), alias="memberOf")
    profile: _Profile = _Profile()
    target: str | None = None
    targets: Paths = ()
    presence: str = "required"


class _Entity(ForeignEntry):
    kind: str
    metadata: _Metadata
    spec: _Spec = _Spec()

    @property
    def reference(self) -> str:
        return f"{self.metadata.namespace.lower()}/{self.metadata.name}"

    @property
    def never_runs(self) -> bool:
        return self.is_a("component") and self.spec.type.lower() in _NOT_RUN

    def is_a(self, *kinds: str) -> bool:
        return self.kind.lower() in kinds


def _is_entity(document: Any) -> bool:
    return isinstance(document, dict) and any(
        isinstance(value, str) and value.startswith("backstage.io/v") for value in document.values()
    )


def _written(file: ImportFile) -> Iterator[dict[str, Any]]:
    """Yield a file's entities. The catalogue's API gives them as a list, bare or under `items`."""
    for document in file.documents:
        listed = document.get("items") if isinstance(document, dict) else document
        yield from filter(_is_entity, listed if isinstance(listed, list) else [document])


def _recognises(file: ImportFile) -> bool:
    return any(_written(file))


def _resembles(file: ImportFile) -> bool:
    # A scaffolder's skeleton has the name and holds `${{ values.name }}`.
    signs = _NAME.fullmatch(file.path.name) or re.search(r"apiVersion\W+backstage", file.text)
    return bool(signs) and not file.documents and not re.search(r"\{[{%]", file.text)


def _entities(
    file: ImportFile, kinds: Collection[str], within: Path | None, warnings: list[str]
) -> list[_Entity]:
    entities = []
    for document in _written(file):
        if (kind := str(document.get("kind", "component")).lower()) in kinds:
            # Locations are followed before it is known where the files came from.
            limit = file.path.parent if kind == "location" else within
            whole = _with_relations(_substituted(document, file.path, limit, warnings))
            # Only the document as it was parsed knows its line numbers.
            entities.append(
                validate(_Entity, document if whole == document else whole, str(file.path))
            )
        elif meant := near_miss(unicodedata.normalize("NFKC", kind[:50]), frozenset(kinds)):
            warnings.append(
                f"{file.path}: the kind {kind[:50]!r} is not read: did you mean {meant}?"
            )
    return [entity for entity in entities if "{{" not in entity.metadata.name]


def _substituted(value: Any, file: Path, within: Path | None, warnings: list[str]) -> Any:
    """Put in the files that `$text`, `$json` and `$yaml` name. None stands for one not read."""
    if isinstance(value, list):
        items = (_substituted(item, file, within, warnings) for item in value)
        return [item for item in items if item is not None]
    if not isinstance(value, dict):
        return value
    match list(value.items()):
        case [("$text" | "$json" | "$yaml" as how, str(target))]:
            path = Path(path_from(file.parent, target))
            barred = within and not (
                path.resolve().is_relative_to(within.resolve()) and path.is_file()
            )
            if "://" in target or barred:
                warnings.append(f"{file}: {how} {shorten(redact(target), 120)} is not read")
                return None
            if not path.is_file():
                raise BadInput(f"{file}: {how} names {shorten(target, 120)}, which is no file")
            if how == "$text":
                return read_text(path).strip()
            return (parse_json if how == "$json" else parse_yaml)(read_text(path), str(path))
    return {
        key: _substituted(inner, file, within, warnings) if key in _SUBSTITUTED else inner
        for key, inner in value.items()
    }


def _with_relations(document: dict[str, Any]) -> dict[str, Any]:
    """Fill a spec's gaps from the relations that Backstage's processors have added."""
    relations, spec = document.get("relations"), document.get("spec") or {}
    if not isinstance(relations, list) or not isinstance(spec, dict):
        return document
    found = defaultdict(list)
    for relation in relations:
        if isinstance(relation, dict) and (key := _RELATIONS.get(str(relation.get("type")))):
            found[key].append(relation.get("targetRef") or relation.get("target"))
    for key, targets in found.items():
        if not spec.get(key) and (key not in ("owner", "parent") or len(targets) == 1):
            spec = spec | {key: targets[0] if key in ("owner", "parent") else targets}
    return document | {"spec": spec}


def _targets(file: ImportFile, location: _Entity) -> Iterator[tuple[str, list[Path]]]:
    """Yield each target as written, and the files on this machine that it names."""
    folder = Path(glob.escape(str(file.path.parent)))
    for target in filter(None, (location.spec.target, *location.spec.targets)):
        found: set[str] = set()
        for pattern in () if "://" in target else islice(_choices(target), _MOST_CHOICES):
            # From far above the file, `**` could walk the whole machine.
            near = not Path(pattern).is_absolute() and pattern.count("..") < 2
            found.update(glob.glob(path_from(folder, pattern), recursive=near))  # noqa: PTH207
        paths = (path for path in map(Path, sorted(found)) if "node_modules" not in path.parts)
        yield target, [path for path in paths if path.is_file()]


def _choices(pattern: str) -> Iterator[str]:
    """Spell out each `{a,b}` in a pattern."""
    parts = [part.split(",") if n % 2 else [part] for n, part in enumerate(_CHOICES.split(pattern))]
    return map("".join, product(*parts))


def _leads_to(file: ImportFile) -> list[Path]:
    locations = _entities(file, ["location"], None, [])
    return [path for one in locations for _, paths in _targets(file, one) for path in paths]


def _refuse_missing_pages(files: Sequence[ImportFile]) -> None:
    """Refuse part of a query's answer, which would replace the whole, unless the rest is here."""
    pages = [
        (file, page, items)
        for file in files
        for page in file.documents
        if isinstance(page, dict) and isinstance(items := page.get("items"), list)
    ]
    for file, page, items in pages:
        total, cursors = page.get("totalItems"), page.get("pageInfo")
        if isinstance(total, int) and total > 0:
            same = (some for _, other, some in pages if other.get("totalItems") == total)
            whole = len({repr(item) for some in same for item in some}) >= total
        else:
            whole = not (isinstance(cursors, dict) and any(cursors.values()))
        if not whole:
            raise BadInput(
                f"{file.path}: only one page of a Backstage query, with {len(items):,} of "
                f"{total or 'its'} entities; ask with a higher limit, or import every page together"
            )


def _read(files: Sequence[ImportFile], context: ImportContext) -> Iterator[Facts]:
    _refuse_missing_pages(files)
    warnings: list[list[str]] = [[] for _ in files]
    entities = [
        _entities(f, _KINDS, context.within, w) for f, w in zip(files, warnings, strict=True)
    ]
    everything = [entity for group in entities for entity in group]
    declared = _service_names(everything)
    uncalled = {one.reference for one in everything if one.never_runs}
    for file, group, said in zip(files, entities, warnings, strict=True):
        claims = _Claims(file, declared, uncalled)
        claims.parts["warnings"] += said
        for entity in group:
            claims.add(entity)
        yield Facts.model_validate({"source": source_of("backstage", file), **claims.parts})


def _service_names(entities: Sequence[_Entity]) -> dict[tuple[str, str], str]:
    """Return each service's `namespace/name`, by its kind and its reference in lower case.

    A Resource may have a Component's name, so it then takes its type too: `orders-database`.
    """
    names = {
        ("component", e.reference.casefold()): e.reference for e in entities if e.is_a("component")
    }
    for entity in (entity for entity in entities if entity.is_a("resource")):
        key, suffix = entity.reference.casefold(), normalise_name(entity.spec.type) or "resource"
        names["resource", key] = entity.reference + f"-{suffix}" * (("component", key) in names)
    return names


class _Claims:
    """Collects the entities' claims. Groups, users and APIs stay `namespace/name` until merged."""

    def __init__(
        self, file: ImportFile, declared: Mapping[tuple[str, str], str], uncalled: Collection[str]
    ) -> None:
        self._file, self._declared, self._uncalled = file, declared, uncalled
        self.parts: defaultdict[str, list[object]] = defaultdict(list)

    def add(self, entity: _Entity) -> None:
        adders = {"group": self._group, "user": self._user, "location": self._location}
        adders.get(entity.kind.lower(), self._service)(entity)

    def _references(
        self, entity: _Entity, key: str, written: Sequence[str | None], *kinds: str
    ) -> Iterator[tuple[str, str, bool]]:
        """Yield each reference's kind, its `namespace/name`, and whether that was written out."""
        for text in filter(None, written):
            found = _REFERENCE.fullmatch(text)
            if found and (kind := (found[1] or "").lower()) in ("", *kinds):
                namespace = (found[2] or entity.metadata.namespace).lower()
                yield kind, f"{namespace}/{found[3]}", bool(found[2])
            else:
                why = (
                    f"no {format_list(kinds, last='or')}"
                    if found
                    else "not [kind:][namespace/]name"
                )
                self.parts["warnings"].append(
                    f"{self._file.path}: {key} of {entity.metadata.name} holds "
                    f"{shorten(redact(text), 80)!r}, which is {why}"
                )

    def _names(
        self, entity: _Entity, key: str, written: Sequence[str | None], kind: str
    ) -> list[str]:
        return [name for _, name, _ in self._references(entity, key, written, kind)]

    def _linked(self, entity: _Entity, key: str, written: Sequence[str], me: str) -> Iterator[str]:
        """Yield the services, or the APIs, at the other end of a key's references."""
        kinds = ("component", "resource", *(() if key == "dependencyOf" else ("api",)))
        for kind, name, qualified in self._references(entity, key, written, *kinds):
            if kind == "api" or (not kind and key == "consumesApis"):
                yield API_PREFIX + name
                continue
            declared = (
                self._declared.get((one, name.casefold())) for one in ([kind] if kind else kinds)
            )
            other = next((one for one in declared if one and one != me), None)
            if other not in self._uncalled:
                yield other or (name if qualified else name.partition("/")[2])

    def _service(self, entity: _Entity) -> None:
        spec, path = entity.spec, self._file.path
        me = self._declared[entity.kind.lower(), entity.reference.casefold()]
        claims: dict[str, object] = {
            "name": me.partition("/")[2],
            "namespace": entity.metadata.namespace.lower(),
        }
        if entity.is_a("resource"):
            role = "queue" if _QUEUE.search(spec.type) else role_of(spec.type, "")
            if role in ("queue", "datastore") or _DATASTORE.search(spec.type):
                claims["kind"] = "queue" if role == "queue" else "datastore"
        elif _NAME.fullmatch(path.name):
            claims["path"] = str(path.parent)
        if spec.type == "website":
            claims["user_facing"] = True
        # A renamed Resource often shares its Component's id, which would join them again.
        if (
            alias := entity.metadata.annotations.get(_KUBERNETES_ID)
        ) and me.casefold() == entity.reference.casefold():
            claims["aliases"] = (alias,)
        self.parts["services"].append(Service.model_validate(claims))
        for kind, name, _ in self._references(entity, "owner", [spec.owner], "group", "user"):
            team = USER_PREFIX + name if kind == "user" else name
            if name.partition("/")[2].lower() != _NOBODY:
                self.parts["owners"].append(
                    Ownership(team=team, target=Target(kind="service", name=me))
                )
        apis = self._names(entity, "providesApis", spec.provides, "api")
        self.parts["apis"] += [(api, me) for api in apis]
        links = [(me, one) for one in self._linked(entity, "consumesApis", spec.consumes, me)]
        links += [(me, one) for one in self._linked(entity, "dependsOn", spec.depends_on, me)]
        links += [(one, me) for one in self._linked(entity, "dependencyOf", spec.dependency_of, me)]
        self.parts["dependencies"] += [
            Dependency(caller=caller, callee=callee, where=str(path)) for caller, callee in links
        ]

    def _group(self, entity: _Entity) -> None:
        claims: dict[str, object] = {"name": entity.reference}
        if members := self._names(entity, "members", entity.spec.members, "user"):
            claims["members"] = members
        for parent in self._names(entity, "parent", [entity.spec.parent], "group"):
            claims["escalates_to"] = parent
        self.parts["teams"].append(Team.model_validate(claims))
        self.parts["teams"] += [
            Team(name=child.lower(), escalates_to=entity.reference)
            for child in self._names(entity, "children", entity.spec.children, "group")
        ]

    def _user(self, entity: _Entity) -> None:
        me = entity.reference
        self.parts["people"].append(
            Person(id=me, **entity.spec.profile.model_dump(exclude_unset=True))
        )
        self.parts["teams"] += [
            Team(name=group, members=(me,))
            for group in self._names(entity, "memberOf", entity.spec.member_of, "group")
        ]
        self.parts["accounts"] += [
            Account(platform=platform, id=account, person=me)
            for key, platform in _ACCOUNTS.items()
            if (account := entity.metadata.annotations.get(key))
        ]

    def _location(self, entity: _Entity) -> None:
        self.parts["warnings"] += [
            f"{self._file.path}: {shorten(redact(target), 120)} "
            + ("is not fetched: import a copy" if "://" in target else "names no file")
            for target, paths in _targets(self._file, entity)
            if not paths and ("://" in target or entity.spec.presence != "optional")
        ]


IMPORTER = Importer("Backstage file", _recognises, _read, _resembles, leads_to=_leads_to)
