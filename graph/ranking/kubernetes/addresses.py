"""The addresses in a pod template's variables and arguments, and the Services that they name."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from graph.ranking.kubernetes.cluster import Cluster, containers_in
from graph.records.manifests import Fields, unmarked

_HOST = r"[a-z](?:[a-z0-9.-]{0,251}[a-z0-9])?"
_IN_A_URL = re.compile(
    rf"(?i)([a-z][\w+.:-]{{0,30}}):///?(?:\S{{0,500}}@)?({_HOST})\.?(?::(\d{{1,5}}))?(?![\w.:@-])"
)
_WITH_A_PORT = re.compile(rf"(?i)(?:^|(?<=[\s,;=(@]))({_HOST})\.?:(\d{{2,5}})(?=$|[\s,;/)])")
_HOST_NAME = re.compile(r"(?i)(.*?)(?:host|hostname|addr|address|server|endpoint|url|uri)$")
_NOT_A_CALL = re.compile(
    r"(?i)otel|otlp|jaeger|zipkin|collector|tracing|trace_|statsd|metrics|telemetry|prometheus|sentry"
    r"|datadog|^dd_|proxy$|allowed|trusted|cors|origin|listen|bind|advertis|redirect|callback"
    r"|public|external|image|virtual"
)
_NOT_A_HOST = re.compile(r"(?:.*\.)?localhost|true|false|none|null|auto|kubernetes(?:\..*)?")
_NOT_A_NETWORK = ("file", "unix", "sqlite", "s3", "gs", "classpath")
_USUAL_PORTS = {"http": "80", "https": "443"}
_LONGEST_VALUE = 4000


class Address(NamedTuple):
    variable: str
    host: str
    port: str
    """Empty if it is not stated."""

    def __str__(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host

    def key_in(self, cluster: Cluster, namespace: str) -> tuple[str, str] | None:
        """Return the namespace and name of the Service that it means, or None if it is outside."""
        inside, marked, _ = f"{self.host}.".partition(".svc.")
        labels = inside.removesuffix(".").split(".")
        # `db-0.db` is a pod behind a headless Service.
        if len(labels) > 1 + bool(marked) and re.search(r"-\d+$", labels[0]):
            labels = labels[1:]
        if len(labels) == 1:
            return namespace, labels[0]
        if len(labels) == 2 and (marked or labels[1] in cluster.with_services):
            return labels[1], labels[0]
        return None


def addresses_of(template: Fields) -> list[Address]:
    """Return what a template's containers are told to call, without telemetry."""
    found = (
        address
        for container in containers_in(template)
        for address in _in_container(container)
        if not _NOT_A_CALL.search(address.variable) and not _NOT_A_HOST.fullmatch(address.host)
    )
    return list(dict.fromkeys(found))


def _in_container(container: Fields) -> Iterator[Address]:
    variables: dict[str, str] = {}

    def expanded(text: str) -> str:
        text = unmarked(text[:_LONGEST_VALUE])
        return re.sub(r"\$\((\w+)\)", lambda m: variables.get(m[1], m[0])[:300], text)

    for variable in container.parts("env"):
        variables[variable.text("name")] = expanded(variable.text("value")).strip()
    for name, value in variables.items():
        named = _HOST_NAME.fullmatch(name)
        port = variables.get(f"{named[1]}PORT", "") if named and named[1] else ""
        port = port if port.isdecimal() else ""
        if named and re.fullmatch(_HOST, value):
            yield Address(name, value, port)
        else:
            yield from _in_value(name, value, port)
    for word in (*container.texts("command"), *container.texts("args")):
        option, _, value = word.partition("=")
        if option.startswith("-") and " " not in word:
            yield from _in_value(option[:60], expanded(value))


def _in_value(name: str, value: str, port_apart: str = "") -> Iterator[Address]:
    if ":" not in value:
        return
    for scheme, host, port in _IN_A_URL.findall(value):
        if scheme.lower() not in _NOT_A_NETWORK:
            yield Address(
                name, host.lower(), port or port_apart or _USUAL_PORTS.get(scheme.lower(), "")
            )
    for host, port in _WITH_A_PORT.findall(_IN_A_URL.sub(" ", value)):
        yield Address(name, host.lower(), port)
