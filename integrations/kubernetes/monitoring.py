"""Finding a cluster's metrics, alerts, logs and traces among its Services."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from integrations.http import JsonObject

type MonitorRole = Literal["metrics", "alerts", "logs", "traces"]


class _Product(NamedTuple):
    role: MonitorRole
    name: str
    called: str
    """A pattern for the end of the Service's name, or of its name and component labels."""
    ports: tuple[int, ...]
    """Any one, as the Service's port or the pod's, best first."""
    path: str = ""


# Within a role, the earlier is preferred: a cluster's own Prometheus holds no other cluster.
_PRODUCTS = (
    _Product("metrics", "Prometheus", r"prometheus(-server|-k8s|-service|-svc)?", (9090,)),
    _Product("metrics", "Prometheus", r"prometheus(-[\w-]+)?", (9090,)),
    _Product("metrics", "Thanos", r"thanos-quer(y|ier)(-frontend)?", (9090, 10902)),
    _Product("metrics", "Mimir", r"mimir-(gateway|nginx)", (80, 8080), "/prometheus"),
    _Product("metrics", "Mimir", r"mimir(-query-frontend)?", (8080, 9009), "/prometheus"),
    _Product("metrics", "VictoriaMetrics", r"vmsingle[\w-]*|victoria-?metrics[\w-]*", (8428, 8429)),
    _Product("metrics", "VictoriaMetrics", r"vmselect[\w-]*", (8481,), "/select/0/prometheus"),
    _Product("alerts", "Alertmanager", r"alertmanager(-main)?", (9093,)),
    _Product("alerts", "Alertmanager", r"(vm)?alertmanager-[\w-]+", (9093,)),
    _Product("logs", "Loki", r"loki(-distributed)?-gateway", (80, 8080)),
    _Product("logs", "Loki", r"loki(-stack|-read|(-distributed)?-query-frontend)?", (3100,)),
    _Product("traces", "Tempo", r"tempo(-distributed)?(-query-frontend)?", (3200, 3100)),
    _Product("traces", "Jaeger", r"jaeger[\w-]*|query|tracing", (16686,)),
)
_NAME_LABELS = ("app.kubernetes.io/name", "app")


@dataclass(frozen=True)
class Monitor:
    """A Service that looks like a monitoring system's query port."""

    role: MonitorRole
    product: str
    namespace: str
    name: str
    port: int
    path: str = ""
    scheme: str = "http"

    @property
    def url(self) -> str:
        """Its address inside the cluster."""
        return f"{self.scheme}://{self.name}.{self.namespace}.svc:{self.port}{self.path}"

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}:{self.port}"


def monitors_among(services: Iterable[JsonObject]) -> list[Monitor]:
    """Return the Services that look like monitoring, likeliest first."""
    ranked = [one for service in services for one in _as_monitor(service)]
    return [monitor for _, monitor in sorted(ranked, key=lambda one: (one[0], str(one[1])))]


def _as_monitor(service: JsonObject) -> Iterator[tuple[tuple[bool, int, bool], Monitor]]:
    metadata, spec = service["metadata"], service.get("spec") or {}
    if spec.get("type") == "ExternalName":
        return
    name, labels = metadata["name"], metadata.get("labels") or {}
    component = labels.get("app.kubernetes.io/component")
    apps = [labels[key] for key in _NAME_LABELS if key in labels]
    names = [name, *(f"{app}-{component}" if component else app for app in apps)]
    for rank, product in enumerate(_PRODUCTS):
        ports = (
            port
            for number in product.ports
            for port in spec.get("ports") or ()
            if number in (port["port"], port.get("targetPort"))
            or (port["port"] == 80 and name.endswith("jaeger-query") and number == 16686)
        )
        called = [bool(re.search(rf"(^|-)({product.called})$", one)) for one in names]
        if any(called) and (port := next(ports, None)):
            secure = "https" in (port.get("name"), port.get("appProtocol"))
            where = metadata["namespace"], name, port["port"], product.path
            monitor = Monitor(product.role, product.name, *where, "https" if secure else "http")
            yield (spec.get("clusterIP") == "None", rank, not called[0]), monitor
            return
