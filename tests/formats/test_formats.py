"""What each released format stored must open whole. The files here were made by the demo."""

import tarfile
from pathlib import Path

import pytest

from graph.store.schema import FORMAT
from tests.processes import Program

HERE = Path(__file__).parent


def from_backup(program, version):
    program.json("restore", HERE / f"{version}.backup")


def from_folder(program, version):
    with tarfile.open(HERE / f"{version}.tar.gz") as archive:
        archive.extractall(program.folder / ".firstcause", filter="data")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize("put_in_place", [from_backup, from_folder])
def test_a_released_store_opens_whole(tmp_path, version, put_in_place):
    program = Program(tmp_path)
    put_in_place(program, version)
    with program.serving() as client:

        def tool(name, **arguments):
            return client.get(f"/api/tools/{name}", params=arguments).raise_for_status().json()

        [incident] = client.get("/api/incidents").json()
        [fix] = [one for one in incident["proposals"] if one["state"] == "recovered"]
        assert (incident["status"], incident["cause"]) == ("resolved", "fraud-check")
        assert incident["suspects"][0]["path"] == ["frontend", "checkout", "payment", "fraud-check"]
        assert {alert["service"] for alert in incident["alerts"]} >= {"frontend", "fraud-check"}
        assert (fix["playbook"], fix["decided_by"]) == ("set-flag", "risk-1")
        assert tool("get_owner", service="fraud-check")["on_call"][0]["id"] == "risk-1"
        assert (
            tool("search_documents", query="slow scoring")["documents"][0]["title"]
            == "Slow scoring"
        )
        assert "INC-1" in tool("find_similar_incidents", service="fraud-check")["summary"]
        assert client.get("/api/incidents/INC-1/story").is_success
        assert "fraud_model_v2" in program.run("postmortem", "INC-1").stdout
        assert program.run("record", "INC-1").returncode == 0
