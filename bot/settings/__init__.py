"""Settings: `firstcause.yaml`, and `FIRSTCAUSE_*` variables, which win."""

from collections.abc import Mapping
from datetime import timedelta
from fnmatch import fnmatchcase
from itertools import permutations
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from bot.settings.digest import DigestSettings
from bot.settings.telemetry import LogSettings, TelemetrySettings
from bot.settings.traces import TraceSettings
from graph.records.base import BadInput, Record, digest
from graph.records.places import Location
from graph.records.signals import Alert, AlertSeverity, HealthLimits
from graph.records.time import Duration
from graph.text import format_list, shorten
from integrations.kubernetes.client import ClusterOptions
from integrations.pagerduty import PagerDutySettings
from integrations.parsing import parse_yaml, read_text, validate
from integrations.pollers.interface import Poller
from playbooks.checks import Check, CheckName
from playbooks.policy import Policy


def _trimmed(secret: SecretStr) -> SecretStr:
    """Trim a secret. Empty is unset, but blank is one that went missing, and is refused."""
    if secret.get_secret_value().isspace():
        raise ValueError("it is only white space. Remove it, or set it to: openssl rand -hex 32")
    return SecretStr(secret.get_secret_value().strip())


Token = Annotated[SecretStr, AfterValidator(_trimmed)]


def _plain_address(value: str) -> str:
    """Refuse an address that could hold a secret, since it goes on cards."""
    address = value.strip().rstrip("/")
    parts = urlsplit(address)
    extras = "@" in parts.netloc or any(mark in address for mark in "?# ")
    if parts.scheme not in ("http", "https") or not parts.hostname or extras:
        raise ValueError("write it like https://firstcause.example.com, with no password or query")
    return address


PublicUrl = Annotated[str, AfterValidator(_plain_address)]


class WebhookSettings(Record):
    token: Token | None = None
    """For any sender, as a bearer token or as the password of basic authentication."""
    grafana_secret: Token | None = None
    pagerduty_secret: Token | None = None
    sentry_secret: Token | None = None
    github_secret: Token | None = None
    gitlab_secret: Token | None = None
    flux_secret: Token | None = None

    @property
    def secrets(self) -> dict[str, str]:
        """The signing secrets that are set, by sender."""
        return {
            name.removesuffix("_secret"): secret.get_secret_value()
            for name, secret in self
            if name.endswith("_secret") and secret
        }


class SourceSettings(Record):
    """A source to read on a schedule. Its other keys are the options of its type."""

    model_config = ConfigDict(extra="allow")

    type: str
    every: Duration | None = Field(default=None, ge=timedelta(seconds=1))

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        try:
            self.options()
        except BadInput as error:
            raise ValueError(str(error)) from None
        return self

    def _kind(self) -> Poller[Any]:
        from integrations.pollers.registry import POLLERS  # It loads every importer.

        if self.type not in POLLERS:
            known = format_list(sorted(POLLERS), most=20, last="or")
            raise ValueError(f"there is no source of type {shorten(self.type, 40)!r}: use {known}")
        return POLLERS[self.type]

    def options(self) -> Record:
        options: Record = validate(self._kind().options, self.model_extra, f"type {self.type}")
        return options

    @property
    def interval(self) -> timedelta:
        return self.every or self._kind().every

    @property
    def mark(self) -> str:
        """A hash of the options, so that a cursor from one server is not used on another."""
        return digest(self.type, self.model_extra)


class RotaSettings(Record):
    every: Duration = Field(default=timedelta(minutes=5), ge=timedelta(seconds=1))
    deadline: Duration = Field(
        default=timedelta(seconds=2), gt=timedelta(0), le=timedelta(seconds=30)
    )
    """How long a click waits for a rota."""
    keep_for: Duration = Field(default=timedelta(hours=1), le=timedelta(days=7))
    """How long after they were fetched shifts still count."""
    pagerduty: PagerDutySettings = PagerDutySettings()

    @model_validator(mode="after")
    def _outlasts_the_schedule(self) -> Self:
        if self.keep_for <= self.every:
            raise ValueError("keep_for must be longer than every, or shifts lapse between reads")
        return self


_SECONDS_TO_FIRST_TOKEN = 20
_TOKENS_A_SECOND = 50


