"""Imports Docker Compose projects as services, dependencies and owners."""

import io
import re
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from graph.records.base import BadInput
from graph.records.facts import Facts
from graph.records.people import Ownership
from graph.records.services import Dependency, Service, Target
from integrations.importers.containers import (
    ContainerRole,
    addresses_in,
    claims_of,
    claims_of_link,
    consumes,
    details_in,
    names_an_address,
    role_by_protocol,
    role_of,
)
from integrations.importers.entries import ServiceDetails, near_miss, path_from
from integrations.importers.interface import ImportContext, Importer, ImportFile, source_of
from integrations.parsing import (
    MAX_DEPTH,
    Tagged,
    as_text,
    parse_yaml,
    place_of,
    read_text,
    unknown_key,
)

_MOST_GROWTH = 100_000
_TOKEN = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?:\}|(:?[-+?]))|\}")
_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")
_COLON_FORM = re.compile(r"(?m)^([A-Za-z_][\w.]*): +")
_TEXTS = ("image", "container_name", "hostname", "network_mode")
_LINKING_KEYS = ("depends_on", "environment", "env_file", "extends", "labels", "links")
_TAG = re.compile(r"[:@][^/]*$")
_SERVICE_NAME = re.compile(r"[\w.-]{1,253}")

type ComposeSettings = dict[str, Any]
type _Steps = tuple[str | int, ...]
TAGS = ("!reset", "!override")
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


def read_variables(path: Path, outer: Mapping[str, str]) -> dict[str, str]:
    """Read an env file. Its values may use those above them, and `outer`."""
    variables: dict[str, str] = {}
    scope = ChainMap(variables, dict(outer))
    for binding in parse_stream(io.StringIO(_COLON_FORM.sub(r"\1=", read_text(path)))):
        written = binding.original.string
        line = binding.original.line + written[: len(written) - len(written.lstrip())].count("\n")
        where = f"{path}, line {line}"
        if binding.error:
            raise BadInput(f"{where}: expected NAME=value, with any quotes closed")
        if binding.key and binding.value is not None:
            literal = _SINGLE_QUOTED.match(written)
            value = binding.value if literal else interpolate(binding.value, scope, where)
            variables[binding.key] = value
        elif binding.key and binding.key in scope:
            variables[binding.key] = scope[binding.key]
    return variables


def interpolate(text: str, variables: Mapping[str, str], where: str) -> str:
    """Expand `$A`, `${A}`, `${A:-default}`, `${A:+other}` and `$$`. An unset variable is empty.

    So is a required one (`${A:?}`): it is usually a secret that only the deploying shell holds.
    """
    if "$" not in text:
        return text
    parts: list[str] = []
    opened: list[tuple[list[str], str, str]] = []
    position = growth = 0
    for token in _TOKEN.finditer(text):
        parts.append(text[position : token.start()])
        position = token.end()
        name = token[1] or token[2]
        growth += len(variables.get(name, "")) if name else 0
        if growth > _MOST_GROWTH or len(opened) > MAX_DEPTH:
            raise BadInput(f"{where}: variables expand to far more than the file holds")
        if token[3]:
            opened.append((parts, name, token[3]))
            parts = []
        elif name:
            parts.append(variables.get(name, ""))
        elif token[0] == "}" and opened:
            inner = "".join(parts)
            parts, name, operator = opened.pop()
            parts.append(_choose(variables.get(name), operator, inner))
        else:
            parts.append(token[0][0])
    if opened:
        raise BadInput(f"{where}: a ${{ is never closed; write $$ for a plain dollar sign")
    return "".join(parts) + text[position:]


def _choose(value: str | None, operator: str, inner: str) -> str:
    present = bool(value) if operator[0] == ":" else value is not None
    if operator[-1] == "+":
        return inner if present else ""
    return inner if operator[-1] == "-" and not present else value or ""


