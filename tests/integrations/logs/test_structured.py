import json
from datetime import UTC, datetime

import pytest

from integrations.logs.lines import read_lines

AT = datetime(2026, 1, 6, 12, tzinfo=UTC)
ISO, UNIX = "2026-01-06T12:00:00.000Z", 1767700800
TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
IDS, CAMEL = {"trace_id": TRACE, "span_id": SPAN}, {"traceId": TRACE, "spanId": SPAN}
SAID, ERROR = "charge failed", "PoolError: full"
NODE = f"{ERROR}\n    at take (/app/pool.js:4:9)"
JAVA = f"{ERROR}\n\tat a.Pool.take(Pool.java:4)"
DOTNET = f"{ERROR}\r\n   at A.Pool.Take() in /src/Pool.cs:line 4"
PYTHON = f'Traceback (most recent call last):\n  File "a.py", line 4, in f\n    take()\n{ERROR}'
GO = "main.take\n\t/app/pool.go:4\nnet/http.(*conn).serve\n\t/go/server.go:9"

# fmt: off
LIBRARIES = {
    "pino": {"level": 50, "time": UNIX * 1000, "pid": 1, "hostname": "a", "msg": SAID, **IDS,
        "err": {"type": "PoolError", "message": "full", "stack": NODE}},
    "bunyan": {"v": 0, "level": 60, "time": ISO, "msg": SAID, **IDS,
        "err": {"message": "full", "name": "PoolError", "stack": NODE}},
    "winston": {"level": "error", "message": SAID, "stack": NODE, "timestamp": ISO, **IDS},
    "zap": {"level": "dpanic", "ts": float(UNIX), "msg": SAID, "error": ERROR, "stacktrace": GO,
        **IDS},
    "zerolog": {"level": "error", "error": ERROR, "time": UNIX, "message": SAID, **IDS,
        "stack": [{"func": "take", "line": "4"}]},
    "logrus": {"error": ERROR, "level": "fatal", "msg": SAID, "time": ISO, **IDS},
    "slog": {"time": "2026-01-06T13:00:00.000000000+01:00", "level": "ERROR+4", "msg": SAID,
        "err": ERROR, **IDS},
    "structlog": {"event": SAID, "level": "error", "timestamp": ISO, "exception": PYTHON, **IDS},
    "structlog's dicts": {"event": SAID, "level": "critical", "timestamp": ISO, **IDS,
        "exception": [{"exc_type": "PoolError", "exc_value": "full", "frames": [{"lineno": 4}]}]},
    "python-json-logger": {"asctime": "2026-01-06 12:00:00,000", "levelno": 40, "message": SAID,
        "exc_info": PYTHON, "otelTraceID": TRACE, "otelSpanID": SPAN},
    "loguru": {"text": f"12:00 | ERROR | {SAID}\n", "record": {"message": SAID, "extra": IDS,
        "elapsed": {"seconds": 1.5}, "level": {"icon": "x", "name": "ERROR", "no": 40},
        "time": {"repr": ISO, "timestamp": UNIX}, "process": {"id": 1},
        "exception": {"type": "PoolError", "value": "full", "traceback": True}}},
    "CLEF": {"@t": ISO, "@mt": "{Step} failed", "Step": "charge", "@l": "Error", "@x": DOTNET,
        "@tr": TRACE, "@sp": SPAN},
    "Serilog": {"Timestamp": ISO, "Level": "Error", "MessageTemplate": "{@Step:l} failed",
        "Properties": {"Step": "charge"}, "Exception": DOTNET, "TraceId": TRACE, "SpanId": SPAN},
    "logback": {"@timestamp": ISO, "@version": "1", "message": SAID, "thread_name": "a",
        "level": "ERROR", "level_value": 40000, "stack_trace": JAVA, **CAMEL},
    "log4j2": {"instant": {"epochSecond": UNIX, "nanoOfSecond": 0}, "level": "ERROR",
        "message": SAID, "endOfBatch": False, "contextMap": CAMEL, "thrown": {"name": "PoolError",
        "message": "full", "commonElementCount": 0, "extendedStackTrace": [{"line": 4}]}},
    "ECS": {"@timestamp": ISO, "log.level": "error", "message": SAID, "ecs.version": "1.2.0",
        "trace": {"id": TRACE}, "span.id": SPAN,
        "error": {"type": "PoolError", "message": "full", "stack_trace": JAVA}},
    "OTLP": {"timeUnixNano": f"{UNIX}000000000", "severityNumber": 17, **CAMEL,
        "body": {"stringValue": SAID}, "attributes": [
            {"key": "exception.message", "value": {"stringValue": "full"}},
            {"key": "exception.type", "value": {"stringValue": "PoolError"}}]},
    "OTel's console": {"body": SAID, "severity_text": "ERROR", "timestamp": ISO,
        "trace_id": f"0x{TRACE}", "span_id": f"0x{SPAN}",
        "attributes": {"exception.stacktrace": PYTHON}},
    "tracing": {"timestamp": ISO, "level": "ERROR", "fields": {"message": SAID, "error": ERROR},
        "span": IDS},
    "GCP": {"severity": "CRITICAL", "message": SAID, "stack_trace": JAVA,
        "timestamp": {"seconds": UNIX, "nanos": 0}, "logging.googleapis.com/spanId": SPAN,
        "logging.googleapis.com/trace": f"projects/shop/traces/{TRACE}"},
    "Fluent Bit": {"date": UNIX, "kubernetes": {"pod_name": "a"}, "stream": "stdout",
        "log": json.dumps({"level": 50, "msg": SAID, "err": ERROR, **IDS})},
}
# fmt: on
LINES = {name: json.dumps(fields) for name, fields in LIBRARIES.items()} | {
    "logfmt": f'ts={ISO} level=error msg="{SAID}" err="{ERROR}" traceID={TRACE} spanID={SPAN}'
}


@pytest.mark.parametrize("library", LINES)
def test_each_library_gives_the_same_event(library):
    [line] = read_lines([LINES[library]])
    assert (line.text, line.level, line.at) == (f"{SAID} — {ERROR}", "error", AT)
    assert (line.trace, line.span) == (TRACE, SPAN)


@pytest.mark.parametrize(
    ("fields", "level"),
    [
        ({"level": 30}, "info"),
        ({"level": "40"}, "warning"),
        ({"level": 3}, "error"),
        ({"level": 200}, "info"),
        ({"levelno": 30}, "warning"),
        ({"severity": 400}, "warning"),
        ({"severity_number": 9}, "info"),
        ({"@t": ISO}, "info"),
        ({"level": "info", "error": None}, "info"),
        ({"level": "info", "fields": {"level": "error"}}, "info"),
    ],
)
def test_levels(fields, level):
    assert read_lines([json.dumps({"msg": "a", **fields})])[0].level == level


def test_other_fields_stay_and_secrets_do_not():
    fields = {"msg": "a", "host": "db", "time": 0.25, "token": {"a": "b"}, "trace_id": "0" * 32}
    [line] = read_lines([json.dumps(fields)])
    assert (line.text, line.at, line.trace) == ("a host=db time=0.25 token=[redacted]", None, None)


def test_klog_takes_the_nearest_year():
    [line] = read_lines(['E1231 23:59:59.000000       1 sync.go:4] "Failed" err="full"'], near=AT)
    assert (line.text, line.level) == ('sync.go:4] "Failed" err="full"', "error")
    assert line.at == datetime(2025, 12, 31, 23, 59, 59, tzinfo=UTC)
