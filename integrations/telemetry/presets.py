"""PromQL for the common producers of service metrics: one query for each metric.

`$match` stands for the user's label matchers and `$window` for the rate window.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

type Labels = tuple[str, ...]

_PLACEHOLDER = re.compile(r"\$(match|window|__rate_interval)\b")


@dataclass(frozen=True)
class Query:
    promql: str
    labels: Labels
    """Those that can name the service, most specific first."""


@dataclass(frozen=True)
class Preset:
    queries: Mapping[str, Query]
    """By metric. If the first finds nothing, the others are not asked."""
    counters: Sequence[str]
    """Selectors whose samples show how often this producer is scraped."""


def matchers(labels: Mapping[str, str]) -> str:
    """Each value is a regular expression for the whole label. JSON's quoting is PromQL's too."""
    return ",".join(f"{k}=~{json.dumps(v, ensure_ascii=False)}" for k, v in labels.items())


@dataclass(frozen=True)
class Producer:
    """A preset or a custom query, with the label matchers that narrow it."""

    name: str
    preset: Preset
    match: Mapping[str, str] = field(default_factory=dict)

    def filled(self, promql: str, window: int = 0) -> str:
        return _PLACEHOLDER.sub(
            lambda found: matchers(self.match) if found[1] == "match" else f"{window}s", promql
        )


def _selector(name: str, *matchers: str) -> str:
    return f"{name}{{{','.join([*filter(None, matchers), '$match'])}}}"


def _rate(by: Labels, *selectors: str) -> str:
    """A series that several selectors match is counted once."""
    return f"sum by ({', '.join(by)}) ({' or '.join(f'rate({s}[$window])' for s in selectors)})"


def _either(by: Labels, expressions: Sequence[str]) -> Query:
    # `>= 0` drops NaN, so that a name which has fallen silent does not hide its successor.
    return Query(" or ".join(f"(({expression}) >= 0)" for expression in expressions), by)


def _mean(by: Labels, histograms: Mapping[str, float], only: str) -> Query:
    """`histograms` gives each name's seconds per unit."""
    return _either(
        by,
        [
            f"{unit} * {_rate(by, _selector(f'{name}_sum', only))}"
            f" / {_rate(by, _selector(f'{name}_count', only))}"
            for name, unit in histograms.items()
        ],
    )


def _traffic(
    by: Labels,
    counters: Sequence[str],
    histograms: Mapping[str, float],
    only: str,
    failed: Sequence[str],
    **more: Query,
) -> Preset:
    totals = [_rate(by, _selector(name, only)) for name in counters]
    failures = [_rate(by, *(_selector(name, only, one) for one in failed)) for name in counters]
    tails = [
        f"{unit} * histogram_quantile(0.9, {_rate((*by, 'le'), _selector(f'{name}_bucket', only))})"
        for name, unit in histograms.items()
    ]
    queries = {
        "requests": _either(by, totals),
        "error_rate": _either(by, list(map(_share, failures, totals))),
        "latency": _mean(by, histograms, only),
        "latency_p90": _either(by, tails),
    }
    return Preset(queries | more, [_selector(name, only) for name in counters])


def _share(failures: str, total: str) -> str:
    # A service that has never failed has no series of failures at all.
    return f"({failures} or 0 * {total}) / {total}"