@dataclass(frozen=True)
class ComposeFile:
    path: Path
    document: Any
    variables: Mapping[str, str]
    warnings: list[str]
    within: Path | None

    def refuse(self, steps: _Steps, cause: str) -> BadInput:
        return BadInput(f"{place_of(self.document, steps, str(self.path))}: {cause}")

    def mapping(self, value: object, steps: _Steps) -> dict[str, Any]:
        if value is not None and not isinstance(value, dict):
            raise self.refuse(steps, "expected keys and values")
        return value or {}

    def text(self, value: object, steps: _Steps) -> str:
        value = untagged(value)
        if isinstance(value, dict | list):
            raise self.refuse(steps, "expected text")
        text = as_text(value)
        if "$" not in text:
            return text
        return interpolate(text, self.variables, place_of(self.document, steps, str(self.path)))

    def _file(self, value: object, steps: _Steps) -> Path:
        path = Path(path_from(self.path.parent, self.text(value, steps)))
        if self.within and not path.is_relative_to(self.within):
            raise self.refuse(steps, "names a file outside the repository")
        return path

    def existing_file(self, value: object, steps: _Steps) -> Path:
        path = self._file(value, steps)
        if not path.is_file():
            raise self.refuse(steps, f"there is no file {path}")
        return path

    def services(self) -> dict[str, Any]:
        return self.mapping(
            untagged(self.mapping(self.document, ()).get("services")), ("services",)
        )

    def includes(self) -> Iterator[tuple[_Steps, list[Path], list[Path]]]:
        """Yield each included project's files and env files."""
        top = self.mapping(self.document, ())
        self._refuse_misspelt(top, (), ("services", "include"))
        for index, entry in enumerate(_listed(top.get("include"))):
            steps = ("include", index)
            entry = entry if isinstance(entry, dict) else {"path": entry}
            written = _listed(entry.get("path"))
            if any(re.match(r"\w+://|git@", as_text(path)) for path in written):
                place = place_of(top, steps, str(self.path))
                self.warnings.append(f"{place}: remote files are not fetched")
            elif files := [self.existing_file(path, steps) for path in written]:
                own = [self.existing_file(path, steps) for path in _listed(entry.get("env_file"))]
                yield steps, files, own or [files[0].parent / ".env"]

    def settings(self, written: dict[str, Any], steps: _Steps) -> ComposeSettings:
        if not _SERVICE_NAME.fullmatch(str(steps[-1])):
            raise self.refuse(steps, "a service's name has only letters, digits, '.', '_' and '-'")
        self._refuse_misspelt(written, steps, _LINKING_KEYS)
        readers: dict[str, Callable[[Any, _Steps], object]] = {
            **dict.fromkeys(_TEXTS, self.text),
            "environment": self._pairs,
            "labels": self._pairs,
            "deploy": self._deploy_labels,
            "env_file": self._env_files,
            "depends_on": self._needs,
            "links": self._texts,
            "networks": self._aliases,
            "build": self._build,
            # Tuples, because a later file replaces a command where it would extend a list.
            "command": lambda value, at: tuple(self._texts(value, at)),
            "entrypoint": lambda value, at: tuple(self._texts(value, at)),
        }
        settings: ComposeSettings = {"files": [self.path]}
        for key in written.keys() & readers.keys():
            if written[key] is not None:
                settings[key] = keeping_tag(written[key], readers[key], (*steps, key))
        return settings

    def _refuse_misspelt(self, written: dict[str, Any], steps: _Steps, keys: Sequence[str]) -> None:
        """Refuse near misses of the keys that matter here. Others pass: Compose adds new ones."""
        for key in written:
            if key not in keys and not key.startswith("x-") and near_miss(key, frozenset(keys)):
                raise self.refuse((*steps, key), unknown_key(key, keys))

    def _texts(self, value: object, steps: _Steps) -> list[str]:
        return [self.text(item, (*steps, index)) for index, item in enumerate(_listed(value))]

    def _pairs(self, value: object, steps: _Steps) -> ComposeSettings:
        """Read names and values. A name with no value takes the variable's, if it is set."""
        if isinstance(value, dict):
            return {
                key: self.variables.get(key)
                if item is None
                else keeping_tag(item, self.text, steps)
                for key, item in value.items()
            }
        if not isinstance(value, list):
            raise self.refuse(steps, "expected NAME: value pairs, or a list of NAME=value")
        pairs = (item.partition("=") for item in self._texts(value, steps))
        return {key.strip(): text if has else self.variables.get(key) for key, has, text in pairs}

    def _deploy_labels(self, value: object, steps: _Steps) -> ComposeSettings:
        labels = untagged(self.mapping(value, steps).get("labels"))
        return self._pairs(labels or {}, (*steps, "labels"))

    def _env_files(self, value: object, steps: _Steps) -> list[dict[str, str]]:
        found = []
        for entry in _listed(value):
            entry = entry if isinstance(entry, dict) else {"path": entry}
            path = self._file(entry.get("path"), steps)
            if path.is_file() and entry.get("format") == "raw":
                lines = (line.partition("=") for line in read_text(path).split("\n"))
                found.append({key: text for key, has, text in lines if has and key[:1] != "#"})
            elif path.is_file():
                found.append(read_variables(path, self.variables))
            elif entry.get("required") is not False:
                # Such files hold secrets and are often left out of a checkout.
                self.warnings.append(f"{self.path}: {path} is missing, so its addresses are too")
        return found

    def _needs(self, value: object, steps: _Steps) -> ComposeSettings:
        if not isinstance(value, dict):
            return {name: {} for name in self._texts(value, steps)}

        def need(how: object, at: _Steps) -> ComposeSettings:
            required = self.text(self.mapping(how, at).get("required"), at).lower()
            return {"required": required not in ("false", "no", "off")} if required else {}

        return {name: keeping_tag(how, need, (*steps, name)) for name, how in value.items()}

    def _aliases(self, value: object, steps: _Steps) -> ComposeSettings:
        def aliases(network: object, at: _Steps) -> object:
            return keeping_tag(self.mapping(network, at).get("aliases"), self._texts, at)

        networks = value if isinstance(value, dict) else {}
        return {name: keeping_tag(each, aliases, (*steps, name)) for name, each in networks.items()}

    def _build(self, value: object, steps: _Steps) -> ComposeSettings:
        written = value if isinstance(value, dict) else {"context": value}
        build = {k: self.text(written[k], steps) for k in ("context", "dockerfile") if k in written}
        if re.match(r"\w+://|git@", build.get("context", "")):
            return {"context": None}
        if "context" in build:
            build["context"] = path_from(self.path.parent, build["context"])
        return build


