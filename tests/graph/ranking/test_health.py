from datetime import UTC, datetime

import pytest

from graph.ranking.health import judge
from graph.records.signals import HealthLimits, Series


def verdicts(normal_before=None, **metrics):
    series = {name: Series(t=range(len(values)), v=values) for name, values in metrics.items()}
    cut = None if normal_before is None else datetime.fromtimestamp(normal_before, UTC)
    return judge(series, HealthLimits(), normal_before=cut)


@pytest.mark.parametrize(
    ("sample", "state"),
    [
        ({"up": 1}, "healthy"),
        ({"up": 0}, "sick"),
        ({"up": None}, "unknown"),
        ({"up": 1, "requests": 0, "error_rate": 0}, "idle"),
        ({"up": 0, "requests": 0}, "sick"),
        ({"up": 1, "requests": None, "latency": None}, "unknown"),
        ({"up": 1, "requests": 5, "latency": float("nan")}, "unknown"),
        ({"requests": 5, "error_rate": 0.01, "latency": 0.2}, "healthy"),
        ({"requests": 5, "error_rate": 0.2}, "sick"),
        ({"latency": 0.3, "latency_p90": 2}, "sick"),
    ],
)
def test_one_sample(sample, state):
    assert [v.state for v in verdicts(**{name: [value] for name, value in sample.items()})] == [
        state
    ]


def test_latency_is_held_to_its_own_history_but_jitter_is_not_sickness():
    found = verdicts(3, latency=[0.015, 0.015, 0.015, 0.12, 0.6])
    assert [verdict.state for verdict in found[3:]] == ["healthy", "sick"]
    assert found[-1].detail == "latency 15 ms → 600 ms"
    assert [verdict.at.timestamp() for verdict in found] == [0, 1, 2, 3, 4]


def test_without_history_only_the_limits_count():
    assert [verdict.state for verdict in verdicts(latency=[0.015, 0.6, 1.9])] == [
        "healthy",
        "healthy",
        "sick",
    ]


def test_a_fault_noticed_late_does_not_become_the_normal():
    assert verdicts(8, latency=[0.015] * 3 + [0.6] * 6)[-1].state == "sick"


def test_resource_metrics_give_no_verdict():
    assert verdicts(cpu=[0.5]) == []
