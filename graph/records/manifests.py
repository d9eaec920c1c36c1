"""Kubernetes objects as evidence: reading their fields, and removing their secrets."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

from graph.records.diagnosis import KubernetesObject
from graph.records.time import parse_instant
from graph.text import REDACTED, clean, redact, without

SEEN_IN_CLUSTER = "cluster"
"""The `source` of a change that was read from a case's objects, and that nobody reported."""
REVISION = "deployment.kubernetes.io/revision"
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
ENDPOINTS_CHANGED = "endpoints.kubernetes.io/last-change-trigger-time"

_PLAIN_ANNOTATIONS = (
    REVISION,
    f"{REVISION}-history",
    RESTARTED_AT,
    DEFAULT_CONTAINER,
    ENDPOINTS_CHANGED,
)
_SECRET_WORDS = (
    r"pass(?!ive|thr)|pwd|secret|token|credential|creds|salt|pepper|private|signature|licen[cs]e"
    r"|cookie|authorization|keys?(?![a-z])|(?<![a-z])(?:pw|pin|pat|psk|jwt|hmac|auth)(?![a-z])"
)
_SECRET_NAME = re.compile(rf"(?i){_SECRET_WORDS}")
_ADDRESS_NAME = re.compile(r"(?i)(?:host|hostname|addr|address|endpoint|port)$")
_URL_NAME = re.compile(r"(?i)ur[li]$")
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s;&]+)"""
_NAMED = rf"[\w.-]{{0,60}}?(?:{_SECRET_WORDS})[\w.-]{{0,20}}"
_INSIDE = [
    re.compile(r"(://)\S{1,500}(?=@)"),
    re.compile(r"((?<![^\s=])[\w.-]{1,60}[:/])(?!//)\S{1,500}(?=@(?!sha256))"),
    re.compile(rf"""(?i)((?<![\w./@-]){_NAMED}["']?\s?(?:=|:(?!\d{{2,5}}\b))\s?){_VALUE}"""),
    re.compile(rf"(?i)((?<!\S)(?:-{_NAMED}|requirepass|masterauth)\s+)(?!-){_VALUE}"),
    re.compile(rf"(\b(?:mysql|mariadb|mongo|sshpass)[^|;&]{{0,200}}?\s-p\s?){_VALUE}"),
    re.compile(rf"(\b(?:redis|valkey)-cli[^|;&]{{0,200}}?\s-a\s){_VALUE}"),
    re.compile(r"((?<!\S)(?:-u|--user)[\s=][^\s:]{1,60}:)\S+"),
    # A long run of letters and digits is a key, whatever its name.
    re.compile(r"()(?<![\w+])(?=[A-Za-z_+]{0,40}\d)(?=\d{0,40}[A-Za-z])[\w+]{20,}={0,2}"),
]
_MARK = re.compile(r" #\d+$")
_LONGEST_VALUE = 4000
_SHORTEST_SECRET = 6
"""A shorter one is not looked for in messages, where it would be some ordinary word."""
_NEVER_KEPT = ("Secret", "ConfigMap")
_BETWEEN_WORDS = "\x1f"
"""White space to a pattern, and in no command."""


class Fields:
    """A part of an object, in which whatever is missing or of another type reads as empty."""

    def __init__(self, raw: object = None) -> None:
        self.raw: Mapping[str, Any] = raw if isinstance(raw, dict) else {}

    def __bool__(self) -> bool:
        return bool(self.raw)

    def get(self, *path: str) -> object:
        found: object = self.raw
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def part(self, *path: str) -> "Fields":
        return Fields(self.get(*path))

    def parts(self, *path: str) -> list["Fields"]:
        found = self.get(*path)
        return [Fields(one) for one in found if one] if isinstance(found, list) else []

    def text(self, *path: str) -> str:
        found = self.get(*path)
        return found if type(found) is str else str(found) if type(found) in (int, float) else ""

    def texts(self, *path: str) -> list[str]:
        found = self.get(*path)
        return [str(one) for one in found] if isinstance(found, list) else []

    def labels(self, *path: str) -> dict[str, str]:
        return {key: str(value) for key, value in self.part(*path).raw.items()}

    def number(self, *path: str, default: int = 0) -> int:
        text = self.text(*path)
        return int(text) if text.isdecimal() and len(text) < 12 else default

    def time(self, *path: str) -> float | None:
        """Return a time in Unix seconds. Kubernetes writes 1970 or year 1 for never."""
        if text := self.text(*path):
            with suppress(ValueError):
                return at if (at := parse_instant(text).timestamp()) > 0 else None
        return None

    def condition(self, kind: str) -> "Fields":
        found = self.parts("status", "conditions")
        return next((one for one in found if one.text("type") == kind), Fields())

    @cached_property
    def kind(self) -> str:
        return self.text("kind")

    @cached_property
    def name(self) -> str:
        return self.text("metadata", "name")

    @cached_property
    def namespace(self) -> str:
        return self.text("metadata", "namespace") or "default"

    @cached_property
    def created(self) -> float | None:
        return self.time("metadata", "creationTimestamp")


