"""A stand-in for the query APIs of Jaeger and Tempo, which gives the newest traces of a search."""

import base64
import itertools
import re

import httpx

_ids = itertools.count(1)


def span(service, name="GET /", seconds=0.01, *children, kind="server", failed=False, **said):
    """`resource` and `tags` are attributes. A span lasts `seconds` longer than its children."""
    took = seconds + sum(child["took"] for child in children)
    return {"service": service, "name": name, "took": took, "children": children} | {
        "kind": kind,
        "failed": failed,
        "resource": said.get("resource", {}),
        "tags": said.get("tags", {}),
    }


def call(caller, served, gap=0.001):
    return span(caller, "GET", gap, served, kind="client", failed=served["failed"])


class TraceStandIn:
    def __init__(self):
        self.traces, self.requests = {}, []
        self.refuse = lambda request: None

    def add(self, at, root, parent=None):
        def flat(one, start, above):
            own = f"{next(_ids):016x}"
            yield {**one, "id": own, "parent": above, "start": start}
            for child in one["children"]:
                yield from flat(child, start, own)
                start += child["took"]

        trace = f"{next(_ids):032x}"
        self.traces[trace] = list(flat(root, at, parent))
        return trace

    def __call__(self, request):
        self.requests.append(request)
        if refusal := self.refuse(request):
            return refusal
        path, asked = request.url.path, request.url.params
        names = sorted({one["service"] for spans in self.traces.values() for one in spans})
        if path == "/api/services":
            body = {"data": names or None}
        elif path == "/api/v2/search/tag/resource.service.name/values":
            body = {"tagValues": [{"type": "string", "value": name} for name in names]}
        elif path == "/api/traces":
            body = {"data": [self._for_jaeger(t) for t in self._find(asked["service"], asked, 1e6)]}
        elif path == "/api/search":
            [name] = re.findall(r'resource\.service\.name = "(.*?)"', asked["q"])
            found = [{"traceID": trace.lstrip("0")} for trace in self._find(name, asked, 1)]
            body = {"metrics": {}} | ({"traces": found} if found else {})
        else:
            body = {"batches": list(map(_batch, self.traces[path.removeprefix("/api/traces/")]))}
        return httpx.Response(200, json=body)

    def _find(self, service, asked, scale):
        start, end = int(asked["start"]) / scale, int(asked["end"]) / scale
        found = [
            (spans[0]["start"], trace)
            for trace, spans in self.traces.items()
            if any(one["service"] == service and start <= one["start"] <= end for one in spans)
        ]
        return [trace for _, trace in sorted(found, reverse=True)[: int(asked["limit"])]]

    def _for_jaeger(self, trace):
        def tags(said):
            return [{"key": key, "value": value} for key, value in said.items()]

        spans, short = self.traces[trace], trace[16:]
        return {
            "traceID": short,
            "processes": {
                one["id"]: {"serviceName": one["service"], "tags": tags(one["resource"])}
                for one in spans
            },
            "spans": [
                {
                    "traceID": short,
                    "spanID": one["id"],
                    "processID": one["id"],
                    "operationName": one["name"],
                    "references": [{"refType": "CHILD_OF", "traceID": short, "spanID": above}]
                    if (above := one["parent"])
                    else [],
                    "startTime": round(one["start"] * 1e6),
                    "duration": round(one["took"] * 1e6),
                    "tags": tags({**one["tags"], "span.kind": one["kind"], "error": one["failed"]}),
                }
                for one in spans
            ],
        }


def _batch(one):
    def attributes(said):
        return [{"key": key, "value": {"stringValue": str(value)}} for key, value in said.items()]

    def packed(text):
        return base64.b64encode(bytes.fromhex(text)).decode()

    body = {
        "spanId": packed(one["id"]),
        **({"parentSpanId": packed(one["parent"])} if one["parent"] else {}),
        "name": one["name"],
        "kind": f"SPAN_KIND_{one['kind'].upper()}",
        "startTimeUnixNano": str(round(one["start"] * 1e6) * 1000),
        "endTimeUnixNano": str(round((one["start"] + one["took"]) * 1e6) * 1000),
        "attributes": attributes(one["tags"]),
        "status": {"code": "STATUS_CODE_ERROR"} if one["failed"] else {},
    }
    resource = attributes({"service.name": one["service"], **one["resource"]})
    return {"resource": {"attributes": resource}, "scopeSpans": [{"spans": [body]}]}
