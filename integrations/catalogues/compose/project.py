"""Compose files merged into containers, following `extends` and `include` as Compose does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from integrations.catalogues.compose.part import Part, Settings, keeping_tag, untagged
from integrations.catalogues.compose.variables import read_variables
from integrations.catalogues.entries import path_from
from integrations.catalogues.interface import File
from integrations.files import parse_yaml, read_text
from integrations.yaml_values import MAX_DEPTH, Tagged

TAGS = ("!reset", "!override")


@dataclass(frozen=True)
class Container:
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


class Loader:
    """Loads projects, and remembers which files were only parts of others."""

    def __init__(self, files: Sequence[File], within: Path | None) -> None:
        self._within = within
        self._documents: dict[Path, object] = {file.path: file.mapping for file in files}
        self.included: set[Path] = set()
        self.extended: set[Path] = set()

    def containers(self, paths: Sequence[Path], warnings: list[str]) -> list[Container]:
        services = self._project(paths, [paths[0].parent / ".env"], (), warnings)
        return [_container(name, settings) for name, settings in services.items()]

    def _project(
        self,
        paths: Sequence[Path],
        env_files: Sequence[Path],
        including: Sequence[Part],
        warnings: list[str],
    ) -> Settings:
        outer = including[-1].variables if including else {}
        variables: dict[str, str] = {}
        for env_file in filter(Path.is_file, env_files):
            variables |= read_variables(env_file, {**variables, **outer})
        services: Settings = {}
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

    def _part(self, path: Path, variables: Mapping[str, str], warnings: list[str]) -> Part:
        if path not in self._documents:
            self._documents[path] = parse_yaml(read_text(path), str(path), TAGS)
        return Part(path, self._documents[path], variables, warnings, self._within)

    def _service(
        self, entry: object, part: Part, name: str, chain: Sequence[tuple[Path, str]]
    ) -> Settings:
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


def _container(name: str, settings: Settings) -> Container:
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
    return Container(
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


def _code_folder(build: Settings, folder: Path) -> str | None:
    context = build.get("context", str(folder))
    if context and folder.is_relative_to(context) and build.get("dockerfile"):
        # The context is the whole repository, so the Dockerfile's place says more.
        return str(Path(path_from(Path(context), build["dockerfile"])).parent)
    return str(context) if context else None
