"""The program from outside: real processes, real HTTP, the real store."""

import json
import os
import signal
import threading
from datetime import timedelta

import httpx
import pytest

from graph.records.time import system_clock
from graph.store.embedded import EmbeddedServer
from tests.processes import Program, eventually, free_port
from tests.world import alert


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


def body(*services, ago=timedelta(0)):
    at = system_clock() - ago
    return {"version": "4", "alerts": [alert(service, at=at) for service in services]}


def ranked(client, incidents):
    found = client.get("/api/incidents").json()
    return found if len(found) == incidents and found[0]["suspects"] else None


def test_the_opentelemetry_demo_is_imported_and_ranked(program, shared):
    folder = shared / "samples/topology"
    expected = json.loads((folder / "otel-demo.expected.json").read_text())
    with program.serving() as client:
        report = program.json("import", folder / "otel-demo")
        graph = program.json("topology")
        assert report["counts"]["services"] == len(expected["services"])
        assert [service["name"] for service in graph["services"]] == expected["services"]
        edges = [[e["from"], e["to"]] for e in graph["edges"] if e["kind"] != "telemetry"]
        assert edges == expected["edges"]

        earlier = body("frontend", "checkout", "payment", ago=timedelta(minutes=45))
        for one in earlier["alerts"]:
            client.post("/hooks/alerts", json={**earlier, "alerts": [one]}).raise_for_status()
        eventually(lambda: (found := ranked(client, 1)) and len(found[0]["alerts"]) == 3)
        eventually(lambda: ranked(client, 1)[0]["suspects"][0]["service"] == "payment")

        queue = body("checkout", "accounting", "fraud-detection")
        for one in queue["alerts"]:
            one["labels"]["alertname"] = "Lag"
        client.post("/hooks/alerts", json=queue).raise_for_status()
        newest, _ = eventually(lambda: ranked(client, 2))
        assert newest["suspects"][0]["service"] == "kafka"
        assert [i["id"] for i in client.get("/api/incidents?limit=1&offset=1").json()] == ["INC-1"]


def test_captured_alertmanager_bodies_fire_and_resolve(program, shared):
    (program.folder / "catalogue.yaml").write_text(
        "services: [{name: cartservice, depends_on: [redis-cart]}, {name: redis-cart}]"
    )
    program.json("import", "catalogue.yaml")
    with program.serving() as client:

        def send(name):
            sample = shared / "samples/alerts" / name
            client.post("/hooks/alerts", content=sample.read_bytes()).raise_for_status()

        def states():
            alerts = [a for i in client.get("/api/incidents").json() for a in i["alerts"]]
            return sorted({(a["service"], a["status"]) for a in alerts})

        send("grafana/v12-test-notification.json")
        send("alertmanager/captured-1-firing-grouped.json")
        send("alertmanager/captured-truncated-firing.json")
        assert eventually(states) == [("cartservice", "firing"), ("redis-cart", "firing")]
        send("alertmanager/captured-2-partly-resolved.json")
        send("alertmanager/captured-1-firing-grouped.json")
        assert states() == [("cartservice", "firing"), ("redis-cart", "resolved")]
        [incident] = eventually(lambda: ranked(client, 1))
        assert len(incident["alerts"]) == 4


def test_no_acknowledged_alert_is_lost_when_bot_and_store_are_killed(program):
    acknowledged = []
    with program.serving() as client:

        def send():
            for number in range(2000):
                one = alert(None, f"Alert{number}", at=system_clock())
                try:
                    sent = client.post("/hooks/alerts", json={"groupKey": "all", "alerts": [one]})
                except httpx.TransportError:
                    return
                if sent.is_success:
                    acknowledged.append(f"Alert{number}")

        sender = threading.Thread(target=send)
        sender.start()
        eventually(lambda: len(acknowledged) >= 30)
        os.kill(int((program.folder / ".firstcause/server.pid").read_text()), signal.SIGKILL)
        client.process.kill()
        sender.join()

    with program.serving() as client:

        def kept():
            return {a["name"] for i in client.get("/api/incidents").json() for a in i["alerts"]}

        eventually(lambda: kept() >= set(acknowledged), 40)


def test_a_store_that_is_down_gives_503_until_it_is_back(program):
    external = EmbeddedServer(program.folder / "external")
    url = f"unix://{external.socket}"
    done = program.run("topology", "--json", FIRSTCAUSE_GRAPH_URL=url)
    assert (done.returncode, done.stdout) == (1, "")
    assert "is down" in done.stderr
    with program.serving(FIRSTCAUSE_GRAPH_URL=url) as client:
        assert client.post("/hooks/alerts", json=body("cart")).status_code == 503
        assert client.get("/api/incidents").status_code == 503
        assert client.get("/readyz").status_code == 503
        external.join()
        try:
            assert client.get("/readyz").status_code == 200
            client.post("/hooks/alerts", json=body("cart")).raise_for_status()
            [incident] = eventually(lambda: client.get("/api/incidents").json())
        finally:
            external.leave()
    assert incident["alerts"][0]["service"] is None


def test_a_token_guards_every_route_with_data(program):
    with program.serving(FIRSTCAUSE_API_TOKEN="a-long-test-token") as client:
        assert client.post("/hooks/alerts", json=body("cart")).status_code == 401
        assert client.post("/hooks/changes", json={}).status_code == 401
        assert client.get("/api/incidents").status_code == 401
        assert client.get("/readyz").status_code == 200
        client.headers["Authorization"] = "Bearer a-long-test-token"
        assert client.get("/api/incidents").json() == []
        bad = client.post("/hooks/changes", json={"kind": "deploy", "servce": "cart"})
        assert bad.status_code == 400
        assert "servce" in bad.text
        assert client.post("/hooks/alerts", content=b" " * (11 * 2**20)).status_code == 413
    assert client.process.returncode == 0


def test_listening_beyond_loopback_needs_a_token(program):
    done = program.run("serve", FIRSTCAUSE_LISTEN=f"0.0.0.0:{free_port()}")
    assert done.returncode == 2
    assert "FIRSTCAUSE_API_TOKEN" in done.stderr


def test_bad_input_exits_2_and_names_the_place(program):
    (program.folder / "other.yaml").write_text("listen: 127.0.0.1:1\nactions:\n  enabeld: true\n")
    done = program.run("--config", "other.yaml", "topology")
    assert done.returncode == 2
    assert "other.yaml" in done.stderr
    assert "enabled" in done.stderr
    assert program.run("import", "missing.yaml").returncode == 2
