"""What a container's image, labels and variables say, in Compose and Kubernetes alike."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from graph.text import redact
from integrations.importers.entries import ServiceDetails
from integrations.parsing import validate

_LONGEST_VALUE = 20_000
_ADDRESS_WORD = re.compile(
    r"(?:(?:pg)?host|hostname|addr|endpoint|url|uri)s?|address(?:es)?|dsn|servers|brokers"
)
_LIKELY_WORD = re.compile(r"server|broker|upstreams?|nodes|seeds|service|target")
_OTHER_WORD = re.compile(r"image|tag|version|name|user|username")
_SECRET_KEY = re.compile(r"pass(?:word|wd|phrase)?\b|\bpwd?\b|secret|token|key\b|credential|salt")
_NOT_A_CALL = re.compile(
    r"\b(?:no proxy|allowed|trusted|cors|origins?|virtual host|letsencrypt|listen|listeners?"
    r"|bind|advertised?|redirect)\b"
)
_SECRET_SETTING = re.compile(
    r"""(?ix) (?:^|(?<=[\s;&?,"'{])) [\w.-]{0,60}? (?:pass|pwd|secret|token|key) \w{0,20}
        (?:\s{0,3}=|["']\s{0,3}:) \s{0,3} (?:"[^"]*"|'[^']*'|\{[^}]*\}|[^\s;&]*)"""
)
_SCHEME = re.compile(r"(?i)(?:^|(?<=[\s,;=\"'(\[|]))([a-z][\w+.:-]{0,40}):///?")
_HOST_SETTING = re.compile(
    r"""(?ix) (?:^|(?<=[\s;,{"'.])) (?:host|hostname|server|data\ source|addr|address)
        (?:\s{0,3}=|"\s{0,3}:) \s{0,3} ["']? (?:tcp:)? ([\w.:,-]+) (?=$|[\s;"'\\}])"""
)
_HOST = re.compile(r"(?i)([a-z0-9](?:[\w.-]{0,251}[a-z0-9])?)\.?(?::(\d{0,5}))?")
_LOCAL = re.compile(r"(?i)[\d.]+|(?:.*\.)?localhost|.*\.docker\.internal|true|false|none|null|auto")
_IN_CLUSTER = re.compile(r"(.+)\.([\w-]+)\.svc(?:\.cluster(?:\.local)?)?")

type ContainerRole = Literal["datastore", "queue", "collector", "tracing"]

_PRODUCTS: dict[ContainerRole, re.Pattern[str]] = {
    "datastore": re.compile(
        r"postgres(?:ql)?|postgis|pgvector|timescaledb(?:-ha)?|mysql(?:-server)?|mariadb|percona"
        r"|mongo(?:db)?(?:-community-server)?|redis(?:-stack)?(?:-server|-cluster)?|valkey|keydb"
        r"|dragonfly|memcached|cassandra|scylla(?:db)?|cockroach(?:db)?|clickhouse(?:-server)?"
        r"|elasticsearch|opensearch|solr|meilisearch|couchdb|couchbase|neo4j|falkordb|influxdb"
        r"|etcd|(?:cp-)?zookeeper|minio|dynamodb-local|mssql(?:-server)?|qdrant|weaviate"
    ),
    "queue": re.compile(
        r"(?:cp-)?kafka(?:-native)?|cp-server|redpanda|rabbitmq|nats(?:-streaming)?|pulsar|nsqd?"
        r"|activemq(?:-artemis|-classic)?|(?:eclipse-)?mosquitto|emqx|elasticmq|beanstalkd"
    ),
    "collector": re.compile(
        r"(?:[\w-]+-)?(?:opentelemetry|otel)-?col(?:lector)?(?:-contrib|-k8s|-otlp)?|alloy"
        r"|jaeger-(?:agent|collector)|fluent-?bit|fluentd|promtail|telegraf|logstash|filebeat"
        r"|(?:datadog|datadoghq|grafana)[/-]agent|timberio/vector|statsd(?:-exporter)?"
    ),
    "tracing": re.compile(r"jaeger(?:-query)?|jaegertracing/all-in-one|zipkin|grafana/tempo"),
}
_PROTOCOLS: dict[str, ContainerRole] = {
    **dict.fromkeys(("rediss", "sqlserver", "oracle", "bolt"), "datastore"),
    **dict.fromkeys(("amqp", "amqps", "pyamqp", "mqtt", "mqtts", "stomp"), "queue"),
}
"""The schemes that are not the name of a product."""
_TELEMETRY_VARIABLE = re.compile(
    r"(?i)(?:OTEL|OTLP|OPAMP|ZIPKIN|JAEGER).*(?:ENDPOINT|URL|ADDR)|(?:JAEGER|DD)_AGENT_HOST|STATSD"
)
_CONSUMER_VARIABLE = re.compile(r"(?i)CONSUMER|GROUP[_.]?ID|SUBSCRI")
_WORKER = re.compile(
    r"(?i)(?<![a-z])(?:(?:celery|rq)?workers?|celeryd|consumers?|sidekiq|sneakers|karafka|racecar"
    r"|shoryuken|dramatiq|queue:(?:work|listen)|messenger:consume)(?![a-z])(?<!-workers)"
    r"(?![-_](?:class|connections|tmp|threads|timeout|processes)|\.\w+Worker)"
)
_SCHEDULER = re.compile(r"(?i)(?<![a-z])(?:beat|scheduler|producer|publisher)(?![a-z])")
_WAITS_FOR = re.compile(
    r"\b(?:nc(?: +-\w+(?: +\d+)?){0,4}|nslookup|getent hosts"
    r"|(?:pg_isready|psql|mysql|mysqladmin|redis-cli)(?: +[^\s;|&]+){0,8}? +-h) +([a-z][\w.-]*)"
)
_TEAM_LABEL = re.compile(r"(?i)(?:.*[./])?(team|owner)")


@dataclass(frozen=True)
class Host:
    name: str
    certain: bool
    """If not, it counts only when it names a declared service, and must never be stored."""
    namespace: str | None = None
    """From a cluster's own domain, as in `db.shop.svc`, which is not part of `name`."""
    scheme: str = ""

    def doubted(self) -> "Host":
        return replace(self, certain=False)


def names_an_address(key: str) -> bool:
    words = _words(key) or [""]
    return bool(_ADDRESS_WORD.fullmatch(words[-1])) and not _NOT_A_CALL.search(" ".join(words))


def hosts_in(key: str, value: str) -> Iterator[Host]:
    """Yield the hosts that the variable or option `key` points at."""
    words = _words(key) or [""]
    phrase, address = " ".join(words), bool(_ADDRESS_WORD.fullmatch(words[-1]))
    if len(value) > _LONGEST_VALUE or _NOT_A_CALL.search(phrase):
        return
    if not address and _SECRET_KEY.search(phrase):
        return
    ats = value.count("@")
    # Nobody can tell where an unquoted password ends, so nothing after one is certain.
    for index, part in enumerate(_SECRET_SETTING.split(value.strip())):
        before, *urls = _SCHEME.split(part)
        found = [] if _OTHER_WORD.fullmatch(words[-1]) else [*_bare(before, words[-1])]
        # While an @ is still to come, the text so far may all be inside a password.
        ats -= before.count("@")
        if ats and ":" in before:
            found = [Host(host.name, False) for host in found]
        for scheme, rest in zip(urls[::2], urls[1::2], strict=True):
            ats -= rest.count("@")
            if scheme.lower() not in ("file", "unix", "sqlite", "s3", "gs"):
                found += [
                    Host(host.name, host.certain and not ats, scheme=scheme.lower())
                    for host in _in_url(rest)
                ]
        for host in found:
            if not _LOCAL.fullmatch(host.name) and redact(host.name) == host.name:
                inside = _IN_CLUSTER.fullmatch(host.name.lower())
                name, namespace = inside.groups() if inside else (host.name.lower(), None)
                yield Host(name, host.certain and not index, namespace, host.scheme)


def _words(key: str) -> list[str]:
    return re.findall(r"[a-z][a-z0-9]*", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower())


def _in_url(rest: str) -> Iterator[Host]:
    credentials, _, after = rest.rpartition("@")
    # With one of these before it, the @ may belong to a path or query instead of ending a password.
    doubtful = re.search(r"[/?#\s]", credentials) is not None
    for text in (after, rest) if doubtful else (after,):
        authority = re.split(r"[/?#;\s\"'|)\]]", text.removeprefix("tcp("), maxsplit=1)[0]
        for each in authority.split(","):
            if match := _HOST.fullmatch(each):
                yield Host(match[1], not doubtful)


def _bare(text: str, last_word: str) -> Iterator[Host]:
    """Yield hosts with no scheme: `db`, `a:1,b:2`, `Host=db;…` or `user:pass@tcp(db:1)/name`."""
    address = bool(_ADDRESS_WORD.fullmatch(last_word))
    if "@" in text and ":" in text:
        after = re.split(r"[\s,;]", text.rpartition("@")[2].lstrip("/"), maxsplit=1)[0]
        if "=" not in text.rpartition("@")[0] or ":" in after:
            yield from (Host(h.name, address and ":" in after) for h in _in_url(after))
            return
    settings = _HOST_SETTING.findall(text)
    for each in ",".join(settings).split(","):
        if match := _HOST.fullmatch(each):
            yield Host(match[1], "@" not in text)
    tokens = [token for token in re.split(r"[\s,;\"'\[\]]+", text) if token]
    plain = not settings and "=" not in text and not re.search(r"\w\s+\w", text)
    for token in tokens:
        if not (match := _HOST.fullmatch(token.rpartition("=")[2].split("/")[0])):
            continue
        if plain and (address or _LIKELY_WORD.fullmatch(last_word)):
            # In `cache:6379,hunter2` the second item is as likely an option as a host.
            yield Host(match[1], address and (len(tokens) == 1 or bool(match[2])))
        elif int(match[2] or 0) >= 80:
            yield Host(match[1], False)


def role_of(image: str, service: str) -> ContainerRole | None:
    """Tell a container's role by its image's or service's whole name: `kafka-ui` is no queue."""
    path = image.lower().partition("@")[0].split("/")
    path[-1] = path[-1].partition(":")[0]
    vendors = [part for part in path[:-1] if part == "mssql"]
    for name in (path[-1], "/".join(path[-2:]), *vendors, service.lower().replace("_", "-")):
        for role, product in _PRODUCTS.items():
            if product.fullmatch(name):
                return role
    return None


def role_by_protocol(hosts: Iterable[Host]) -> ContainerRole | None:
    """Tell a datastore or queue by the scheme of its callers' URLs, if they all agree."""

    def role(scheme: str) -> ContainerRole | None:
        roles = (_PROTOCOLS.get(word) or role_of("", word) for word in re.split(r"[:+]", scheme))
        return next((one for one in roles if one in ("datastore", "queue")), None)

    said = {role(host.scheme) for host in hosts if host.scheme}
    return said.pop() if len(said) == 1 else None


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


def claims_of(role: ContainerRole | None) -> dict[str, object]:
    """Return the fields of a service that follow from its image."""
    if role in ("datastore", "queue"):
        return {"kind": role}
    return {"collector": True} if role == "collector" else {}


def consumes(name: str, environment: Mapping[str, str], arguments: Sequence[str]) -> bool:
    """Guess whether a container reads from a queue, by its name, variables and command."""
    command = " ".join(arguments)[:_LONGEST_VALUE]
    if any(_WORKER.search(text) for text in (name, command)):
        return not _SCHEDULER.search(name)
    return any(map(_CONSUMER_VARIABLE.search, (name, *environment)))


def claims_of_link(
    caller: ContainerRole | None,
    callee: ContainerRole | None,
    variables: Sequence[str],
    *,
    consumer: bool,
) -> dict[str, object]:
    """Return the fields of a dependency that follow from its two ends and its variables."""
    exported = variables and all(map(_TELEMETRY_VARIABLE.search, variables))
    if caller == "tracing" or exported:
        return {"kind": "telemetry"}
    return {"kind": "consumes", "guessed": True} if consumer and callee == "queue" else {}


def addresses_in(
    environment: Mapping[str, str], arguments: Sequence[str]
) -> Iterator[tuple[str, Host]]:
    """Yield each host, with the variable that holds it."""
    for variable, value in environment.items():
        for host in hosts_in(variable, value):
            yield variable, host
    option, line = "", " ".join(arguments)
    for name in _WAITS_FOR.findall(line[:_LONGEST_VALUE]):
        yield from (("command", host.doubted()) for host in hosts_in("host", name))
    for word in line.split():
        value = word
        if word.startswith("-"):
            option, _, value = word.partition("=")
        if value:
            # A command line is too loose to trust a host that nothing declares.
            yield from (("command", host.doubted()) for host in hosts_in(option, value))
            option = ""
