"""A cluster in the settings, from which an incident's objects and Events are read."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graph.records.base import BadInput
from graph.records.time import Clock
from graph.text import one_line
from integrations.kubernetes.client import ClusterOptions, KubernetesClient
from integrations.kubernetes.objects import SECONDS, ObjectListing, read_objects


@dataclass
class ClusterReader:
    """Signs in at its first reading, so that a cluster out of reach never stops the bot."""

    name: str
    """The source's name in the settings."""
    options: ClusterOptions
    namespaces: Sequence[str]
    """The only ones that may be read, if there are any."""
    environ: Mapping[str, str] = field(repr=False)
    clock: Clock
    _client: KubernetesClient | None = None

    async def read(self, namespaces: Sequence[str], seconds: float = SECONDS) -> ObjectListing:
        """Read the namespaces that it may, or with none given, its own. A failure is a gap."""
        allowed = [name for name in namespaces if not self.namespaces or name in self.namespaces]
        if namespaces and not allowed:
            return ObjectListing((), ())
        try:
            self._client = self._client or await asyncio.to_thread(
                KubernetesClient, self.options, self.environ, self.clock, f"sources.{self.name}"
            )
        except BadInput as error:
            why = one_line(str(error), 200)
            return ObjectListing((), (f"could not read the cluster's objects: {why}",))
        wanted = allowed or self.namespaces or [self._client.namespace]
        return await read_objects(self._client, wanted, seconds)
