"""What a tool may use beyond its tenant's graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import httpx

from bot.incidents.deep_evidence import DeepSources
from bot.tenant import Tenant
from graph.text import secrets_in
from integrations.embeddings import Embedder
from integrations.kubernetes.reader import ClusterReader
from integrations.logs.interface import LogSource
from integrations.rotas.reader import RotaReader
from integrations.telemetry.interface import Telemetry
from integrations.traces.store import TraceStore
from playbooks.context import FixContext


@dataclass(frozen=True)
class ToolContext(Tenant):
    """A tenant with its live sources, for whatever may call any tool."""

    environ: Mapping[str, str] = field(repr=False)
    http: httpx.AsyncClient
    telemetry: Sequence[Telemetry]
    logs: Sequence[LogSource]
    traces: TraceStore | None
    clusters: Sequence[ClusterReader]
    rotas: RotaReader
    fixes: FixContext
    embedder: Embedder | None
    shown_in: str = field(default="", kw_only=True)
    """The channel in which results will be shown. No caller's argument can set it."""
    guest: bool = field(default=False, kw_only=True)
    """They will be shown to a guest."""

    @property
    def deep_sources(self) -> DeepSources:
        return DeepSources(self.traces, self.logs, self.clusters, secrets_in(self.environ))