def untagged(value: object) -> Any:
    if isinstance(value, Tagged):
        return None if value.tag == "!reset" else value.value
    return value


def _listed(value: object) -> list[Any]:
    value = untagged(value)
    return value if isinstance(value, list) else [] if value is None else [value]


def keeping_tag(value: object, read: Callable[..., object], *arguments: object) -> object:
    if not isinstance(value, Tagged):
        return read(value, *arguments)
    return value if value.tag == "!reset" else Tagged(value.tag, read(value.value, *arguments))


@dataclass(frozen=True)
class ComposeContainer:
    name: str
    file: Path
    """The first file that declares it."""
    image: str
    code: str | None
    hostnames: Sequence[str]
    environment: Mapping[str, str]
    arguments: Sequence[str]
    labels: Mapping[str, str]
    needs: Mapping[str, bool]
    """The services that it names outright, and whether each is required."""
    links: Mapping[str, str]
    """Host names that only this container uses, and the service behind each."""


class ComposeLoader:
    """Loads projects, and remembers which files were only parts of others."""

    def __init__(self, files: Sequence[ImportFile], within: Path | None) -> None:
        self._within = within
        self._documents: dict[Path, object] = {file.path: file.mapping for file in files}
        self.included: set[Path] = set()
        self.extended: set[Path] = set()

    def containers(self, paths: Sequence[Path], warnings: list[str]) -> list[ComposeContainer]:
        services = self._project(paths, [paths[0].parent / ".env"], (), warnings)
        return [_container(name, settings) for name, settings in services.items()]

    def _project(
        self,
        paths: Sequence[Path],
        env_files: Sequence[Path],
        including: Sequence[ComposeFile],
        warnings: list[str],
    ) -> ComposeSettings:
        outer = including[-1].variables if including else {}
        variables: dict[str, str] = {}
        for env_file in filter(Path.is_file, env_files):
            variables |= read_variables(env_file, {**variables, **outer})
        services: ComposeSettings = {}
        for path in paths:
            part = self._part(path, {**variables, **outer}, warnings)
            for steps, files, own_env in part.includes():
                chain = (*including, part)
                if len(chain) > MAX_DEPTH or any(link.path in files for link in chain):
                    raise part.refuse(steps, "these files include each other")
                self.included.update(files)
                services = _merge(services, self._project(files, own_env, chain, warnings))
            own = {
                name: keeping_tag(entry, self._service, part, name, ())
                for name, entry in part.services().items()
            }
            services = _merge(services, own)
        return services

    def _part(self, path: Path, variables: Mapping[str, str], warnings: list[str]) -> ComposeFile:
        if path not in self._documents:
            self._documents[path] = parse_yaml(read_text(path), str(path), TAGS)
        return ComposeFile(path, self._documents[path], variables, warnings, self._within)

    def _service(
        self, entry: object, part: ComposeFile, name: str, chain: Sequence[tuple[Path, str]]
    ) -> ComposeSettings:
        steps = ("services", name)
        written = part.mapping(untagged(entry), steps)
        settings = part.settings(written, steps)
        if not (extends := untagged(written.get("extends"))):
            return settings
        steps_in = (*steps, "extends")
        extends = extends if isinstance(extends, dict) else {"service": extends}
        other, base = part, part.text(extends.get("service"), steps_in)
        if extends.get("file"):
            path = part.existing_file(extends["file"], steps_in)
            other = self._part(path, part.variables, part.warnings)
            self.extended.update({path} - {part.path})
        if base not in other.services():
            raise part.refuse(steps_in, f"names no service of {other.path.name}")
        if (other.path, base) in chain or len(chain) > MAX_DEPTH:
            raise part.refuse(steps_in, "these services extend each other")
        chain = (*chain, (part.path, name))
        inherited = _merge({}, self._service(other.services()[base], other, base, chain))
        merged = _merge(inherited, settings) | {"files": [part.path]}
        # A reset must still reach the files that this one is merged over.
        tagged = {key: value for key, value in settings.items() if isinstance(value, Tagged)}
        return {**merged, **tagged}


