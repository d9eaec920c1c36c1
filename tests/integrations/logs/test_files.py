from datetime import UTC, datetime

import pytest

from graph.records.services import Service
from graph.text import redact
from integrations.logs.files import TAIL_BYTES, LogFiles
from integrations.logs.lines import read_lines
from integrations.logs.patterns import fold

AT = datetime(2026, 1, 6, 12, tzinfo=UTC)


async def read(folder, name="pay"):
    return await LogFiles({"*": [f"{folder}/{{service}}.log"]}).read(Service(name=name), AT)


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-06T12:00:00Z ERROR no route",
        "[2026-01-06 13:00:00,000 +0100] [error] no route",
        "2026/01/06 12:00:00 \x1b[31mFATAL\x1b[0m no route",
        "06-Jan-2026 12:00:00.123 SEVERE [main] no route",
        "1:M 06 Jan 2026 12:00:00.123 # ERROR no route",
        '{"@t": "2026-01-06T12:00:00Z", "@l": "Error", "@mt": "no route"}',
        'time="2026-01-06T12:00:00Z" level=error msg="no route"',
        '{"ts": 1767700800, "msg": "\\u001b[31mERROR\\u001b[0m no\\u00a0route"}',
        '{"time": 1767700800000, "level": 50, "msg": "no route"}',
        '{"@timestamp": "2026-01-06T12:00:00Z", "severity": "ERROR", "message": "no route"}',
        '{"log": "ERROR no route\\n", "stream": "stderr", "time": "2026-01-06T12:00:00.000000Z"}',
    ],
)
def test_common_formats(text):
    [line] = read_lines([text])
    assert (line.at, line.level) == (AT, "error") and "no route" in line.text


def test_a_stack_trace_belongs_to_its_line_and_a_key_is_dropped():
    key = ["-----BEGIN PRIVATE KEY-----", "c2VjcmV0", "-----END PRIVATE KEY-----"]
    lines = read_lines(["2026-01-06T12:00:00Z ERROR boom", *key, "  KeyError: cart"])
    assert lines[-1].text.endswith("\nKeyError: cart")
    assert (lines[-1].at, lines[-1].level) == (AT, "error")
    assert not any("c2VjcmV0" in line.text for line in lines)


def test_ids_are_folded_and_statuses_are_not():
    texts = ["GET /o/17 status=200", "GET /o/a9f3 status=200", "GET /o/18 status=503"]
    assert [(p.pattern, p.count) for p in fold(read_lines(texts), redact)] == [
        ("GET /o/<*> status=200", 2),
        ("GET /o/<*> status=503", 1),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
async def test_only_the_tail_is_read_however_the_file_was_saved(tmp_path, encoding, newline):
    line = "2026-01-06T12:00:00Z INFO café " + "x" * 1000
    (tmp_path / "pay.log").write_text(f"{line}\n" * 1000, encoding, newline=newline)
    tail = await read(tmp_path)
    assert tail.cut and 200 < len(tail.lines) <= TAIL_BYTES // 1000
    assert {one.text for one in tail.lines} == {line[21:]}


@pytest.mark.parametrize("name", ["../pay", "*"])
async def test_a_services_name_cannot_steer_the_path(tmp_path, name):
    assert await read(tmp_path, name) is None


async def test_a_nodes_files_of_another_namespace_are_left_out(tmp_path):
    (tmp_path / "containers").mkdir()
    for namespace in ("shop", "staging"):
        path = tmp_path / f"containers/pay-0_{namespace}_pay-1f.log"
        path.write_text(f"2026-01-06T12:00:00Z stdout F {namespace}\n")
    tail = await LogFiles({"pay": [f"{tmp_path}/*/pay-*"]}).read(Service(name="pay"), AT)
    assert [line.text for line in tail.lines] == ["shop"]
