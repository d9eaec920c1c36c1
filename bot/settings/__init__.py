"""Settings: `firstcause.yaml`, and `FIRSTCAUSE_*` variables, which win."""

from collections.abc import Mapping
from datetime import timedelta
from fnmatch import fnmatchcase
from itertools import permutations
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from bot.settings.assistant import AssistantSettings
from bot.settings.digest import DigestSettings
from bot.settings.logs import LogSettings
from bot.settings.memory import MemorySettings
from bot.settings.public_url import PublicUrl
from bot.settings.rotas import RotaSettings
from bot.settings.sources import SourceSettings
from bot.settings.telemetry import TelemetrySettings
from bot.settings.tenants import TenantEntry, environ_of
from bot.settings.tokens import Token
from bot.settings.webhooks import WebhookSettings
from graph.records.base import BadInput, Record
from graph.records.signals import Alert, AlertSeverity, HealthLimits
from graph.records.time import Duration
from integrations.files import parse_yaml, read_text, validate
from playbooks.checks.definitions import Check, CheckName
from playbooks.policy import Policy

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
    pictures: bool = True


class HealthSettings(HealthLimits):
    interval: Duration = Field(default=timedelta(seconds=15), ge=timedelta(milliseconds=100))
    watch: bool = True
    """Open an incident when a service fails two checks in a row."""


class Settings(Record):
    data: Path = Path(".firstcause")
    graph_url: SecretStr | None = None
    tenant: _TenantName = "default"
    tenants: Mapping[_TenantName, TenantEntry] = Field(default_factory=dict)
    environment: str | None = None
    listen: str = "127.0.0.1:8400"
    public_url: PublicUrl | None = None
    """Where people's browsers reach the console. With it, cards link there."""
    api_token: Token | None = None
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
        """No shell expands the `~` in a unit file's variable, and all must mean one folder."""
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
    def own_data(self) -> Path:
        """For files that are this tenant's alone, since `data` is every tenant's."""
        return self.data if self.tenant == "default" else self.data / "tenants" / self.tenant

    def is_elsewhere(self, environment: str | None) -> bool:
        """Whether an alert or change names an environment other than this tenant's."""
        ours = self.environment
        return bool(ours and environment and environment.casefold() != ours.casefold())


class _Variables(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix="FIRSTCAUSE_", env_nested_delimiter="__")


def load_settings(path: Path | None, environ: Mapping[str, str]) -> Settings:
    """Read `path`, or the working folder's file if there is one. Raises BadInput."""
    path = path or next((Path(name) for name in FILE_NAMES if Path(name).exists()), None)
    return _read(path, environ)


def load_tenants(
    root: Settings, environ: Mapping[str, str]
) -> dict[str, tuple[Settings, dict[str, str]]]:
    """Each tenant's own settings and variables. They share only the store's server and the port."""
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
