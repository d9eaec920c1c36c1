"""Measurements as a card says them."""

_NAMES = {"error_rate": "errors", "cpu": "CPU", "latency_client": "latency at its callers"}


def amount(metric: str, value: float) -> str:
    if metric == "error_rate":
        return f"{value:.1%}" if 0.0005 <= value < 0.0095 else f"{value:.0%}"
    if metric == "cpu":
        return f"{value:.2f} cores" if value >= 0.1 else f"{value * 1000:.0f} millicores"
    if metric == "memory":
        return f"{value / 1024:.1f} GiB" if value >= 1024 else f"{value:.0f} MiB"
    if value >= 0.9995:
        return f"{value:.1f} s" if value < 10 else f"{value:,.0f} s"
    return f"{value * 1000:.1f} ms" if 0 < value < 0.00095 else f"{value * 1000:.0f} ms"


def movement(metric: str, normal: float | None, value: float) -> str:
    """ "latency 15 ms → 1.9 s", or "latency 1.9 s" when nothing is known of before."""
    if metric == "up":
        return "not answering"
    name = _NAMES.get(metric, metric.partition("_")[0])
    if normal is None:
        return f"{name} {amount(metric, value)}"
    return f"{name} {amount(metric, normal)} → {amount(metric, value)}"
