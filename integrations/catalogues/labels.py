"""What a container's labels and variables say, in Compose and Kubernetes alike."""

import re
from collections.abc import Iterator, Mapping, Sequence

from graph.records.services import DependencyKind
from integrations.catalogues.addresses import Host, hosts_in
from integrations.catalogues.entries import ServiceDetails
from integrations.catalogues.images import Role
from integrations.files import validate

_TELEMETRY_VARIABLE = re.compile(
    r"(?i)(?:OTEL|OTLP|OPAMP|ZIPKIN|JAEGER).*(?:ENDPOINT|URL)|(?:JAEGER|DD)_AGENT_HOST|STATSD"
)
_CONSUMER_VARIABLE = re.compile(r"(?i)CONSUMER|GROUP[_.]?ID|SUBSCRI")
_TEAM_LABEL = re.compile(r"(?i)(?:.*[./])?(team|owner)")


def details_in(labels: Mapping[str, str], where: str) -> ServiceDetails:
    ours = {
        key.removeprefix("firstcause.").replace("-", "_"): value
        for key, value in labels.items()
        if key.startswith("firstcause.")
    }
    teams = [
        (match[1].lower() != "team", len(key), value)
        for key, value in labels.items()
        if value and (match := _TEAM_LABEL.fullmatch(key))
    ]
    ours.pop("owner", None)
    return validate(ServiceDetails, ({"team": min(teams)[2]} if teams else {}) | ours, where)


def claims_of(role: Role | None) -> dict[str, object]:
    """The fields of a service that follow from its image."""
    if role in ("datastore", "queue"):
        return {"kind": role}
    return {"collector": True} if role == "collector" else {}


def consumes(name: str, environment: Mapping[str, str]) -> bool:
    return any(map(_CONSUMER_VARIABLE.search, (name, *environment)))


def kind_of_link(
    caller: Role | None, callee: Role | None, variables: Sequence[str], *, consumer: bool
) -> DependencyKind | None:
    if caller == "tracing" or (variables and all(map(_TELEMETRY_VARIABLE.search, variables))):
        return "telemetry"
    return "consumes" if consumer and callee == "queue" else None


def addresses_in(
    environment: Mapping[str, str], arguments: Sequence[str]
) -> Iterator[tuple[str, Host]]:
    """Each host, with the variable that holds it."""
    for variable, value in environment.items():
        for host in hosts_in(variable, value):
            yield variable, host
    option = ""
    for word in " ".join(arguments).split():
        value = word
        if word.startswith("-"):
            option, _, value = word.partition("=")
        if value:
            # A command line is too loose to trust a host that nothing declares.
            yield from (("command", host.doubted()) for host in hosts_in(option, value))
            option = ""
