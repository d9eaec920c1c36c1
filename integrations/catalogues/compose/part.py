"""One Compose file, with the several spellings of each setting turned into one."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graph.records.base import BadInput
from integrations.catalogues.compose.variables import interpolate, read_variables
from integrations.catalogues.entries import near_miss, path_from
from integrations.files import as_text, place_of, read_text, unknown_key
from integrations.yaml_values import Tagged

_TEXTS = ("image", "container_name", "hostname", "network_mode")
_LINKING_KEYS = ("depends_on", "environment", "env_file", "extends", "labels", "links")
_SERVICE_NAME = re.compile(r"[\w.-]{1,253}")

type Settings = dict[str, Any]
type _Steps = tuple[str | int, ...]


@dataclass(frozen=True)
class Part:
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
        """Each included project's files and env files."""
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

    def settings(self, written: dict[str, Any], steps: _Steps) -> Settings:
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
        settings: Settings = {"files": [self.path]}
        for key in written.keys() & readers.keys():
            if written[key] is not None:
                settings[key] = keeping_tag(written[key], readers[key], (*steps, key))
        return settings

    def _refuse_misspelt(self, written: dict[str, Any], steps: _Steps, keys: Sequence[str]) -> None:
        """Compose keeps gaining keys, so only near misses of those that matter here are refused."""
        for key in written:
            if key not in keys and not key.startswith("x-") and near_miss(key, frozenset(keys)):
                raise self.refuse((*steps, key), unknown_key(key, keys))

    def _texts(self, value: object, steps: _Steps) -> list[str]:
        return [self.text(item, (*steps, index)) for index, item in enumerate(_listed(value))]

    def _pairs(self, value: object, steps: _Steps) -> Settings:
        """A name with no value takes that of the variable, if there is one."""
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

    def _deploy_labels(self, value: object, steps: _Steps) -> Settings:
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

    def _needs(self, value: object, steps: _Steps) -> Settings:
        if not isinstance(value, dict):
            return {name: {} for name in self._texts(value, steps)}

        def need(how: object, at: _Steps) -> Settings:
            required = self.text(self.mapping(how, at).get("required"), at).lower()
            return {"required": required not in ("false", "no", "off")} if required else {}

        return {name: keeping_tag(how, need, (*steps, name)) for name, how in value.items()}

    def _aliases(self, value: object, steps: _Steps) -> Settings:
        def aliases(network: object, at: _Steps) -> object:
            return keeping_tag(self.mapping(network, at).get("aliases"), self._texts, at)

        networks = value if isinstance(value, dict) else {}
        return {name: keeping_tag(each, aliases, (*steps, name)) for name, each in networks.items()}

    def _build(self, value: object, steps: _Steps) -> Settings:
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
