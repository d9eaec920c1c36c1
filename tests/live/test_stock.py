"""The main job on real input: a leak, a crash and CPU saturation, from the fault to recovery.

Real: the processes and their faults, their own metrics (Prometheus's Python client), Prometheus,
Alertmanager, node-exporter, the Kubernetes API with its controllers, and `firstcause serve`.

Imitated from their documented names and labels: kube-state-metrics, from the real API's objects,
and cAdvisor, from the processes' real usage. The kubelet and Slack are stand-ins. The alerting
rules are shaped like kube-prometheus's, and wait seconds where those wait minutes.

The bot is told of no deploy: it has only Prometheus's address. The three faults strike unconnected
services at once, so that they share the waiting, and each test reads what came of one.
"""

import asyncio
import re
from contextlib import AsyncExitStack

import pytest

from tests.live.kubernetes import kubernetes  # noqa: F401
from tests.live.stock.app import LEAK_BYTES
from tests.live.stock.drill import Drill
from tests.live.stock.shop import MEMORY_LIMIT_MIB, RATES

pytestmark = [pytest.mark.live, pytest.mark.timeout(400)]


@pytest.fixture(scope="module")
def drill(kubernetes, tmp_path_factory, data_folder):  # noqa: F811
    async def play():
        async with AsyncExitStack() as stack:
            await drill.start(stack, kubernetes, tmp_path_factory.mktemp("stock"), data_folder)
            await asyncio.gather(drill.leak(), drill.crash(), drill.saturate())

    drill = Drill()
    asyncio.run(play())
    return drill


def cause(seen):
    """Return the first suspect when the fix was offered, and its lines on the card."""
    assert seen.card, f"no fix was offered:\n{seen.last_card}"
    first = seen.offered.suspects[0]
    lines, title = seen.card.splitlines(), f"Likely cause: {first.service}"
    [at] = [n for n, line in enumerate(lines) if line.partition(" · ")[0] == title]
    return first, " ".join(lines[at : at + 2])


def assert_recovered(seen, playbook, approver):
    """The only fix ever offered ran for the person on call, and for nobody else."""
    [fix] = seen.ended.proposals
    assert (fix.playbook, fix.decided_by) == (playbook, approver)
    assert f"Only {approver}" in seen.refusal
    assert seen.deployment["metadata"]["generation"] == seen.generation_after_refusal + 1
    assert fix.state == "recovered", fix.outcome
    assert "Recovered" in seen.last_card


def versions(seen):
    """Return the version in the Deployment, and those of the processes that run for it."""
    [container] = seen.deployment["spec"]["template"]["spec"]["containers"]
    return container["image"][-2:], [image[-2:] for image in seen.images]


def test_a_leak_is_blamed_on_its_release_and_not_on_a_later_harmless_one(drill):
    seen, released = drill.responses["ledger"], drill.shop.released
    first, line = cause(seen)
    assert released["ledger"] < released["stock"] < seen.offered.alerts[0].started_at.timestamp()

    assert (first.service, first.mechanism) == ("ledger", "memory_leak")
    [release] = first.changes
    assert (release.before, release.after) == ("v1", "v2")
    assert release.at.timestamp() == pytest.approx(released["ledger"], abs=5)
    climb = re.search(r"([\d,.]+) MiB a minute since v2", line)
    assert climb, line
    leaked = LEAK_BYTES / 2**20 * RATES["storefront"] * 60
    assert float(climb[1].replace(",", "")) == pytest.approx(leaked, rel=0.3)
    assert f"killed at its {MEMORY_LIMIT_MIB} MiB limit" in line
    cleared = seen.offered.investigation.diagnosis.cleared_changes
    assert [one.change.target.name for one in cleared] == ["stock"]

    assert_recovered(seen, "rollback", "payments-1")
    assert versions(seen) == ("v1", ["v1"])


def test_a_release_that_crashes_is_rolled_back(drill):
    seen = drill.responses["mailer"]
    first, line = cause(seen)

    assert (first.service, first.mechanism) == ("mailer", "crash_loop")
    assert "crash" in line
    assert "v2" in line

    assert_recovered(seen, "rollback", "messaging-1")
    assert versions(seen) == ("v1", ["v1"])


def test_cpu_saturation_under_usual_traffic_is_scaled_and_never_restarted(drill):
    seen = drill.responses["thumbnails"]
    first, line = cause(seen)

    assert (first.service, first.mechanism, first.changes) == ("thumbnails", "cpu_saturation", ())
    assert "throttled" in line

    assert_recovered(seen, "scale", "media-1")
    replicas = seen.deployment["spec"]["replicas"]
    assert replicas > 1
    assert versions(seen) == ("v1", ["v1"] * replicas)
