"""GitLab's webhooks: deployments that have ended, and what reached the default branch."""

from functools import partial

from graph.records.places import Location, is_production
from graph.records.signals import Change
from integrations.changes.reports import reported_change
from integrations.webhooks import Delivery, required_at, text_at, time_at

_WHERE = "GitLab body"


def recognises(body: object) -> bool:
    return bool(text_at(body, "object_kind"))


def read(body: object, delivery: Delivery) -> list[Change]:
    text, request = partial(text_at, body), partial(text_at, body, "object_attributes")
    kind, main = text("object_kind"), text("project", "default_branch")
    project = partial(required_at, body, "project", "path_with_namespace", where=_WHERE)
    if kind == "deployment" and text("status") in ("success", "failed"):
        # GitLab guesses a tier from letters in the name, so `prod-internal` can be "testing".
        lower_tier = text("environment_tier") in ("staging", "testing", "development")
        environment = text("environment")
        change = reported_change(
            "gitlab",
            "deploy",
            project(),
            key=required_at(body, "deployment_id", where=_WHERE),
            at=time_at(body, "status_changed_at", where=_WHERE) or delivery.received_at,
            version=text("short_sha"),
            ref=text("ref"),
            summary=text("commit_title"),
            author=text("user", "username"),
            url=text("deployable_url"),
            place=Location(environment, rehearsal=lower_tier and not is_production(environment)),
            failed=text("status") == "failed",
        )
    elif kind == "merge_request" and (request("action"), request("target_branch")) == (
        "merge",
        main,
    ):
        commit = request("merge_commit_sha") or request("last_commit", "id")
        change = reported_change(
            "gitlab",
            "merge",
            project(),
            key=commit or request("id"),
            at=time_at(body, "object_attributes", "updated_at", where=_WHERE)
            or delivery.received_at,
            version=commit,
            summary=f"!{request('iid')} {request('title')}",
            author=text("user", "username"),
            url=request("url"),
        )
    elif kind == "push" and text("ref") == f"refs/heads/{main}" and text("checkout_sha"):
        change = reported_change(
            "gitlab",
            "merge",
            project(),
            key=text("checkout_sha"),
            at=delivery.received_at,
            version=text("checkout_sha"),
            author=text("user_username"),
        )
    else:
        return []
    return [change]
