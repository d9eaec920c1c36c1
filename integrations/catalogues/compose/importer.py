"""A folder's Compose files as services, dependencies and owners."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

from graph.records.facts import Facts
from graph.records.people import Ownership
from graph.records.services import Dependency, Service, Target
from integrations.catalogues.addresses import names_an_address
from integrations.catalogues.compose.project import TAGS, Container, Loader
from integrations.catalogues.entries import ServiceDetails
from integrations.catalogues.images import Role, role_of
from integrations.catalogues.interface import Context, File, Importer, source_of
from integrations.catalogues.labels import (
    addresses_in,
    claims_of,
    consumes,
    details_in,
    kind_of_link,
)

_NAME = re.compile(r"(?i)(?:docker-)?compose(?:[._-].+)?\.ya?ml")
_MAIN_NAME = re.compile(r"(?i)(?:docker-)?compose\.ya?ml")
_TOP_KEYS = (
    "version",
    "name",
    "include",
    "services",
    "networks",
    "volumes",
    "configs",
    "secrets",
    "models",
)
_TELLING_KEYS = ("build", "extends", "depends_on", "environment", "env_file", "container_name")


def _recognises(file: File) -> bool:
    keys = [key for key in file.mapping if not key.startswith("x-")]
    services = file.mapping.get("services")
    if file.mapping and _NAME.fullmatch(file.path.name):
        misspelt = get_close_matches("services", keys, cutoff=0.8)
        return bool(misspelt) or all(key in _TOP_KEYS for key in keys)
    if not all(key in _TOP_KEYS for key in keys):
        return False
    if not isinstance(services, dict):
        return file.named and "include" in keys
    entries = [entry for entry in services.values() if isinstance(entry, dict)]
    # Helm values also have `services`, where an image is a mapping; a catalogue has `team`.
    return not any(isinstance(e.get("image"), dict) or "team" in e for e in entries) and any(
        "image" in entry or any(key in entry for key in _TELLING_KEYS) for entry in entries
    )


def _resembles(file: File) -> bool:
    if _MAIN_NAME.fullmatch(file.path.name) or (file.fault and _NAME.fullmatch(file.path.name)):
        return True
    keys = re.findall(r"(?m)^(?!x-)([\w-]+):", file.text)
    return (
        "services" in keys
        and all(key in _TOP_KEYS for key in keys)
        and re.search(r"(?m)^[ \t]+(?:image: *[^\s{]|build:|depends_on:)", file.text) is not None
        and re.search(r"(?m)^services:\s*-", file.text) is None
    )


def _read(files: Sequence[File], context: Context) -> Iterator[Facts]:
    folders = defaultdict(list)
    for file in sorted(files, key=_merge_order):
        folders[file.path.parent].append(file)
    loader = Loader(files, context.within)

    def facts(project: Sequence[File]) -> Facts:
        warnings: list[str] = []
        return _facts(project, loader.containers([f.path for f in project], warnings), warnings)

    # Only loading everything shows which files are parts of another rather than projects.
    first_pass = {folder: facts(project) for folder, project in sorted(folders.items())}
    parts = loader.included | {p for p in loader.extended if not _MAIN_NAME.fullmatch(p.name)}
    for folder, whole in first_pass.items():
        project = [file for file in folders[folder] if file.named or file.path not in parts]
        if project:
            yield whole if len(project) == len(folders[folder]) else facts(project)


def _merge_order(file: File) -> tuple[bool, bool]:
    return not _MAIN_NAME.fullmatch(file.path.name), ".override." not in file.path.name


def _facts(files: Sequence[File], containers: Sequence[Container], warnings: list[str]) -> Facts:
    roles = {each.name: role_of(each.image, each.name) for each in containers}
    behind = defaultdict(list)
    for container in containers:
        for hostname in {hostname.lower() for hostname in container.hostnames}:
            behind[hostname].append(container.name)
    hosts = behind | {container.name.lower(): [container.name] for container in containers}
    services, owners = [], []
    dependencies: list[Dependency] = []
    for container in containers:
        where = f"{container.file}: the firstcause.* labels of {container.name}"
        details = details_in(container.labels, where)
        services.append(_service(container, roles[container.name], details, warnings))
        dependencies += _dependencies(container, hosts, roles)
        if details.team:
            target = Target(kind="service", name=container.name)
            owners.append(Ownership(team=details.team.removeprefix("@"), target=target))
        if unset := [
            k for k, v in container.environment.items() if names_an_address(k) and v == ""
        ]:
            warnings.append(
                f"{container.file}: {container.name} has no value for {', '.join(unset)}, "
                "so a dependency may be missing; variables are read only from .env"
            )
    return Facts(
        source=source_of("compose", *files),
        services=tuple(services),
        dependencies=tuple(dependencies),
        owners=tuple(owners),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _service(
    container: Container, role: Role | None, details: ServiceDetails, warnings: list[str]
) -> Service:
    claims: dict[str, object] = {"path": container.code or str(container.file)}
    claims |= claims_of(role)
    labelled = details.service(container.name, container.file, warnings)
    claims |= labelled.model_dump(exclude_unset=True)
    # Alerts made from traces carry the name that the service reports itself under.
    reported = container.environment.get("OTEL_SERVICE_NAME", "")
    if aliases := {*labelled.aliases, *container.hostnames, reported} - {container.name, ""}:
        claims["aliases"] = tuple(sorted(aliases))
    return Service.model_validate(claims)


def _dependencies(
    container: Container, hosts: Mapping[str, Sequence[str]], roles: Mapping[str, Role | None]
) -> Iterator[Dependency]:
    variables = defaultdict(list)
    for variable, host in addresses_in(container.environment, container.arguments):
        linked = container.links.get(host.name)
        callees = [linked] if linked else hosts.get(host.name, [host.name] if host.certain else [])
        for callee in callees:
            variables[callee].append(variable)
    consumer = consumes(container.name, container.environment)
    for callee in sorted({*variables, *container.needs} - {container.name, ""}):
        through = sorted(variables[callee])
        claims: dict[str, object] = {"caller": container.name, "callee": callee}
        claims["where"] = f"{container.file}: {through[0] if through else 'depends_on'}"
        if kind := kind_of_link(
            roles[container.name], roles.get(callee), through, consumer=consumer
        ):
            claims["kind"] = kind
        if container.needs.get(callee) is False:
            claims["optional"] = True
        yield Dependency.model_validate(claims)


IMPORTER = Importer("Compose file", _recognises, _read, _resembles, TAGS)
