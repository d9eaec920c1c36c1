import json

import pytest

from graph.records.base import BadInput
from integrations.cases import read_case, write_case

NOW = 1_700_000_000
SPANS = {
    "trace": [1, 1],
    "id": [1.0, 2],
    "parent": [None, "1"],
    "service": ["web", "Cart_API"],
    "operation": ["GET", "GET /?token=abc"],
    "start": [NOW, NOW + 9],
    "duration": [1, None],
    "kind": ["SPAN_KIND_SERVER", None],
}
LOGS = {"service": ["cart-api"] * 3, "time": [-6e9, NOW, 9e10], "text": ["password=abc"] * 3}
ENV = [{"name": "DB_PASSWORD", "value": "hunter2hunter2"}]
WORKER = {"kind": "Deployment", "metadata": {"name": "worker"}, "spec": {"env": ENV}}
CASE = {"edges": [], "alert": {"service": "web", "time": NOW}, "windows": {"faulty": [0, 1]}}


def read(tmp_path, **parts):
    (tmp_path / "case.json").write_text(json.dumps(CASE | parts))
    return read_case(tmp_path / "case.json")


def again(tmp_path, file):
    write_case(tmp_path / "again.json.gz", file)
    return read_case(tmp_path / "again.json.gz")


def test_evidence_is_read_redacted_and_written_back_the_same(tmp_path):
    items = [WORKER, {"kind": "Secret", "data": {"a": "aHVudGVy"}}]
    file = read(
        tmp_path,
        spans=SPANS,
        logs=LOGS | {"level": ["WARN", "fatal", "?"], "read": {"cart-api": [[NOW, NOW + 1]]}},
        kubernetes={"kind": "List", "items": items},
        hints=[{"service": "cart api", "by": "Ann", "caller": "web"}],
    )

    case = file.case
    assert list(case.catalogue.services) == ["Cart_API", "web", "worker"]
    assert (case.spans.parent, case.spans.id) == ([None, "1"], ["1", "2"])
    assert (case.spans.kind, case.logs.level) == (["server", None], ["warning", "error", None])
    assert {*case.logs.service, *case.logs.read, case.hints[0].service} == {"Cart_API"}
    assert case.now.timestamp() == NOW + 9
    assert [one["kind"] for one in case.kubernetes] == ["Deployment"]
    assert "abc" not in str((case.spans, case.logs)) and "hunter" not in str(case.kubernetes)
    assert again(tmp_path, file).case == case


@pytest.mark.parametrize(
    ("parts", "fault"),
    [
        ({"spans": SPANS | {"start": [NOW]}}, "spans: start has 1 rows but service has 2"),
        ({"spans": SPANS | {"duration": [1, "long"]}}, "spans.duration[1]"),
        ({"spans": SPANS | {"service": ["web", None]}}, "spans.service[1]"),
        ({"spans": SPANS | {"id": [1, [2]]}}, "spans: id[1]: [2] is not an id"),
        ({"spans": SPANS | {"kind": ["server", "rpc"]}}, "kind[1]: 'rpc' is not server"),
        ({"spans": SPANS | {"errors": [True, False]}}, "did you mean 'error'?"),
        ({"logs": LOGS | {"time": [NOW * 1000] * 3}}, "logs: time[0]: 1700000000000 is not Unix"),
        ({"logs": {"service": ["web"], "time": [NOW]}}, "logs.text"),
        ({"logs": [{"service": "web"}]}, "logs: should be columns of equal length"),
        ({"kubernetes": [WORKER, {"metadata": {}}]}, "kubernetes: object 1 has no kind"),
    ],
)
def test_a_fault_names_its_file_column_and_row(tmp_path, parts, fault):
    with pytest.raises(BadInput) as error:
        read(tmp_path, **parts)
    assert str(error.value).startswith(str(tmp_path / "case.json")) and fault in str(error.value)


@pytest.mark.parametrize(
    ("labels", "place", "kept"),
    [
        ({"cluster": "prod-eu"}, {"cluster": "prod-eu", "namespace": "shop"}, True),
        ({"cluster": "prod-eu"}, {"cluster": "prod-us"}, False),
        ({}, {"namespace": "staging"}, False),
        ({}, {"environment": "staging"}, False),
        ({"env": "staging"}, {"environment": "staging"}, True),
    ],
)
def test_a_change_keeps_its_place_and_counts_only_where_the_alerts_are(
    tmp_path, labels, place, kept
):
    change = {"kind": "deploy", "service": "web", "version": "2", "at": NOW, **place}
    file = read(tmp_path, alert=CASE["alert"] | {"labels": labels}, changes=[change])
    assert [c.model_dump(include=set(place)) for c in file.case.changes] == [place] * kept
    assert ("left out 1 change" in "".join(file.notes)) != kept
    assert again(tmp_path, file).case.changes == file.case.changes