class ModelSettings(Record):
    """One link of the chain. A name alone is a model at Anthropic."""

    name: str = Field(min_length=1)
    base_url: str | None = None
    """Any endpoint that speaks the Messages protocol."""
    key_env: str | None = Field(default=None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The variable that holds its key. Anthropic's key goes to no `base_url` unless named here."""
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    max_tokens: int = Field(default=8000, ge=1, le=20_000)
    """For one reply, thinking included."""
    timeout: Duration | None = Field(default=None, gt=timedelta(0))
    """For one request. By default, long enough to write `max_tokens`."""
    cache: bool = True
    workspace: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_-]+$")
    """The id of the Anthropic workspace, for a key that spans several."""

    @property
    def seconds_to_reply(self) -> float:
        if self.timeout:
            return self.timeout.total_seconds()
        return _SECONDS_TO_FIRST_TOKEN + self.max_tokens / _TOKENS_A_SECOND

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, value: object) -> object:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("base_url")
    @classmethod
    def _is_a_url(cls, value: str | None) -> str | None:
        parts = urlsplit(value or "")
        if value is not None and not (parts.scheme in ("http", "https") and parts.hostname):
            raise ValueError("write it like http://127.0.0.1:8080")
        return value


class AssistantSettings(Record):
    enabled: bool = True
    """When false, nothing is sent to any model, and questions get the plain answer."""
    models: tuple[ModelSettings, ...] = (
        ModelSettings(name="claude-sonnet-5-6"),
        ModelSettings(name="claude-haiku-5-5"),
    )
    """The first that has its key and is not cooling down is asked."""
    steps: int = Field(default=8, ge=1, le=50)
    """Replies in one run. The last may call no tool."""
    time: Duration = Field(default=timedelta(minutes=5), gt=timedelta(0))
    """How long one run may work. Pauses do not count."""
    patience: Duration = timedelta(seconds=90)
    """How long one run may wait for a busy model."""
    tokens_a_day: int = Field(default=5_000_000, ge=0)
    digs: int = Field(default=0, ge=0, le=10)
    """How often a model may look into one incident unasked."""
    dig_after: Duration = timedelta(seconds=45)
    """How long the ranking must first have stood."""
    prose: bool = False
    """Whether a model rewords each postmortem's summary unasked."""

    def allows(self, kind: str) -> bool:
        """Tell whether a kind of run may reach a model. Only a person's question needs no leave."""
        return {"question": True, "dig": self.digs > 0, "prose": self.prose}.get(kind, False)


_SHORTEST_RETENTION = timedelta(days=14)
"""Grouping and the digest look this far back."""


class IssueSettings(Record):
    repository: str = Field(pattern=r"^[\w-]+/[\w.-]*[\w-]$")
    token_env: str = "GITHUB_TOKEN"
    """The variable that holds the token."""
    api_url: str = Field(default="https://api.github.com", pattern=r"^https?://")
    labels: tuple[str, ...] = ("postmortem",)


class RetentionSettings(Record):
    enabled: bool = True
    alerts: Duration = Field(default=timedelta(days=90), ge=_SHORTEST_RETENTION)
    steps: Duration = Field(default=timedelta(days=30), ge=timedelta(days=1))
    messages: Duration = Field(default=timedelta(days=90), ge=timedelta(days=1))
    memories: Duration = Field(default=timedelta(days=730), ge=_SHORTEST_RETENTION)


class MemorySettings(Record):
    embeddings: bool = True
    """Used only where the `embeddings` extra is installed."""
    model_folder: Path | None = None
    """Holds the model's files, for a machine that cannot download them."""
    github: IssueSettings | None = None
    retention: RetentionSettings = RetentionSettings()


SHARED_VARIABLES = ("FIRSTCAUSE_DATA", "FIRSTCAUSE_GRAPH_URL", "FIRSTCAUSE_LISTEN")
_CHAT_TOKENS = ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "DISCORD_TOKEN")
_TENANT_VARIABLES = ("FIRSTCAUSE_", *_CHAT_TOKENS)


class TenantEntry(Record):
    config: Path | None = None
    """Its own settings file."""
    prefix: str = Field(pattern=r"^[A-Z][A-Z0-9_]*_$")
    """With `ACME_`, its `SLACK_BOT_TOKEN` is the variable `ACME_SLACK_BOT_TOKEN`."""
    workspace: str | None = Field(default=None, pattern=r"^T[A-Z0-9]+$")
    """The id of its Slack workspace. With it, the tenant can use the common `SLACK_APP_TOKEN`."""
    guild: str | None = Field(default=None, pattern=r"^[1-9][0-9]{14,18}$")
    """The id of its Discord server. With it, the tenant can use the common `DISCORD_TOKEN`."""


