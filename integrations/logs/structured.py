"""Log lines made of fields: the JSON of the common logging libraries, and logfmt."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, tzinfo

from graph.text import REDACTED, names_a_secret
from integrations.logs.interface import LEVELS, LogLine
from integrations.logs.plain import id_in, level_named, read_plain, time_in
from integrations.logs.stacks import without_frames

# Names are compared in lower case and without `_`. Nested fields are joined with dots.
_TIMES = (
    *("@timestamp", "time", "timestamp", "ts", "asctime", "@t", "timeunixnano", "timemillis"),
    *("time.timestamp", "instant.epochsecond", "timestamp.seconds", "timestampseconds"),
    *("datetime", "date", "t.$date", "created", "observedtimeunixnano", "observedtimestamp"),
)
_NANOSECONDS = ("instant.nanoofsecond", "timestamp.nanos", "timestampnanos")
_LEVEL_NAMES = (
    *("level", "severity", "levelname", "log.level", "lvl", "@l", "loglevel", "level.name"),
    *("severitytext", "severity.text"),
)
_LEVEL_NUMBERS = {
    **dict.fromkeys(("severitynumber", "severity.number"), (9, 13, 17)),
    **dict.fromkeys(("levelno", "level.no"), (20, 30, 40)),  # Python
    "levelvalue": (20_000, 30_000, 40_000),  # Logback
}
"""By field: the lowest number that is info, a warning and an error."""
_MESSAGES = (
    *("message", "msg", "renderedmessage", "@m", "body", "body.text", "shortmessage"),
    *("textpayload", "log", "event"),
)
_TEMPLATES = ("@mt", "messagetemplate")
_TRACES = ("traceid", "trace.id", "@tr", "oteltraceid", "logging.googleapis.com/trace", "trace")
_SPANS = ("spanid", "span.id", "@sp", "otelspanid", "logging.googleapis.com/spanid")
_HOLDER = re.compile(
    r"^(?:record\.)?(?:(?:fields|extra|attributes|properties|contextmap|mdc|context|jsonpayload"
    r"|state|logprocessed|dd|span(?=\.(?:trace|span)id$))\.)?"
)
"""Libraries put the fields that a program gave into one of these."""
_ERROR = re.compile(r"(?:err|error|exception|thrown|excinfo|exctext|@x|stack|stacktrace)(?:\.|$)")
_ERROR_PARTS = frozenset(
    {"err", "error", "exception", "excinfo", "exctext", "@x", "stack", "stacktrace", "cause"}
    | {"type", "name", "class", "kind", "exctype", "exceptionclass", "code"}
    | {"message", "value", "excvalue", "exceptionmessage"}
)
_KIND_OF_ERROR = ("type", "name", "class", "kind")
_NOISE = re.compile(
    r"(?:v|pid|hostname|stream|p|logtag|@version|@i|@r|thread\w*|endofbatch|loggerfqcn|errorverbose"
    r"|traceflags|tracesampled|oteltracesampled|flags|elapsed|time|level|spans|scopes|text"
    r"|\{originalformat\}|logging\.googleapis\.com/\w+|kubernetes|k8s|docker|container|ecs|agent"
    r"|host|process|cloud|resource|datastream|input|orchestrator|instrumentationscope|scope|file"
    r"|log\.(?:file|offset)|event\.(?:dataset|original|ingested)|service\.(?:name|node))(?:\.|$)"
)
"""What says where or how a line was written, and not what happened."""
_NOISE_IF_NESTED = ("time", "level", "host", "file", "input", "process", "resource", "scope")
_PLACEHOLDER = re.compile(r"\{[@$]?(\w+)(?:[,:][^{}]*)?\}")
_PAIR = re.compile(r'([\w.@/-]+)=("(?:[^"\\]|\\.)*"|\S*)\s*')


def read_structured(text: str, zone: tzinfo) -> LogLine | None:
    """Read a line of JSON or logfmt. Return None for any other."""
    try:
        fields = json.loads(text) if text.startswith("{") else _logfmt(text)
        return read_fields(fields, zone) if fields else None
    except (ValueError, RecursionError):
        return None


def read_fields(document: Mapping[str, object], zone: tzinfo) -> LogLine:
    """Read an event's fields. Its text is the message, then the error, then the other fields."""
    fields = _Fields(document)
    at, level, message = fields.time(zone), fields.level(), fields.message()
    trace, span = fields.take(_TRACES), fields.take(_SPANS)
    # A collector keeps the program's own line as its message.
    inner = read_structured(message.strip(), zone) or read_plain(without_frames(message), zone)
    words = [inner.text]
    for said in fields.errors():
        if said.rstrip(":") not in (so_far := " ".join(words)):
            words.append(said if not so_far or so_far.endswith(":") else f"— {said}")
    words += [one for one in fields.others() if one.partition("=")[2] != message]
    text = " ".join(" ".join(words).split())
    ids = id_in(trace) or inner.trace, id_in(span) or inner.span
    return LogLine(text, at or inner.at, level or inner.level, *ids)