_SERVED = 'span_kind=~"SPAN_KIND_SERVER|SPAN_KIND_CONSUMER"'
_SPAN_FAILED = ['status_code="STATUS_CODE_ERROR"']
_OTEL_DURATIONS = {
    f"{prefix}duration_{unit}": seconds
    for prefix in ("traces_span_metrics_", "")
    for unit, seconds in (("milliseconds", 0.001), ("seconds", 1.0))
}
_ISTIO = {"istio_request_duration_milliseconds": 0.001}
_ISTIO_CALLEE = ("destination_workload", "destination_canonical_service")
_LINKERD = {"response_latency_ms": 0.001}
_LINKERD_OWNER = ("deployment", "statefulset", "daemonset")
_TARGET = ("service_name", "service", "job")
_UP = Query(f"max by ({', '.join(_TARGET)}) ({_selector('up')})", _TARGET)
_HTTP = "http_server_request_duration_seconds"
_MESSAGING = "messaging_process_duration_seconds"
_EDGES = _selector("traces_service_graph_request_total")
_EDGES_FAILED = _selector("traces_service_graph_request_failed_total")
_EDGE_TIMES = {"traces_service_graph_request_client_seconds": 1.0}
_COMPOSE = "container_label_com_docker_compose_service"
# cAdvisor also reports each pod as a whole, with no container, and its pause container.
_CONTAINERS = {("pod",): 'container!="",container!="POD"', (_COMPOSE, "name"): f'{_COMPOSE}!=""'}
_CPU = {by: _selector("container_cpu_usage_seconds_total", m) for by, m in _CONTAINERS.items()}
_MEMORY = {by: _selector("container_memory_working_set_bytes", m) for by, m in _CONTAINERS.items()}

PRESETS: Mapping[str, Preset] = {
    "otel": _traffic(
        ("service_name",),
        ["traces_span_metrics_calls_total", "calls_total"],
        _OTEL_DURATIONS,
        _SERVED,
        _SPAN_FAILED,
    ),
    "tempo": _traffic(
        ("service",),
        ["traces_spanmetrics_calls_total"],
        {"traces_spanmetrics_latency": 1.0},
        _SERVED,
        _SPAN_FAILED,
    ),
    "istio": _traffic(
        _ISTIO_CALLEE,
        ["istio_requests_total"],
        _ISTIO,
        'reporter="destination"',  # Both ends report each request.
        # 0 is a request that got no answer. A gRPC failure travels in an HTTP 200.
        ['response_code=~"5..|0"', 'grpc_response_status=~"2|4|12|13|14|15"'],
        latency_client=_mean(_ISTIO_CALLEE, _ISTIO, 'reporter="source"'),
        latency_outbound=_mean(
            ("source_workload", "source_canonical_service"), _ISTIO, 'reporter="source"'
        ),
    ),
    "linkerd": _traffic(
        _LINKERD_OWNER,
        ["response_total"],
        _LINKERD,
        'direction="inbound",target_port!="4191"',  # The proxy's own port takes the scrapes.
        ['classification="failure"'],
        latency_client=_mean(
            ("dst_deployment", "dst_statefulset"), _LINKERD, 'direction="outbound"'
        ),
        latency_outbound=_mean(_LINKERD_OWNER, _LINKERD, 'direction="outbound"'),
    ),
    "http": _traffic(
        _TARGET,
        [f"{_HTTP}_count", f"{_MESSAGING}_count"],
        {_HTTP: 1.0, _MESSAGING: 1.0},
        'http_route!~"/(metrics|healthz?|readyz?|livez?)/?"',
        ['error_type!=""', 'http_response_status_code=~"5.."'],
        up=_UP,
    ),
    "service-graph": Preset(
        {
            "requests": Query(_rate(("server",), _EDGES), ("server",)),
            "error_rate": Query(
                _share(_rate(("server",), _EDGES_FAILED), _rate(("server",), _EDGES)), ("server",)
            ),
            "latency_client": _mean(("server",), _EDGE_TIMES, ""),
            "latency_outbound": _mean(("client",), _EDGE_TIMES, ""),
        },
        [_EDGES],
    ),
    "containers": Preset(
        {
            "cpu": _either(("pod", _COMPOSE), [_rate(by, one) for by, one in _CPU.items()]),
            "memory": _either(
                ("pod", _COMPOSE),
                [f"sum by ({', '.join(by)}) ({one}) / 2^20" for by, one in _MEMORY.items()],
            ),
        },
        list(_CPU.values()),
    ),
}
"""Where two have the same metric of a service, the earlier wins."""