def environ_of(
    name: str, tenants: Mapping[str, TenantEntry], environ: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables that a tenant sees: its own, the common ones, and no other's."""
    prefixes = tuple(entry.prefix for entry in tenants.values())
    common = {
        key: value
        for key, value in environ.items()
        if not key.startswith((*_TENANT_VARIABLES, *prefixes))
    }
    entry = tenants[name]
    for token, home in (("SLACK_APP_TOKEN", entry.workspace), ("DISCORD_TOKEN", entry.guild)):
        if home and token in environ:
            common[token] = environ[token]
    prefix = entry.prefix
    own = {
        key.removeprefix(prefix): value for key, value in environ.items() if key.startswith(prefix)
    }
    if entry.guild:
        own["FIRSTCAUSE_DISCORD__GUILD"] = entry.guild
    return common | {key: value for key, value in own.items() if key not in SHARED_VARIABLES}


FILE_NAMES = ("firstcause.yaml", "firstcause.yml")

_TenantName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class SlackSettings(Record):
    channel: str = "incidents"
    paced: bool = True
    """Keep within Slack's rate limits. Turn it off only for a stand-in that has none."""


class DiscordSettings(Record):
    guild: str | None = None
    role: str | None = None
    """The name or id of a role. Members without it are treated as outsiders."""
    channel: str = "incidents"


class AlertSettings(Record):
    """Which alerts open incidents. Each rule maps labels to patterns, and all must match."""

    severities: tuple[AlertSeverity, ...] = ("critical", "warning")
    only: tuple[Mapping[str, str], ...] = ()
    ignore: tuple[Mapping[str, str], ...] = ()

    def admits(self, alert: Alert) -> bool:
        labels = {**alert.labels, "alertname": alert.name}
        labels |= {"service": alert.service} if alert.service else {}

        def matches(rule: Mapping[str, str]) -> bool:
            return all(fnmatchcase(labels.get(key, ""), pattern) for key, pattern in rule.items())

        wanted = not self.only or any(map(matches, self.only))
        return alert.severity in self.severities and wanted and not any(map(matches, self.ignore))


class IncidentSettings(Record):
    window: Duration = timedelta(minutes=10)
    """Alerts that start this close together can be one incident."""
    channel_severity: int = Field(default=2, ge=0, le=4)
    """This severity and worse get a channel. The others get a thread in the main channel."""
    channels_per_10_minutes: int = Field(default=5, ge=0)
    close_after: Duration = timedelta(minutes=30)
    """How long every alert must have been resolved before the bot closes the incident."""
    reopen_within: Duration = timedelta(hours=1)
    stale_after: Duration = Field(default=timedelta(hours=25), ge=timedelta(minutes=1))
    """How long a sender may say nothing of a firing alert before it ends as stale."""
    pictures: bool = True
    update_every: Duration = Field(default=timedelta(minutes=30), ge=timedelta(minutes=1))
    """How long after a status update the lead is reminded to post the next."""
    keep_messages: bool = True
    """Adds what people say in the channel or thread of an incident to its timeline."""


class HealthSettings(HealthLimits):
    interval: Duration = Field(default=timedelta(seconds=15), ge=timedelta(milliseconds=100))
    watch: bool = True
    """Open an incident when a service fails two checks in a row."""


class Settings(Record):
    data: Path = Path(".firstcause")
    graph_url: SecretStr | None = None
    tenant: _TenantName = "default"
    tenants: Mapping[_TenantName, TenantEntry] = Field(default_factory=dict)
    environment: str | tuple[str, ...] | None = None
    """The environments to watch. With none, all but staging, previews and the like."""
    listen: str = "127.0.0.1:8400"
    public_url: PublicUrl | None = None
    """Where people's browsers reach the console. With it, cards link there."""
    api_token: Token | None = None
    """Reads, sends and proposes."""
    read_token: Token | None = None
    """Only reads: the console, the API, `/metrics` and MCP."""
    heartbeat_url: SecretStr | None = None
    """Fetched every minute while the bot is ready, for a monitor that alarms on silence."""
    command: str = Field(default="incident", pattern=r"^[a-z0-9_-]{1,31}$")
    shadow: bool = False
    """Post cards to the main channel, and invite, page and run nothing."""
    slack: SlackSettings = SlackSettings()
    discord: DiscordSettings = DiscordSettings()
    alerts: AlertSettings = AlertSettings()
    incidents: IncidentSettings = IncidentSettings()
    health: HealthSettings = HealthSettings()
    telemetry: TelemetrySettings = TelemetrySettings()
    logs: LogSettings = LogSettings()
    traces: TraceSettings = TraceSettings()
    cluster_objects: bool = True
    """During an incident, read the pods and Events of each source of type `kubernetes`."""
    service_proxy: ClusterOptions | None = None
    """From outside a cluster, read addresses that end in `.svc` through its API server."""
    memory: MemorySettings = MemorySettings()
    rotas: RotaSettings = RotaSettings()
    sources: Mapping[str, SourceSettings] = Field(default_factory=dict)
    folder: Path = Path()
    """Where the sources' relative paths start. By default, the settings file's folder."""
    webhooks: WebhookSettings = WebhookSettings()
    actions: Policy = Policy()
    checks: Mapping[CheckName, Check] = Field(default_factory=dict)
    digest: DigestSettings = DigestSettings()
    assistant: AssistantSettings = AssistantSettings()

    @field_validator("data")
    @classmethod
    def _with_home_spelt_out(cls, value: Path) -> Path:
        """Expand `~`, which no shell does in a unit file's variable."""
        return value.expanduser()

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, value: str) -> str:
        _, colon, port = value.rpartition(":")
        if not (colon and port.isascii() and port.isdigit() and int(port) < 65536):
            raise ValueError("write it as host:port, like 127.0.0.1:8400")
        return value

    @field_validator("command", mode="before")
    @classmethod
    def _without_slash(cls, value: object) -> object:
        return value.removeprefix("/") if isinstance(value, str) else value

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]") or "0.0.0.0", int(port)

    @property
    def reading_needs_token(self) -> bool:
        return bool(self.api_token or self.read_token)

    @property
    def own_data(self) -> Path:
        """The folder for files that are this tenant's alone, since `data` is every tenant's."""
        return self.data if self.tenant == "default" else self.data / "tenants" / self.tenant

    @property
    def environments(self) -> tuple[str, ...]:
        named = (self.environment,) if isinstance(self.environment, str) else self.environment
        return tuple(filter(None, named or ()))

    @property
    def polled_places(self) -> list[Location]:
        """The clusters and namespaces that the sources read. An empty name stands for any."""
        options = [source.options().model_dump() for source in self.sources.values()]
        return [
            Location(cluster=one.get("context") or "", namespace=namespace)
            for one in options
            if "namespaces" in one
            for namespace in one["namespaces"] or ("",)
        ]


