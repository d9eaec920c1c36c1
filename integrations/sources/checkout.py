"""Files from a repository, read by the same importers as files on this machine."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from urllib.parse import quote

from graph.records.base import BadInput, digest
from graph.records.catalogue import Catalogue
from graph.records.facts import Facts
from graph.records.services import Service
from graph.records.trust import FETCHED, TRUSTED_BY_DEFAULT
from integrations.catalogues.reading import read_sources

_READABLE = re.compile(
    r"(?i)(?:.*/)?(?:CODEOWNERS|[^/]*\.ya?ml|[^/]*(?:flag|catalogue)[^/]*\.json|\.env)"
    r"|.*(?:runbook|playbook|\badrs?\b|decision|post-?mortem|incident|requirement).*\.mdx?"
)
_UNWANTED = re.compile(
    r"(?:.*/)?(?:node_modules|vendor|tests?|testdata|fixtures|templates|\.github/workflows)/.*"
    r"|.*[-.]lock\.ya?ml"
)
_HOMES = ("", "src", "services", "apps", "cmd", "packages", "components", "charts")
_MOST_SHARING = 3
# Whoever can merge must not choose an address for the bot to call.
_LEFT_OUT = {"services": {"__all__": {"metrics_url", "health_url"}}}


def is_readable(path: str) -> bool:
    return bool(_READABLE.fullmatch(path)) and not _UNWANTED.fullmatch(path)


def homes(catalogue: Catalogue, repository: str, paths: Iterable[str]) -> dict[str, str]:
    """The folder of each known service that has one named after it. "" is the whole repository."""
    folders = {folder for path in paths for folder in PurePosixPath(path).parents[-3:-1]}
    found = {catalogue.service_named(repository.rpartition("/")[2]): ""}
    for folder in sorted(folders):
        if folder.parent.name in _HOMES:
            found[catalogue.service_named(folder.name)] = str(folder)
    return {service: path for service, path in found.items() if service}


def facts_in(files: Mapping[str, bytes], address: str, known: Mapping[str, str]) -> list[Facts]:
    """Each place is a file's path after `address`. `known` are services' paths. Raises BadInput."""
    with TemporaryDirectory(prefix="firstcause-") as folder:
        root = Path(folder).resolve()
        for path, content in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)
        services = [Service(name=name, path=str(root / path)) for name, path in known.items()]
        try:
            found = read_sources([root], services, within=root).facts
        except BadInput as error:
            raise BadInput(str(error).replace(str(root), address)) from None
    return [_moved(facts, root, address) for facts in found]


def _moved(facts: Facts, root: Path, address: str) -> Facts:
    text = facts.model_dump_json(exclude_unset=True, exclude=_LEFT_OUT)
    old, new = (json.dumps(str(place), ensure_ascii=False)[1:-1] for place in (root, address))
    facts = Facts.model_validate_json(text.replace(old, new))
    pages = []
    for page in facts.pages:
        place = page.document.place
        link = page.document.url or address + quote(place.removeprefix(address))
        document = page.document.model_copy(update={"id": digest(place), "url": link})
        pages.append(page.model_copy(update={"document": document}))
    if facts.source.kind in TRUSTED_BY_DEFAULT:
        facts = facts.from_source(kind=FETCHED + facts.source.kind)
    return facts.model_copy(update={"pages": tuple(pages)})


def services_touched(paths: Sequence[str], places: Collection[tuple[str, str]]) -> set[str]:
    """For each path, the services with the longest path that holds it."""
    at = defaultdict(set)
    for service, place in places:
        at[PurePosixPath(place)].add(service)
    touched: set[str] = set()
    for path in map(PurePosixPath, paths):
        nearest = next((at[place] for place in (path, *path.parents) if place in at), ())
        # An edit to a file that declares a dozen services points at none of them.
        touched.update(nearest if len(nearest) <= _MOST_SHARING else ())
    return touched