def _merge(base: Any, over: Any) -> Any:
    if isinstance(over, Tagged):
        return _merge(None, over.value)
    if isinstance(over, dict):
        merged = dict(base) if isinstance(base, dict) else {}
        for key, value in over.items():
            if isinstance(value, Tagged) and value.tag == "!reset":
                merged.pop(key, None)
            else:
                merged[key] = _merge(merged.get(key), value)
        return merged
    return base + over if isinstance(base, list) and isinstance(over, list) else over


def _container(name: str, settings: ComposeSettings) -> ComposeContainer:
    file: Path = settings["files"][0]
    environment: dict[str, str] = {}
    for variables in (*settings.get("env_file", ()), settings.get("environment", {})):
        environment |= {key: value for key, value in variables.items() if value is not None}
    needs = {
        other: how.get("required", True) for other, how in settings.get("depends_on", {}).items()
    }
    links = {link.split(":")[-1].lower(): link.split(":")[0] for link in settings.get("links", ())}
    mode, _, shared = settings.get("network_mode", "").partition(":")
    hostnames = [settings.get("container_name"), settings.get("hostname")]
    hostnames += [alias for aliases in settings.get("networks", {}).values() for alias in aliases]
    labels = settings.get("deploy", {}) | settings.get("labels", {})
    return ComposeContainer(
        name=name,
        file=file,
        image=settings.get("image", ""),
        code=_code_folder(settings["build"], file.parent) if "build" in settings else None,
        hostnames=[hostname for hostname in hostnames if hostname],
        environment=environment,
        arguments=[*settings.get("entrypoint", ()), *settings.get("command", ())],
        labels={key: value for key, value in labels.items() if value},
        needs=dict.fromkeys([*links.values(), *([shared] if mode == "service" else [])], True)
        | needs,
        links=links,
    )


def _code_folder(build: ComposeSettings, folder: Path) -> str | None:
    context = build.get("context", str(folder))
    if context and folder.is_relative_to(context) and build.get("dockerfile"):
        # The context is the whole repository, so the Dockerfile's place says more.
        return str(Path(path_from(Path(context), build["dockerfile"])).parent)
    return str(context) if context else None


