import json
import os
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from graph.records.services import Service
from graph.text import redact
from integrations.logs.files import LogFiles
from integrations.logs.lines import read_lines
from integrations.logs.patterns import fold

AT = datetime(2026, 1, 6, 12, tzinfo=UTC)
TRACES = {
    "python": 'Traceback (most recent call last):\n  File "a.py", line 4, in f\n    g()\nBoom: x',
    "java": "a.b.BoomException: x\n\tat a.B.run(B.java:4)\n\tat a.C.d(Native Method)\n\t... 9 more",
    "node": "BoomError: x\n    at run (/app/a.js:4:9)\n    at /app/b.js:1:2",
    "go": "panic: Boom\n\ngoroutine 1 [running]:\nmain.run(0x1, {0x2, 0x3})\n\t/app/a.go:4 +0x1d",
    "python's chain": 'Traceback (most recent call last):\n  File "a.py", line 4, in f\nA: x\n\n'
    "During handling of the above exception, another exception occurred:\n\n"
    'Traceback (most recent call last):\n  File "a.py", line 5, in f\nBoom: y',
    "java's cause": "a.BException: x\n\tat a.B.run(B.java:4)\nCaused by: a.Boom\n\t... 9 more",
    "node's fields": "Error: Boom\n    at a (node:net:16:1) {\n  errno: -111\n}\n\nNode.js v20.1.0",
    "go's signal": "panic: Boom\n[signal SIGSEGV: segmentation violation]\n\ngoroutine 1 [running]:"
    "\nnet/http.(*conn).serve(0xc0, {0x2?, 0x3})\n\t/go/a.go:4 +0x1d\nexit status 2",
    ".net": "Unhandled exception. System.AException: x\n ---> System.Boom: y\n   at A.B.C()\n"
    "   --- End of inner exception stack trace ---\n   at A.Main(String[] a) in /A.cs:line 4",
    "ruby": "a.rb:4:in 'Cart#add': Boom (RuntimeError)\n\tfrom a.rb:9:in '<main>'",
}
WRAPPERS = {
    "plain": lambda line: line,
    "cri": lambda line: f"2026-01-06T12:00:00.000000000Z stderr F {line}",
    "docker": lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr", "time": f"{AT}"}),
}


def errors(shared, report):
    texts = (shared / "samples/reports" / report / "checkout.log").read_text().splitlines()
    return [one.example for one in fold(read_lines(texts), redact) if one.level == "error"]


def test_a_container_runtimes_prefix_is_removed_and_its_parts_are_joined(shared):
    assert errors(shared, "cri-json-lines") == [
        "payment refused the call order=18",
        "pool exhausted while waiting for a connection order=19",
    ]


def test_a_traceback_gives_its_exception_and_not_its_frames(shared):
    assert errors(shared, "python-traceback") == [
        "ERROR: request failed\nTimeoutError: no free connection in the pool",
    ]


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("language", TRACES)
def test_an_uncaught_exception_is_one_error(language, wrapper):
    texts = ["2026-01-06T12:00:00Z INFO started", *TRACES[language].split("\n")]
    _, line = read_lines(map(WRAPPERS[wrapper], texts))
    assert (line.at, line.level) == (AT, "error") and "Boom" in line.text


@pytest.mark.parametrize("time", ["04:00:00.000 PST", "13:00:00 CET", "09:00:00.000 -03"])
def test_a_time_is_read_in_the_zone_that_it_names(time):
    [line] = read_lines([f"2026-01-06 {time} [977] FATAL:  full"])
    assert (line.at, line.text) == (AT, "[977] FATAL:  full")


@pytest.mark.parametrize("zone", ["", " CST"])
async def test_local_times_are_reported_until_their_zone_is_set(tmp_path, zone):
    path = tmp_path / "pay.log"
    path.write_text(f"2026-01-06 06:00:00{zone} ERROR full\n")
    os.utime(path, (AT.timestamp(), AT.timestamp()))
    files, asked = {"pay": [str(path)]}, (Service(name="pay"), AT - timedelta(hours=1))
    assert "set logs.timezone" in (await LogFiles(files).read(*asked)).gaps[0]
    tail = await LogFiles(files, ZoneInfo("America/Chicago")).read(*asked)
    assert [line.at for line in tail.lines] == [AT] and not tail.gaps


@pytest.mark.parametrize("language", TRACES)
def test_a_logged_exception_joins_its_line_and_the_next_one_does_not(language):
    trace = TRACES[language].split("\n")
    logged, uncaught = read_lines(["2026-01-06T12:00:00Z WARN retrying", *trace, *trace])
    assert (logged.text, logged.level) == (f"WARN retrying\n{uncaught.text}", "warning")