def without_secrets(objects: Iterable[KubernetesObject]) -> list[KubernetesObject]:
    """Return the objects without literal secrets in their variables, commands and annotations.

    Each hidden value gets a number, as in "[redacted] #3". It tells a changed secret from an
    unchanged one within these objects, and unlike a hash, it says nothing of the value.
    """
    redactor = _Redactor()
    kept = [redactor.copy(one) for one in objects if one.get("kind") not in _NEVER_KEPT]
    for holder, key in redactor.messages:
        text = without(holder[key][:_LONGEST_VALUE], redactor.secrets_in(holder[key]))
        holder[key] = redact(clean(text))
    return kept


def is_hidden(text: str) -> bool:
    return REDACTED in text


def unmarked(text: str) -> str:
    """Return a value without the number that `without_secrets` gave it."""
    return _MARK.sub("", text) if is_hidden(text) else text


class _Redactor:
    def __init__(self) -> None:
        self.messages: list[tuple[dict[str, Any], str]] = []
        """Left until every secret is known, since a crashing container may print one."""
        self._numbers: dict[str, int] = {}
        self._secrets: set[str] = set()
        self._shown: dict[str, str] = {}

    def secrets_in(self, text: str) -> list[str]:
        return [secret for secret in self._secrets if secret in text]

    def copy(self, value: Any, key: str = "") -> Any:
        if isinstance(value, list):
            if key in ("command", "args"):
                return self._words([str(word) for word in value])
            return [self.copy(item, key) for item in value]
        if not isinstance(value, dict):
            return value
        if key == "annotations":
            return {name: self._annotation(name, str(text)) for name, text in value.items()}
        if key in ("options", "volumeAttributes"):
            return {name: self._variable(name, str(text)) for name, text in value.items()}
        kept = {name: self.copy(item, name) for name, item in value.items() if name != "fieldsV1"}
        if key in ("env", "httpHeaders") and value.get("value"):
            kept["value"] = self._variable(str(value.get("name")), str(value["value"]))
        if key == "httpGet" and isinstance(value.get("path"), str):
            kept["path"] = self._partly_hidden(value["path"])
        self.messages += [(kept, k) for k in ("message", "note") if isinstance(kept.get(k), str)]
        return kept

    def _annotation(self, name: str, text: str) -> str:
        if name in _PLAIN_ANNOTATIONS:
            return text
        if name == LAST_APPLIED and (replicas := applied_replicas(text)):
            return json.dumps({"spec": {"replicas": replicas}})
        return self._marked(REDACTED, text)

    def _variable(self, name: str, text: str) -> str:
        address = _ADDRESS_NAME.search(name) or (_URL_NAME.search(name) and "://" in text)
        if address or not _SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)):
            return self._partly_hidden(text)
        if len(text) >= _SHORTEST_SECRET and not is_hidden(text):
            self._secrets.add(text)
        return self._marked(REDACTED, text)

    def _words(self, words: list[str]) -> list[str]:
        """Hide the secrets in a command line, where an option and its value may be two words."""
        joined = (
            _one_word(word) if _takes_a_secret(before) and word[:1] != "-" else word
            for before, word in pairwise(["", *words])
        )
        line = self._partly_hidden(_BETWEEN_WORDS.join(joined))
        return line.split(_BETWEEN_WORDS) if words else []

    def _partly_hidden(self, text: str) -> str:
        if text not in self._shown:
            shown = REDACTED if len(text) > _LONGEST_VALUE else redact(unmarked(text))
            for pattern in _INSIDE:
                shown = pattern.sub(rf"\1{REDACTED}", shown)
            self._shown[text] = self._marked(shown, text) if is_hidden(shown) else text
        return self._shown[text]

    def _marked(self, shown: str, secret: str) -> str:
        return f"{shown} #{self._numbers.setdefault(secret, len(self._numbers) + 1)}"


def _takes_a_secret(word: str) -> bool:
    return word.startswith("-") and "=" not in word and _SECRET_NAME.search(word) is not None


def _one_word(secret: str) -> str:
    """Join a secret's parts, so that a pattern takes all of it."""
    return re.sub(r"""[\s;&"']""", "_", secret)


def applied_replicas(last_applied: str) -> int:
    """Return the replicas in the manifest that kubectl last applied, or 0 if it has none."""
    with suppress(ValueError, RecursionError):
        return Fields(json.loads(last_applied)).number("spec", "replicas")
    return 0