def _recognises(file: ImportFile) -> bool:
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


def _resembles(file: ImportFile) -> bool:
    if _MAIN_NAME.fullmatch(file.path.name) or (file.fault and _NAME.fullmatch(file.path.name)):
        return True
    keys = re.findall(r"(?m)^(?!x-)([\w-]+):", file.text)
    return (
        "services" in keys
        and all(key in _TOP_KEYS for key in keys)
        and re.search(r"(?m)^[ \t]+(?:image: *[^\s{]|build:|depends_on:)", file.text) is not None
        and re.search(r"(?m)^services:\s*-", file.text) is None
    )


def _read(files: Sequence[ImportFile], context: ImportContext) -> Iterator[Facts]:
    folders = defaultdict(list)
    for file in sorted(files, key=_merge_order):
        folders[file.path.parent].append(file)
    loader = ComposeLoader(files, context.within)

    def facts(project: Sequence[ImportFile]) -> Facts:
        warnings: list[str] = []
        return _facts(project, loader.containers([f.path for f in project], warnings), warnings)

    # Only loading everything shows which files are parts of another rather than projects.
    first_pass = {folder: facts(project) for folder, project in sorted(folders.items())}
    parts = loader.included | {p for p in loader.extended if not _MAIN_NAME.fullmatch(p.name)}
    for folder, whole in first_pass.items():
        project = [file for file in folders[folder] if file.named or file.path not in parts]
        if project:
            yield whole if len(project) == len(folders[folder]) else facts(project)


def _merge_order(file: ImportFile) -> tuple[bool, bool]:
    return not _MAIN_NAME.fullmatch(file.path.name), ".override." not in file.path.name


def _facts(
    files: Sequence[ImportFile], containers: Sequence[ComposeContainer], warnings: list[str]
) -> Facts:
    behind = defaultdict(list)
    for container in containers:
        for hostname in {hostname.lower() for hostname in container.hostnames}:
            behind[hostname].append(container.name)
    hosts = behind | {container.name.lower(): [container.name] for container in containers}
    called_as = defaultdict(list)
    for container in containers:
        for _, host in addresses_in(container.environment, container.arguments):
            for callee in hosts.get(host.name, ()):
                called_as[callee].append(host)
    roles = {
        each.name: role_of(each.image, each.name) or role_by_protocol(called_as[each.name])
        for each in containers
    }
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
    names = [name for file in files if isinstance(name := file.mapping.get("name"), str)]
    return Facts(
        source=source_of("compose", *files),
        project=next((name for name in names[::-1] if _SERVICE_NAME.fullmatch(name)), ""),
        origins={each.name: each.code or _TAG.sub("", each.image) for each in containers},
        services=tuple(services),
        dependencies=tuple(dependencies),
        owners=tuple(owners),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _service(
    container: ComposeContainer,
    role: ContainerRole | None,
    details: ServiceDetails,
    warnings: list[str],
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
    container: ComposeContainer,
    hosts: Mapping[str, Sequence[str]],
    roles: Mapping[str, ContainerRole | None],
) -> Iterator[Dependency]:
    variables = defaultdict(list)
    for variable, host in addresses_in(container.environment, container.arguments):
        linked = container.links.get(host.name)
        callees = [linked] if linked else hosts.get(host.name, [host.name] if host.certain else [])
        for callee in callees:
            variables[callee].append(variable)
    consumer = consumes(container.name, container.environment, container.arguments)
    for callee in sorted({*variables, *container.needs} - {container.name, ""}):
        through = sorted(variables[callee])
        claims: dict[str, object] = {"caller": container.name, "callee": callee}
        claims["where"] = f"{container.file}: {through[0] if through else 'depends_on'}"
        claims |= claims_of_link(
            roles[container.name], roles.get(callee), through, consumer=consumer
        )
        if container.needs.get(callee) is False:
            claims["optional"] = True
        yield Dependency.model_validate(claims)


IMPORTER = Importer("Compose file", _recognises, _read, _resembles, TAGS)
