"""`firstcause change`: record a deploy, a flag change or a config change in one line."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from bot.doors.cli.shell import Config, Json, print_json, run, settings_from, tell, warn
from graph.records.base import BadInput
from graph.store.errors import StoreDown

_AUTHORS = ("GITHUB_ACTOR", "GITLAB_USER_LOGIN", "BUILDKITE_BUILD_CREATOR", "CIRCLE_USERNAME")
_JOB_URLS = ("CI_JOB_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL", "BUILD_URL")


def register(app: typer.Typer) -> None:
    app.command()(change)


def change(
    kind: Annotated[Literal["deploy", "flag", "config"], typer.Argument(show_default=False)],
    name: Annotated[str, typer.Argument(help="The service, or the flag.", show_default=False)],
    value: Annotated[str | None, typer.Argument(help="The new version or value.")] = None,
    previous: Annotated[str | None, typer.Option("--previous", "--from")] = None,
    author: Annotated[str | None, typer.Option(help="By default, the CI job's user.")] = None,
    url: Annotated[str | None, typer.Option(help="By default, the CI job's page.")] = None,
    at: Annotated[str | None, typer.Option(help="ISO 8601 or Unix seconds.")] = None,
    summary: str | None = None,
    environment: str | None = None,
    server: Annotated[
        str | None,
        typer.Option(envvar="FIRSTCAUSE_URL", help="A running bot, instead of the local store."),
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Record a change, for instance from a CI job: firstcause change deploy payment v1.4.2"""
    keys = ("flag", "to", "from") if kind == "flag" else ("service", "version", "previous")
    body = {
        "kind": kind,
        **dict(zip(keys, (name, value, previous), strict=True)),
        "author": author or next(filter(None, map(os.environ.get, _AUTHORS)), None),
        "url": url or _job_url(),
        "at": at,
        "summary": summary,
        "environment": environment,
    }
    receipt = run(_send(json.dumps(body).encode(), server, config))
    if as_json:
        print_json(receipt)
        return
    for warning in receipt["warnings"]:
        warn(f"Warning: {warning}")
    tell("Recorded." if receipt["accepted"] else "Set aside: it names another environment.")


async def _send(body: bytes, server: str | None, config: Path | None) -> dict[str, Any]:
    import httpx

    from integrations.exchanges import NoReply, exchange

    settings = settings_from(config)
    if not server:
        from bot.context import open_bot
        from bot.sources.intake import take_changes
        from integrations.webhooks import Delivery

        async with open_bot(settings, os.environ) as bot:
            return (await take_changes(bot, Delivery(body, {}, bot.clock()))).model_dump()
    token = settings.webhooks.token or settings.api_token
    headers = {"Authorization": f"Bearer {token.get_secret_value().strip()}"} if token else {}
    url = f"{server.rstrip('/')}/hooks/changes"
    try:
        async with httpx.AsyncClient() as http:
            reply = await exchange(http, "POST", url, seconds=30, headers=headers, content=body)
    except NoReply as error:
        raise StoreDown(f"--server {error}.") from None
    try:
        answer = json.loads(reply.body)
    except ValueError:
        answer = None
    if not isinstance(answer, dict) or (reply.is_success and "accepted" not in answer):
        raise StoreDown(f"--server answered {reply.status}, but not as Firstcause does.")
    if not reply.is_success:
        fault = BadInput if httpx.codes.is_client_error(reply.status) else StoreDown
        raise fault(f"--server answered {reply.status}: {answer.get('detail')}")
    return answer


def _job_url() -> str | None:
    github = [os.environ.get(f"GITHUB_{part}") for part in ("SERVER_URL", "REPOSITORY", "RUN_ID")]
    if all(github):
        return "{}/{}/actions/runs/{}".format(*github)
    return next(filter(None, map(os.environ.get, _JOB_URLS)), None)