def flattened(value: object, name: str = "") -> Iterator[tuple[str, object]]:
    """Yield each value with its dotted name. What a secret's name holds is hidden."""
    match value:
        case _ if names_a_secret(name):
            yield name, REDACTED
        case {"stringValue": one} | {"intValue": one} | {"boolValue": one} | {"doubleValue": one}:
            yield name, one
        case dict():
            for key, inner in value.items():
                yield from flattened(inner, f"{name}.{key}" if name else key)
        case [{"key": _, "value": _}, *_]:  # OTLP's attributes
            pairs = (pair for pair in value if isinstance(pair, dict))
            yield from flattened({str(one.get("key")): one.get("value") for one in pairs}, name)
        case [{"exc_type": _} as first, *_]:  # structlog's exceptions
            yield from flattened(first, name)
        case None | "" | []:
            pass
        case _:
            yield name, value


class _Fields:
    """An event's fields. Each method takes away those that it understands."""

    def __init__(self, document: Mapping[str, object]) -> None:
        self._is_clef = "@t" in document
        self._left: dict[str, tuple[str, object]] = {}
        # The event's own fields come before a program's of the same name.
        for name, value in sorted(flattened(document), key=lambda pair: pair[0].count(".")):
            key = _HOLDER.sub("", name.lower().replace("_", ""), 1)
            shown = ".".join(name.split(".")[-key.count(".") - 1 :])
            if self._left.setdefault(key, (shown, value))[1] != value:
                self._left[name] = name, value
        self._has_record = "record" in document

    def take(self, keys: Iterable[str]) -> object:
        """Take the first of these fields that is there."""
        return next((self._left.pop(key)[1] for key in keys if key in self._left), None)

    def time(self, zone: tzinfo) -> datetime | None:
        fraction, found = self.take(_NANOSECONDS), None
        for key in (key for key in _TIMES if key in self._left):
            value = self._left[key][1]
            if isinstance(value, int) and isinstance(fraction, int) and 0 <= value < 1e11:
                value += min(fraction, 10**9) / 1e9
            if at := time_in(value, zone):
                found = found or at
                del self._left[key]
        return found

    def level(self) -> str | None:
        found = []
        for key in (key for key in (*_LEVEL_NAMES, *_LEVEL_NUMBERS) if key in self._left):
            said = str(self._left.pop(key)[1])
            is_number = said.isdecimal() and len(said) < 9
            found.append(_numbered(key, int(said)) if is_number else level_named(said))
        # Serilog's compact format leaves out the level of information.
        return next(filter(None, found), "info" if self._is_clef else None)

    def message(self) -> str:
        template, message = self.take(_TEMPLATES), self.take(_MESSAGES)

        def filled(placeholder: re.Match[str]) -> str:
            value = self.take([placeholder[1].lower().replace("_", "")])
            return placeholder[0] if value is None else _shown(value)

        if message is None:
            return _PLACEHOLDER.sub(filled, str(template or ""))
        return _shown(message)

    def errors(self) -> list[str]:
        """List what the error's fields say, without frames. Its kind ends with a colon."""
        parts = {key: self._left.pop(key)[1] for key in sorted(filter(_ERROR.match, [*self._left]))}
        said = []
        for key, value in parts.items():
            parent, _, last = key.rpartition(".")
            if last in _ERROR_PARTS and isinstance(value, str | int) and value is not False:
                is_kind = last.endswith(_KIND_OF_ERROR)
                text = " ".join(without_frames(str(value)).split())
                order = "stack" in last, last == "code", parent.count("."), not is_kind
                said.append((order, f"{text}:" if is_kind else text))
        return [text for _, text in sorted(said, key=lambda pair: pair[0])]

    def others(self) -> Iterator[str]:
        for key, (name, value) in self._left.items():
            means_something = key in _NOISE_IF_NESTED or (key == "text" and not self._has_record)
            if means_something or not _NOISE.match(key):
                yield f"{name}={without_frames(_shown(value))}"


def _numbered(key: str, number: int) -> str | None:
    if key in _LEVEL_NUMBERS:
        return LEVELS[bisect_right(_LEVEL_NUMBERS[key], number)] if number else None
    if number < 8:  # syslog and GELF count down.
        return LEVELS[3 - bisect_right((4, 5, 7), number)] if number else None
    # pino and bunyan count in tens, Monolog in hundreds, and Google Cloud too, from higher up.
    hundreds = (200, 400, 500) if key == "severity" else (200, 300, 400)
    return LEVELS[bisect_right((30, 40, 50) if number < 100 else hundreds, number)]


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _logfmt(text: str) -> dict[str, object] | None:
    fields: dict[str, object] = {}
    done = 0
    while pair := _PAIR.match(text, done):
        quoted = pair[2].startswith('"') and pair[2].endswith('"')
        value = pair[2][1:-1].replace('\\"', '"').replace("\\n", "\n").replace("\\t", "\t")
        fields[pair[1]], done = value if quoted else pair[2], pair.end()
    is_event = fields.keys() & {"msg", "message", "event", "level", "lvl"}
    return fields if is_event and done == len(text) else None
