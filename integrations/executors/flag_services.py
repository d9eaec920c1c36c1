"""Unleash and LaunchDarkly: switching a flag on or off in one environment."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import HttpUrl

from graph.records.actions import TargetState
from graph.records.base import Record, digest
from graph.text import format_list, one_line, shorten
from integrations.credentials import secret_from
from integrations.executors.flags import FlagExecutor, FlagSystem
from integrations.executors.http import REFUSALS
from integrations.executors.interface import NoAnswer, Refused, Rehearsal
from integrations.http import NoReply, json_in, send_request
from integrations.parsing import validate
from integrations.webhooks import part_at, text_at

TIMEOUT_SECONDS = 20
_VALUES = ("off", "on")


class UnleashOptions(Record):
    url: HttpUrl
    token_env: str
    project: str = "default"
    environment: str = "production"


class LaunchDarklyOptions(UnleashOptions):
    url: HttpUrl = HttpUrl("https://app.launchdarkly.com")


class _Api:
    def __init__(self, name: str, url: HttpUrl, token: str, http: httpx.AsyncClient) -> None:
        self._name, self._token, self._http = name, token, http
        self._url = str(url).rstrip("/").removesuffix("/api")

    async def ask(
        self, method: str, path: str, headers: Mapping[str, str] = {}, **request: Any
    ) -> object:
        try:
            reply = await send_request(
                self._http,
                method,
                self._url + path,
                server=self._name,
                seconds=TIMEOUT_SECONDS,
                headers={"Authorization": self._token, **headers},
                keep_alive=False,
                **request,
            )
        except NoReply as error:
            unsent = error.changed_nothing and method != "GET"
            raise (Refused if unsent else NoAnswer)(str(error)) from None
        body: object = json_in(reply.body)
        if not reply.is_success:
            said = one_line(text_at(body, "message"), 200, [self._token])
            failure = Refused if reply.status in REFUSALS else NoAnswer
            raise failure(f"{self._name} answered {reply.status}{said and ': '}{said}")
        return body


class Unleash:
    def __init__(self, options: UnleashOptions, api: _Api) -> None:
        self._options, self._api = options, api

    async def read(self, flag: str) -> TargetState:
        feature, here = await self._feature(flag)
        return TargetState(
            identity=text_at(feature, "createdAt") or flag,
            revision=digest(part_at(here, "enabled"), part_at(here, "strategies")),
            value=_VALUES[part_at(here, "enabled") is True],
            choices=_VALUES,
        )

    async def check(self, flag: str, to: str) -> str:
        _, here = await self._feature(flag)
        strategies = _listed(part_at(here, "strategies"))
        if to == "on" and all(part_at(one, "disabled") for one in strategies):
            raise Refused(
                f"{flag} has no strategy in use, so Unleash would add a 100% rollout that stays. "
                "Turn it on by hand"
            )
        return f"in Unleash ({self._options.project}, {self._options.environment})"

    async def set(self, flag: str, to: str, key: str) -> None:
        environment = quote(self._options.environment, safe="")
        await self._api.ask("POST", f"{self._path(flag)}/environments/{environment}/{to}", json={})

    async def _feature(self, flag: str) -> tuple[object, object]:
        feature = await self._api.ask("GET", self._path(flag))
        environments = part_at(feature, "environments")
        for one in environments if isinstance(environments, list) else ():
            if text_at(one, "name") == self._options.environment:
                return feature, one
        raise Refused(f"Unleash has no environment {self._options.environment} for {flag}")

    def _path(self, flag: str) -> str:
        project = quote(self._options.project, safe="")
        return f"/api/admin/projects/{project}/features/{quote(flag, safe='')}"


class LaunchDarkly:
    def __init__(self, options: LaunchDarklyOptions, api: _Api) -> None:
        self._options, self._api = options, api

    async def read(self, flag: str) -> TargetState:
        environment = self._options.environment
        found = await self._ask("GET", flag, {}, params={"env": environment})
        here = part_at(found, "environments", environment)
        if not isinstance(part_at(here, "on"), bool):
            raise Refused(f"LaunchDarkly has no environment {environment} for {flag}")
        return TargetState(
            identity=text_at(found, "creationDate") or flag,
            revision=text_at(here, "version") or digest(here),
            value=_VALUES[part_at(here, "on") is True],
            choices=_VALUES,
        )

    async def check(self, flag: str, to: str) -> str:
        environment = self._options.environment
        found = await self._ask("GET", flag, {}, params={"env": environment})
        served = _served(flag, found, part_at(found, "environments", environment), to)
        await self._patch(flag, to, "A dry run by Firstcause", {"dryRun": "true"})
        return Rehearsal(f"in LaunchDarkly ({self._options.project}, {environment}){served}")

    async def set(self, flag: str, to: str, key: str) -> None:
        await self._patch(flag, to, f"Approved in Firstcause ({key})", {})

    async def _patch(self, flag: str, to: str, comment: str, params: Mapping[str, str]) -> None:
        body = {
            "environmentKey": self._options.environment,
            "comment": comment,
            "instructions": [{"kind": "turnFlagOn" if to == "on" else "turnFlagOff"}],
        }
        semantic = {"Content-Type": "application/json; domain-model=launchdarkly.semanticpatch"}
        await self._ask("PATCH", flag, semantic, params=params, content=json.dumps(body))

    async def _ask(self, method: str, flag: str, headers: dict[str, str], **request: Any) -> object:
        path = f"/api/v2/flags/{quote(self._options.project, safe='')}/{quote(flag, safe='')}"
        return await self._api.ask(
            method, path, {"LD-API-Version": "20240415", **headers}, **request
        )


def _listed(found: object) -> list[object]:
    return found if isinstance(found, list) else []


def _served(flag: str, found: object, here: object, to: str) -> str:
    """Say what a LaunchDarkly flag would serve. Refuses a switch that would not do as it says.

    Its switch only turns targeting on or off. The variations decide what the code is given.
    """
    if not (values := [part_at(one, "value") for one in _listed(part_at(found, "variations"))]):
        return ""

    def variations(rule: object) -> list[object]:
        shares = _listed(part_at(rule, "rollout", "variations"))
        parts = [rule, *(share for share in shares if part_at(share, "weight"))]
        return [values[n] for one in parts if isinstance(n := part_at(one, "variation"), int)]

    rules = [
        r for key in ("targets", "contextTargets", "rules") for r in _listed(part_at(here, key))
    ]
    serves = {
        "off": variations({"variation": part_at(here, "offVariation")}),
        "on": [v for rule in (*rules, part_at(here, "fallthrough")) for v in variations(rule)],
    }
    names = dict.fromkeys(shorten(json.dumps(value), 40) for value in serves[to])
    words = format_list(list(names), last="or") or "each caller's own fallback"
    if all(isinstance(value, bool) for value in values) and (to == "on") not in serves[to]:
        raise Refused(f"turned {to}, {flag} serves {words}. Change what it serves by hand")
    return f", where it then serves {words}"


def _build[Options: UnleashOptions](
    system: Callable[[Options, _Api], FlagSystem],
    model: type[Options],
    options: Mapping[str, object],
    *,
    where: str,
    http: httpx.AsyncClient,
    environ: Mapping[str, str],
    **_: object,
) -> FlagExecutor:
    checked = validate(model, dict(options), where)
    token = secret_from(environ, checked.token_env, f"{where}.token_env")
    return FlagExecutor(system(checked, _Api(system.__name__, checked.url, token, http)))


unleash = partial(_build, Unleash, UnleashOptions)
launchdarkly = partial(_build, LaunchDarkly, LaunchDarklyOptions)
