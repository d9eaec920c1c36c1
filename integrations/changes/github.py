"""GitHub's webhooks. Only a deployment that has ended is a deploy. The rest is weaker evidence."""

from datetime import datetime
from functools import partial

from graph.records.places import Location
from graph.records.signals import Change
from integrations.changes.reports import reported_change
from integrations.executors.workflow import FIX_KEY
from integrations.webhooks import Delivery, part_at, required_at, text_at, time_at

_WHERE = "GitHub body"
_NOT_THE_SERVICE = ("github-pages", "copilot", "pypi", "testpypi", "npm")
"""Environments for a repository's documentation, coding agent and packages."""


def recognises(body: object) -> bool:
    return bool(text_at(body, "repository", "full_name") or text_at(body, "zen"))


def read(body: object, delivery: Delivery) -> list[Change]:
    text = partial(text_at, body)
    repository, main = text("repository", "full_name"), text("repository", "default_branch")

    def when(*path: str) -> datetime:
        return time_at(body, *path, where=_WHERE) or delivery.received_at

    if (state := text("deployment_status", "state")) in ("success", "failure", "error"):
        # The bot has recorded its own fix, and that job's deployment names the branch's head.
        if FIX_KEY.search(
            f"{text('workflow_run', 'display_title')} {text('workflow_run', 'name')}"
        ):
            return []
        # A job can fail after it has applied. Its status is then later than the harm it did.
        failed = state != "success"
        dated_by = "deployment" if failed else "deployment_status"
        change = reported_change(
            "github",
            "deploy",
            text("deployment", "payload", "service") or repository,
            key=required_at(body, "deployment", "id", where=_WHERE),
            at=when(dated_by, "created_at"),
            version=text("deployment", "payload", "version") or text("deployment", "sha"),
            ref=text("deployment", "ref"),
            summary=text("deployment", "description"),
            author=text("deployment", "creator", "login"),
            url=text("deployment_status", "log_url") or text("deployment_status", "target_url"),
            place=_place(body),
            failed=failed,
        )
    elif text("action") == "closed" and part_at(body, "pull_request", "merged") is True:
        if text("pull_request", "base", "ref") != main:
            return []
        commit = required_at(body, "pull_request", "merge_commit_sha", where=_WHERE)
        change = reported_change(
            "github",
            "merge",
            repository,
            key=commit,
            at=when("pull_request", "merged_at"),
            version=commit,
            summary=f"#{text('pull_request', 'number')} {text('pull_request', 'title')}",
            author=text("pull_request", "user", "login"),
            url=text("pull_request", "html_url"),
        )
    elif text("ref") == f"refs/heads/{main}" and text("head_commit", "id"):
        change = reported_change(
            "github",
            "merge",
            repository,
            key=text("head_commit", "id"),
            at=when("repository", "pushed_at"),
            version=text("head_commit", "id"),
            summary=text("head_commit", "message"),
            author=text("head_commit", "author", "username") or text("pusher", "name"),
            url=text("head_commit", "url"),
        )
    elif text("action") == "published" and part_at(body, "release", "prerelease") is False:
        tag = required_at(body, "release", "tag_name", where=_WHERE)
        change = reported_change(
            "github",
            "merge",
            repository,
            key=tag,
            at=when("release", "published_at"),
            version=tag,
            summary=f"release {tag}",
            author=text("release", "author", "login"),
            url=text("release", "html_url"),
        )
    else:
        return []
    return [change]


def _place(body: object) -> Location:
    deployment = part_at(body, "deployment")
    # `production_environment` is false for any name but `production`, so only true tells.
    transient = part_at(deployment, "transient_environment") is True
    name = text_at(body, "deployment_status", "environment") or text_at(deployment, "environment")
    preview = transient and part_at(deployment, "production_environment") is not True
    return Location(name, rehearsal=preview or name.lower() in _NOT_THE_SERVICE)
