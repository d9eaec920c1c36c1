"""Making one request, query or run of a command, and comparing what came back."""

import asyncio
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal, InvalidOperation
from pathlib import Path

import httpx

from graph.records.base import BadInput
from graph.records.checks import CheckOutcome
from graph.records.text import REDACTED, names_a_secret, one_line, secrets_in
from integrations.credentials import secret_from
from integrations.programs import LARGEST_OUTPUT, CutOff, NotStarted, run_program
from integrations.prometheus import Prometheus, QueryFailed
from playbooks.checks.definitions import Check, CommandProbe, HttpProbe, PromqlProbe

LONGEST_SHOWN = 200
_TURNED_AWAY = (401, 403, 407, 429)

type Seen = tuple[bool, str]
"""Whether it is as expected, and what it is."""


class _CannotTell(Exception):
    pass


@dataclass(frozen=True)
class Prober:
    http: httpx.AsyncClient
    environ: Mapping[str, str] = field(repr=False)
    folder: Path
    """Where commands run."""
    prometheus: Prometheus | None = None

    async def probe(self, check: Check, now: datetime) -> tuple[CheckOutcome, str]:
        """The outcome, and what was observed. It never raises."""
        try:
            passed, observed = await self._see(check, now)
        except TimeoutError:
            return "not_run", f"no answer within {check.timeout.total_seconds():g} s"
        except (_CannotTell, BadInput, NotStarted, CutOff) as why:
            return "not_run", self.shown(check, str(why))
        return "passed" if passed else "failed", self.shown(check, observed)

    def shown(self, check: Check, text: str) -> str:
        named = list(check.command.pass_env) if check.command else []
        if check.http:
            named += [*check.http.headers_env.values(), check.http.token_env or ""]
        values = [self.environ.get(name, "").strip() for name in named]
        secrets = [*(value for value in values if len(value) > 3), *secrets_in(self.environ)]
        return one_line(text, LONGEST_SHOWN, secrets)

    async def _see(self, check: Check, now: datetime) -> Seen:
        probe = check.probe
        if isinstance(probe, CommandProbe):
            return await self._run(probe, check.timeout)
        async with asyncio.timeout(check.timeout.total_seconds()):
            if isinstance(probe, HttpProbe):
                return _compare(probe, *await self._request(probe))
            return await self._query(probe, now)

    async def _request(self, probe: HttpProbe) -> tuple[int, str]:
        headers = httpx.Headers({"User-Agent": "firstcause-check", "Accept-Encoding": "identity"})
        headers.update({"Content-Type": "application/json"} if probe.body else {})
        headers.update(probe.headers)
        for name, variable in probe.headers_env.items():
            headers[name] = secret_from(self.environ, variable, "headers_env")
        if probe.token_env:
            token = secret_from(self.environ, probe.token_env, "token_env")
            headers["Authorization"] = f"Bearer {token}"
        # Built apart from the client, whose cookies would make the request differ between runs.
        request = httpx.Request(
            probe.method,
            str(probe.url),
            headers=headers,
            content=probe.body,
            extensions={"timeout": httpx.Timeout(None).as_dict()},
        )
        body = bytearray()
        try:
            response = await self.http.send(request, stream=True, follow_redirects=False)
            try:
                if probe.text or probe.fields:
                    async for chunk in response.aiter_bytes():
                        body += chunk
                        if len(body) > LARGEST_OUTPUT:
                            raise _CannotTell(f"the answer is over {LARGEST_OUTPUT // 1024} KiB")
            finally:
                await response.aclose()
        except httpx.HTTPError as error:
            # Named by its type alone, since its text can quote the request.
            raise _CannotTell(f"no answer ({type(error).__name__})") from None
        text = body.decode(response.encoding or "utf-8", errors="replace")
        return response.status_code, text.removeprefix("\ufeff")

    async def _query(self, probe: PromqlProbe, now: datetime) -> Seen:
        if not self.prometheus:
            raise _CannotTell("telemetry.prometheus is not set")
        try:
            answer = await self.prometheus.instant(probe.query, now)
        except QueryFailed as failure:
            raise _CannotTell(f"Prometheus {failure}") from None
        values = [row.value for row in answer.rows if row.value is not None]
        if not values:
            raise _CannotTell("the query gave no data")
        low, high = min(values), max(values)
        if probe.min is not None and low < probe.min:
            return False, f"{low:.12g}"
        if probe.max is not None and high > probe.max:
            return False, f"{high:.12g}"
        if answer.warnings:
            raise _CannotTell(f"the result may be partial: {answer.warnings[0]}")
        return True, f"{low:.12g}" if low == high else f"{low:.12g} to {high:.12g}"

    async def _run(self, probe: CommandProbe, timeout: timedelta) -> Seen:
        environ = {
            name: secret_from(self.environ, name, "pass_env", in_header=False)
            for name in probe.pass_env
        }
        done = await run_program(
            probe.run,
            environ=environ,
            timeout=timeout,
            folder=self.folder,
            memory_mib=probe.memory_mib,
        )
        said = done.last_words([*environ.values(), *secrets_in(self.environ)])
        if done.code and done.code not in probe.failure_codes:
            raise _CannotTell(f"exit code {done.code} ({said})")
        if done.code or not probe.text:
            return not done.code, f"exit code {done.code} ({said})"
        return _holds(done.output, probe.text)


def _compare(probe: HttpProbe, status: int, body: str) -> Seen:
    if status != probe.status:
        if 300 <= status < 400:
            raise _CannotTell(f"status {status}, and redirects are not followed")
        # That says more about the check than about the service, unless a refusal was expected.
        if status in _TURNED_AWAY:
            raise _CannotTell(f"it was turned away with status {status}")
        return False, f"status {status}"
    seen = [_holds(body, probe.text)] if probe.text else []
    if probe.fields:
        try:
            document = json.loads(body, parse_float=Decimal)
        except (ValueError, RecursionError, InvalidOperation):
            return False, "an answer that is not JSON"
        seen[:0] = [_field(document, path, value) for path, value in probe.fields.items()]
    wrong = [words for right, words in seen if not right]
    return not wrong, " and ".join(wrong or [words for _, words in seen]) or f"status {status}"


def _holds(text: str, wanted: str) -> Seen:
    if wanted in text:
        return True, f"“{wanted}”"
    return False, f"“{text.strip()}”" if text.strip() else "nothing"


def _field(value: object, path: str, wanted: str) -> Seen:
    keys = re.findall(r"[^.\[\]]+", path.removeprefix("$"))
    for key in keys:
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return False, f"no {path}"
    if isinstance(value, dict | list):
        # It is not what the check asks about, and may hold anything.
        return False, f"{path} = {'an object' if isinstance(value, dict) else 'a list'}"
    text = str(value) if isinstance(value, str | Decimal) else json.dumps(value)
    right = text == wanted
    if not right and not isinstance(value, str | bool | None):
        try:
            right = Decimal(text) == Decimal(wanted)
        except InvalidOperation:
            right = False
    return right, f"{path} = {REDACTED if keys and names_a_secret(keys[-1]) else text}"
