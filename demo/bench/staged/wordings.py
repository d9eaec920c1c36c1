"""Log lines as a service in one language would write them."""

import json
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from random import Random
from string import Template

import yaml

_LAYOUTS = {
    "java": (
        "{day} {clock} {LEVEL:>5} 1 --- [nio-8080-exec-{n}] c.e.{noun}.Handler : {text}",
        "{clock} [pool-2-thread-{n}] {LEVEL:<5} com.example.{noun}.Service - {text}",
        '{{"@timestamp":"{day}T{clock}Z","log.level":"{LEVEL}","message":{quoted}}}',
    ),
    "python": (
        "{day} {clock} {LONG} [app.{noun}] {text}",
        "{LONG}:app.{noun}:{text}",
        '{{"event": {quoted}, "level": "{long}", "timestamp": "{day}T{clock}Z"}}',
    ),
    "go": (
        '{{"level":"{level}","ts":{at:.3f},"caller":"{noun}/handler.go:88","msg":{quoted}}}',
        "time={day}T{clock}Z level={LEVEL} msg={quoted}",
        "{LEVEL:.1}{month_day} {clock}000       1 {noun}.go:141] {text}",
    ),
    "node": (
        '{{"level":{number},"time":{millis},"pid":1,"msg":{quoted}}}',
        "{day}T{clock}Z {level}: {text}",
    ),
    "dotnet": ("{short}: App.{noun}.Controller[0] {text}", "[{clock:.8} {three}] {text}"),
}
_LEVELS = {
    "info": {"level": "info", "short": "info", "three": "INF", "number": "30"},
    "warning": {"level": "warn", "short": "warn", "three": "WRN", "number": "40"},
    "error": {"level": "error", "short": "fail", "three": "ERR", "number": "50"},
}
_TRACES = {
    "java": "Request processing failed\n{text}\n"
    "\tat com.example.{noun}.Service.handle(Service.java:118)\n"
    "\tat org.apache.catalina.core.ApplicationFilterChain.doFilter(ApplicationFilterChain.java:140)"
    "\n\tat org.apache.tomcat.util.threads.ThreadPoolExecutor.runWorker(ThreadPoolExecutor.java:63)"
    "\n\t... 47 common frames omitted",
    "python": "Unhandled exception\nTraceback (most recent call last):\n"
    '  File "/app/{noun}/views.py", line 61, in handle\n    result = service.run(request)\n'
    '  File "/app/{noun}/service.py", line 204, in run\n    return self._finish(step())\n{text}',
    "go": "{text}\ngoroutine 412 [running]:\nmain.(*Server).handle(0xc0001a4000)\n"
    "\t/src/{noun}/handler.go:88 +0x1d4\nnet/http.(*conn).serve(0xc00012e090)\n"
    "\t/usr/local/go/src/net/http/server.go:2092 +0x5d0",
    "node": "{text}\n    at handle (/app/dist/{noun}.js:73:19)\n"
    "    at process.processTicksAndRejections (node:internal/process/task_queues:95:5)",
    "dotnet": "An unhandled exception has occurred while executing the request.\n      {text}\n"
    "         at App.{noun}.Controller.Handle(Request request) in /src/Controller.cs:line 52\n"
    "         at Microsoft.AspNetCore.Routing.EndpointMiddleware.Invoke(HttpContext context)",
}


class LogVoice:
    """One service's language and layout. It words each kind of happening in one way."""

    def __init__(self, rng: Random, noun: str) -> None:
        self._rng, self._noun, self._language = rng, noun, rng.choice(list(_LAYOUTS))
        self._layout, self._traces = rng.choice(_LAYOUTS[self._language]), rng.random() < 0.6
        self._chosen: dict[str, Template] = {}

    def line(self, kind: str, level: str, at: float, host: str = "", port: int = 0) -> str:
        """Word a kind from `wordings.yaml`. With `#2` after it, the wording is chosen afresh."""
        if kind not in self._chosen:
            known = _wordings()[kind.partition("#")[0]]
            self._chosen[kind] = Template(
                self._rng.choice(known.get("any") or known[self._language])
            )
        draw, noun = self._rng.getrandbits(40), self._noun
        day, clock = datetime.fromtimestamp(at, UTC).isoformat("T", "milliseconds")[:23].split("T")
        varied = {"id": f"{draw:010x}", "n": draw % 19 + 1, "ms": draw % 900 + 10, "date": day}
        ip = f"10.96.{len(host)}.{port % 250}"
        text = self._chosen[kind].substitute(varied, noun=noun, host=host, port=port, ip=ip)
        if level == "error" and self._traces:
            text = _TRACES[self._language].format(text=text, noun=noun)
        levels = _LEVELS[level] | {"LEVEL": _LEVELS[level]["level"].upper()}
        times = {"at": at, "millis": int(at * 1000), "month_day": day[5:].replace("-", "")}
        words = {"text": text, "quoted": json.dumps(text), "long": level, "LONG": level.upper()}
        return self._layout.format(
            day=day, clock=clock, noun=noun, n=varied["n"], **levels, **times, **words
        )


@cache
def _wordings() -> dict[str, dict[str, list[str]]]:
    return dict(yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text()))