class _Variables(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix="FIRSTCAUSE_", env_nested_delimiter="__")


def load_settings(path: Path | None, environ: Mapping[str, str]) -> Settings:
    """Read `path`, or the working folder's file if there is one. Raises BadInput."""
    path = path or next((Path(name) for name in FILE_NAMES if Path(name).exists()), None)
    return _read(path, environ)


def load_tenants(
    root: Settings, environ: Mapping[str, str]
) -> dict[str, tuple[Settings, dict[str, str]]]:
    """Load each tenant's settings and variables. They share only the store and the port."""
    prefixes = [entry.prefix for entry in root.tenants.values()]
    if any(a.startswith(b) for a, b in permutations(prefixes, 2)):
        raise BadInput("tenants: no prefix may start with another tenant's")
    shared = {"data": root.data, "graph_url": root.graph_url, "listen": root.listen}
    tenants = {}
    for name, entry in root.tenants.items():
        own = environ_of(name, root.tenants, environ)
        settings = _read(root.folder / entry.config if entry.config else None, own, entry.prefix)
        tenants[name] = settings.model_copy(update={**shared, "tenant": name}), own
    return tenants


def _read(path: Path | None, environ: Mapping[str, str], prefix: str = "") -> Settings:
    written: dict[str, Any] = {}
    if path:
        found = parse_yaml(read_text(path), str(path))
        if isinstance(found, dict):
            # A section with everything commented out is as good as absent.
            for key in [key for key, value in found.items() if value is None]:
                del found[key]
            written = found
        from_file = validate(Settings, {} if found is None else found, str(path))
        written = {**written, "data": path.parent / from_file.data}
        written["folder"] = path.parent / from_file.folder.expanduser()
        if from_file.logs.files:
            written["logs"] = {**written["logs"], "files": from_file.logs.files_from(path.parent)}
    source, where = EnvSettingsSource(_Variables), f"{prefix}FIRSTCAUSE_* variables"
    source.env_vars = {name.lower(): value for name, value in environ.items() if value}
    try:
        variables = source()
    except SettingsError as error:
        raise BadInput(f"{where}: {error}. Write lists as JSON.") from None
    return validate(Settings, _overlaid(written, variables), where)


def _overlaid(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, Mapping) and isinstance(under.get(key), Mapping)
        merged[key] = _overlaid(under[key], value) if both else value
    return merged
