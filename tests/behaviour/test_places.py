"""A thing is known by where it runs: one contract for every alert sender, change sender and poller.

A sample takes a place, and gives what its source would send from there about `payment`.
"""

import json
from dataclasses import dataclass, replace
from datetime import timedelta
from random import Random
from unittest.mock import patch

import httpx
import pytest

from bot.catalogue.imports import import_paths
from bot.incidents.changes import receive_changes, record_changes
from bot.incidents.evidence import recent_changes, where_alerts_are
from bot.incidents.intake import receive_alerts
from bot.settings import Settings
from bot.tenant import Tenant
from graph.queries import changes
from graph.queries.catalogue import CatalogueCache
from graph.records.catalogue import Catalogue
from graph.records.places import WatchedPlaces, place_of
from graph.records.services import Service, Target
from graph.records.time import parse_instant
from integrations.alerts import registry as alert_senders
from integrations.alerts.matching import match_service
from integrations.changes import registry as change_senders
from integrations.pollers.interface import PollContext
from integrations.pollers.registry import POLLERS
from integrations.webhooks import Delivery

AT = "2026-01-05T09:00:00Z"
ENDED = "2026-01-05T09:00:30Z"
NOW = parse_instant(AT) + timedelta(minutes=1)
PRODUCTION = ("prod", "production", "prd", "live")
REHEARSALS = ("staging", "stg", "preview", "dev", "qa", "uat", "test", "pre-prod", "pr-12")


def labelled(place, rng):
    keys = ("env", "environment", "namespace", "exported_namespace", "cluster", "k8s.cluster.name")
    return {"alertname": "Errors", "service": "payment", rng.choice(keys): place}


def alertmanager(place, rng):
    return {"version": "4", "alerts": [{"labels": labelled(place, rng), "startsAt": AT}]}


def datadog(place, rng):
    key = rng.choice(("env", "kube_namespace", "kube_cluster_name"))
    body = {"monitor_id": "1", "title": "Errors", "alert_transition": "Triggered"}
    return body | {"scopes": f"service:payment,{key}:{place}"}


def sentry(place, rng):
    event = {"issue_id": "1", "title": "Errors", "tags": [["service", "payment"]]}
    return {
        "action": "triggered",
        "installation": {"uuid": "1"},
        "actor": {"type": "application"},
        "data": {"event": event | {"environment": place}},
    }


def cloudwatch(place, rng):
    key = rng.choice(("ClusterName", "Namespace", "Environment"))
    dimensions = [{"name": "ServiceName", "value": "payment"}, {"name": key, "value": place}]
    return {"AlarmName": "Errors", "NewStateValue": "ALARM", "Trigger": {"Dimensions": dimensions}}


def pagerduty(place, rng):
    name = rng.choice(("payment ({})", "payment [{}]")).format(place)
    name = (
        "payment"
        if any(word in place.lower() for word in PRODUCTION) and "pre" not in place.lower()
        else name
    )
    data = {"id": "Q1", "title": "Errors", "service": {"summary": name}}
    event = {"event_type": "incident.triggered", "resource_type": "incident", "occurred_at": AT}
    return {"event": event | {"data": data}}


def github(place, rng, state="success", **deployment):
    return {
        "deployment_status": {"state": state, "environment": place, "created_at": ENDED},
        "deployment": {"id": rng.random(), "sha": "v2", "created_at": AT, **deployment},
        "repository": {"full_name": "acme/payment"},
    }


def gitlab(place, rng, **more):
    body = {"object_kind": "deployment", "status": "success", "deployment_id": rng.random()}
    project = {"path_with_namespace": "acme/payment"}
    return (
        body
        | {"short_sha": "v2", "environment": place, "project": project, **more}
        | {"status_changed_at": ENDED}
    )


def flux_event(kind, message, reason="Progressing", name="payment", home="flux-system", **said):
    return {
        "involvedObject": {"kind": kind, "name": name, "namespace": home},
        "message": message,
        "reason": reason,
        "timestamp": said.pop("at", AT),
        "metadata": {"revision": "v2", **said},
    }


def flux(place, rng):
    helm = f"Helm upgrade succeeded for release {place.lower()}/payment.v7 with chart payment@v2"
    said, applied = {"revision": str(rng.random())}, "Deployment/shop/payment configured"
    return rng.choice(
        [
            flux_event("HelmRelease", helm.replace("_", "-"), "UpgradeSucceeded", **said),
            flux_event("HelmRelease", "Helm upgrade succeeded", "info", home=place, **said),
            flux_event("Kustomization", applied.replace("shop", place), name="apps", **said),
            flux_event("Kustomization", applied, name=f"payment-{place}", **said),
            flux_event("Kustomization", applied, cluster=place, **said),
            flux_event("Kustomization", applied, env=place, **said),
        ]
    )


def script(place, rng):
    key = rng.choice(("environment", "cluster", "namespace", "service"))
    said = {key: f"{place}/payment" if key == "service" else place}
    return {"kind": "deploy", "service": "payment", "version": str(rng.random()), **said}


@dataclass
class Server:
    """What a poller's server answers, by the end of the path."""

    options: dict
    replies: dict

    def answer(self, path):
        return next((body for end, body in self.replies.items() if path.endswith(end)), [])


def application(name="payment", uid="1", spec=None, **status):
    resources = [{"kind": "Deployment", "name": "payment"}]
    history = [{"id": 1, "revision": "v2", "deployedAt": AT}]
    body = {
        "metadata": {"name": name, "namespace": "argocd", "uid": uid},
        "spec": spec or {},
        "status": {"resources": resources, "history": history, **status},
    }
    return Server({"url": "http://127.0.0.1:1", "token_env": "T"}, {"": {"items": [body]}})


def argocd(place, rng):
    said = rng.choice(
        [
            {"name": f"payment-{place}"},
            {"spec": {"destination": {"namespace": place}}},
            {"spec": {"destination": {"name": place, "namespace": "shop"}}},
        ]
    )
    return application(uid=str(rng.random()), **said)


def rollouts(place, rng):
    metadata = {"name": "payment", "namespace": place, "uid": str(rng.random()), "generation": 1}
    metadata |= {"annotations": {"deployment.kubernetes.io/revision": "1"}, "creationTimestamp": AT}
    template = {"metadata": {}, "spec": {"containers": [{"name": "app", "image": "payment:v2"}]}}
    body = {"spec": {"replicas": 1, "template": template}, "status": {"observedGeneration": 1}}
    owners = [{"uid": metadata["uid"], "kind": "Deployment", "controller": True}]
    replies = {
        "deployments": [body | {"metadata": metadata}],
        "replicasets": [body | {"metadata": metadata | {"ownerReferences": owners}}],
    }
    return Server({}, replies)


def unleash(place, rng):
    event = {"id": rng.randrange(1, 10**9), "type": "feature-environment-enabled", "createdAt": AT}
    events = [event | {"featureName": "payment", "environment": place}]
    return Server({"url": "http://127.0.0.1:1", "token_env": "T"}, {"": {"events": events}})


ALERTS = {
    "Alertmanager": alertmanager,
    "Grafana": lambda place, rng: alertmanager(place, rng) | {"orgId": 1},
    "PagerDuty": pagerduty,
    "Datadog": datadog,
    "Sentry": sentry,
    "CloudWatch": cloudwatch,
    "a script": lambda place, rng: {"name": "Errors", "labels": labelled(place, rng)},
}
CHANGES = {"github": github, "gitlab": gitlab, "flux": flux, "plain": script}
POLLED = {"argocd": argocd, "rollouts": rollouts, "unleash": unleash}
PLACELESS = {
    "files": "an edit to a file that the settings name",
    "github": "merges, which run nowhere",
    **dict.fromkeys(("jaeger", "kubernetes", "prometheus"), "facts, and no changes"),
}


def delivery(body):
    return Delivery(body if isinstance(body, bytes) else json.dumps(body).encode(), {}, NOW)


@pytest.fixture
def tenant_with(store, tmp_path):
    async def made(*files, namespace=None, **settings):
        text = "services: [{name: payment}]"
        if namespace:
            text = f"{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: payment, namespace: {namespace}}}, spec: {{template: {{spec: {{containers: [{{name: a, image: a}}]}}}}}}}}"  # noqa: E501
        (own := tmp_path / "catalogue.yaml").write_text(text)
        await import_paths(store, files or [own], NOW)
        return Tenant(Settings(**settings), store, CatalogueCache(store), lambda: NOW)

    return made


async def poll(tenant, kind, server, state=None):
    async def listed(_, path):
        return server.answer(path)

    watched, poller = await tenant.watched_places(), POLLERS[kind]
    answers = httpx.MockTransport(lambda r: httpx.Response(200, json=server.answer(r.url.path)))
    client = type("Client", (), {"__init__": lambda *_: None, "list": listed})
    async with httpx.AsyncClient(transport=answers) as http:
        known = {"catalogue": watched.catalogue, "watched": watched, "state": state or {}}
        run = PollContext(kind, http, tenant.clock, {"T": "t"}, **known)
        with patch("integrations.pollers.rollouts.KubernetesClient", client):
            return await poller.fetch(poller.options(**server.options), run)


async def changes_of(tenant, name="payment"):
    recent = await recent_changes(tenant, NOW, NOW + timedelta(hours=1))
    return [change for change in recent if change.target.name == name]


async def reaches_payment(tenant, source, place, rng):
    """Send one thing, and tell whether it now counts for `payment`. What does not is counted."""
    before = len(await changes_of(tenant))
    if source in ALERTS:
        sent = delivery(ALERTS[source](place, rng))
        receipt = await receive_alerts(tenant, (), sent)
        [alert] = alert_senders.read_alerts(sent)
        counts = receipt.accepted and match_service(alert, await tenant.catalogue()) == "payment"
    else:
        if source in CHANGES:
            receipt = await receive_changes(tenant, delivery(CHANGES[source](place, rng)))
        else:
            polled = await poll(tenant, source, POLLED[source](place, rng))
            receipt = await record_changes(tenant, polled.changes)
        counts = len(await changes_of(tenant)) > before
    if not counts and source != "unleash":  # It reads only the environment in its options.
        assert (receipt.accepted, receipt.set_aside) == (0, 1), place
        assert "1 set aside, from " in receipt.warnings[0]
    return bool(counts)


def spelt(names, rng):
    name = rng.choice(("{}", "{}", "{}-eu", "eu_{}", "{}-2")).format(rng.choice(names))
    return rng.choice((str.lower, str.title, str.upper))(name)


SOURCES = [*ALERTS, *CHANGES, *POLLED]


def test_every_source_has_a_sample():
    assert set(ALERTS) == set(alert_senders.SENDERS)
    assert set(CHANGES) == {sender.__name__.split(".")[-1] for sender in change_senders.SENDERS}
    assert {*POLLED, *PLACELESS} == set(POLLERS)


@pytest.mark.parametrize("source", SOURCES)
async def test_with_no_setting_only_production_counts(tenant_with, source):
    tenant, rng = await tenant_with(), Random(source)
    for _ in range(6):
        assert not await reaches_payment(tenant, source, place := spelt(REHEARSALS, rng), rng), (
            place
        )
        place = "production" if source == "unleash" else spelt(PRODUCTION, rng)
        assert await reaches_payment(tenant, source, place, rng), place


@pytest.mark.parametrize("source", SOURCES)
async def test_production_is_one_place_however_the_setting_spells_it(tenant_with, source):
    tenant, rng = await tenant_with(), Random(source)
    for ours in rng.sample(PRODUCTION, 2):
        tenant = replace(tenant, settings=Settings(environment=["eu", ours]))
        assert await reaches_payment(tenant, source, rng.choice(PRODUCTION), rng)
        assert not await reaches_payment(tenant, source, spelt(REHEARSALS, rng), rng)


@pytest.mark.parametrize("source", sorted({*SOURCES} - {"unleash", "PagerDuty"}))
async def test_a_tenant_that_watches_staging_hears_only_staging(tenant_with, source):
    tenant, rng = await tenant_with(environment="staging"), Random(source)
    for _ in range(4):
        assert await reaches_payment(tenant, source, rng.choice(("staging", "stg")), rng)
        assert not await reaches_payment(tenant, source, rng.choice(("dev", "preview")), rng)
        if source != "flux":  # An object's name tells only of a rehearsal.
            assert not await reaches_payment(tenant, source, "production", rng)


@pytest.mark.parametrize("source", ["Alertmanager", "Datadog", "github", "plain", "rollouts"])
async def test_a_catalogue_that_lives_in_dev_still_works(tenant_with, source):
    tenant, rng = await tenant_with(namespace="dev"), Random(source)
    for _ in range(4):
        assert await reaches_payment(tenant, source, "dev", rng)
        assert not await reaches_payment(tenant, source, "staging", rng)


async def test_a_source_that_reads_only_dev_makes_it_watched(tenant_with):
    tenant = await tenant_with(sources={"k": {"type": "rollouts", "namespaces": ["dev"]}})
    assert await reaches_payment(tenant, "rollouts", "dev", Random(1))


async def test_a_namesake_in_another_real_namespace_is_not_the_service(tenant_with):
    tenant, rng = await tenant_with(namespace="shop"), Random(1)
    await record_changes(tenant, (await poll(tenant, "rollouts", rollouts("admin", rng))).changes)
    assert not await changes_of(tenant) and await changes_of(tenant, "admin/payment")
    for labels, service in (
        ({"namespace": "admin", "pod": "payment-7d9c6b5f4-x2k8p"}, None),
        ({"namespace": "admin", "service": "payment"}, None),
        ({"namespace": "shop", "service": "payment"}, "payment"),
        ({"namespace": "monitoring", "service": "payment"}, "payment"),
    ):
        [alert] = alert_senders.read_alerts(delivery({"name": "Errors", "labels": labels}))
        assert match_service(alert, await tenant.catalogue()) == service, labels


@pytest.mark.parametrize(
    ("place", "blamed"), [("prod-us", False), ("Production-EU", True), ("prod", True)]
)
async def test_a_change_explains_only_alerts_from_its_own_place(tenant_with, place, blamed):
    tenant = await tenant_with()
    await receive_changes(tenant, delivery(github(place, Random(1))))
    alerts = alert_senders.read_alerts(delivery({"name": "Errors", "environment": "prod-eu"}))
    assert bool(where_alerts_are(await changes_of(tenant), alerts)) == blamed


async def test_a_preview_is_known_by_its_senders_word_whatever_its_name(tenant_with):
    tenant, rng = await tenant_with(), Random(1)
    for body in (
        github("new-receipts", rng, transient_environment=True),
        gitlab("blue", rng, environment_tier="staging"),
    ):
        assert (await receive_changes(tenant, delivery(body))).set_aside == 1


async def test_a_deployment_that_failed_may_have_gone_live(tenant_with):
    tenant, rng = await tenant_with(), Random(1)
    for body in (github("prod", rng, "failure"), gitlab("prod", rng, status="failed")):
        await receive_changes(tenant, delivery(body))
    await receive_changes(tenant, delivery(github("prod", rng, "pending")))
    first, second = await changes_of(tenant)
    assert str(first) == str(second) == "v2 deployed (reported as failed)"
    assert first.at == parse_instant(AT)


async def test_an_argo_sync_that_went_live_and_failed_is_a_deploy_once(tenant_with):
    tenant = await tenant_with()

    def synced(message="deployment.apps/payment configured", dry=False):
        resources = [{"kind": "Deployment", "status": "Synced", "message": message}]
        result = {"revision": "v3", "resources": resources}
        state = {"phase": "Failed", "startedAt": AT, "operation": {"sync": {"dryRun": dry}}}
        return application(operationState=state | {"syncResult": result})

    for idle in (synced(dry=True), synced("deployment.apps/payment unchanged")):
        assert [c.after for c in (await poll(tenant, "argocd", idle)).changes] == ["v2"]
    first = await poll(tenant, "argocd", synced())
    told = [(c.before, c.after, c.failed) for c in first.changes]
    assert told == [(None, "v2", False), ("v2", "v3", True)]
    again = await poll(tenant, "argocd", synced(), first.state)
    assert again.changes == ()
    for then, expected in (("v2", [("v3", "v2")]), ("v3", [])):
        history = [{"id": n, "revision": v, "deployedAt": AT} for n, v in ((1, "v2"), (2, then))]
        later = await poll(tenant, "argocd", application(history=history), again.state)
        assert [(c.before, c.after) for c in later.changes] == expected


async def test_a_flux_reconcile_that_changed_nothing_is_no_deploy(tenant_with):
    tenant, applied = await tenant_with(), "Service/shop/p created\nDeployment/shop/p configured"
    for body in (
        flux_event("Kustomization", applied),
        {"kind": "config", "service": "payment", "at": "2026-01-05T09:00:10Z"},
        flux_event("Kustomization", applied, at="2026-01-05T09:00:20Z"),
        flux_event("Kustomization", "Finished in 1s", "ReconciliationSucceeded", revision="v3"),
        flux_event("Kustomization", applied, revision="v4", commit_status="update"),
    ):
        await receive_changes(tenant, delivery(body))
    assert [str(change) for change in await changes_of(tenant)] == ["v2 deployed", "config changed"]


@pytest.mark.parametrize(
    ("cause", "live"),
    [
        ("context deadline exceeded", True),
        ("post-upgrade hooks failed: job failed", True),
        ("pre-upgrade hooks failed: timed out waiting for the condition", False),
        ("template: payment/x.yaml: nil pointer", False),
    ],
)
def test_a_failed_helm_upgrade_counts_if_it_was_applied(cause, live):
    message = f"Helm upgrade failed for release shop/payment with chart payment@v2: {cause}"
    found = change_senders.read_changes(
        delivery(flux_event("HelmRelease", message, "UpgradeFailed"))
    )
    assert [change.failed for change in found] == [True] * live


async def test_new_values_for_the_same_chart_are_a_deploy(tenant_with):
    tenant = await tenant_with()
    for second, number in enumerate((7, 7, 8)):
        message = f"Helm upgrade succeeded for release shop/payment.v{number} with chart payment@v2"
        at = f"2026-01-05T09:00:0{second}Z"
        await receive_changes(tenant, delivery(flux_event("HelmRelease", message, "info", at=at)))
    assert [c.summary for c in await changes_of(tenant)] == ["Helm release 7", "Helm release 8"]


async def test_reported_alert_from_staging_is_not_productions(tenant_with, shared):
    folder = shared / "samples/reports/alert-from-other-namespace"
    tenant = await tenant_with(folder / "production.yaml")
    for name, service in (("staging", None), ("production", "api")):
        sent = delivery((folder / f"{name}-alert.json").read_bytes())
        assert (await receive_alerts(tenant, (), sent)).accepted == bool(service)
        assert match_service(*alert_senders.read_alerts(sent), await tenant.catalogue()) == service


@pytest.mark.parametrize(
    ("report", "files", "bodies", "service", "deployed"),
    [
        ("flux-namespace-ignored", "production", "production-event staging-event", "api", "1.4.2"),
        (
            "flux-namespace-ignored",
            "production staging",
            "production-event staging-event",
            "production/api",
            "1.4.2",
        ),
        ("flux-reason-info", "catalogue", "started succeeded", "payment", "1.4.2+3"),
        ("preview-deploy-blamed", "catalogue", "preview production", "payment", "a" * 40),
    ],
)
async def test_reported_changes_give_productions_one_deploy(
    tenant_with, shared, report, files, bodies, service, deployed
):
    folder = shared / "samples/reports" / report
    tenant = await tenant_with(*(folder / f"{name}.yaml" for name in files.split()))
    for name in bodies.split():
        await receive_changes(tenant, delivery((folder / f"{name}.json").read_bytes()))
    found = await changes.latest_on(tenant.store, Target(kind="service", name=service))
    assert [change.after for change in found] == [deployed]


async def test_a_deploy_to_production_finds_its_service_beside_stagings(tenant_with, shared):
    folder = shared / "samples/reports/flux-namespace-ignored"
    tenant = await tenant_with(folder / "production.yaml", folder / "staging.yaml")
    await receive_changes(tenant, delivery(github("prod", Random(1), payload={"service": "api"})))
    assert len(await changes_of(tenant, "production/api")) == 1


async def test_a_rollback_jobs_own_deployment_is_no_deploy_of_the_branch_head(tenant_with):
    tenant = await tenant_with()
    for title, accepted in (("Roll back 0123456789abcdef0123-to-v1", 0), ("Deploy main", 1)):
        body = github("prod", Random(1), ref="v2.0") | {"workflow_run": {"display_title": title}}
        assert (await receive_changes(tenant, delivery(body))).accepted == accepted
    assert [change.ref for change in await changes_of(tenant)] == ["v2.0"]


async def test_where_rollouts_are_read_a_failed_pipeline_is_no_deploy(tenant_with):
    tenant, rng = await tenant_with(sources={"rollouts": {"type": "rollouts"}}), Random(1)
    await record_changes(tenant, (await poll(tenant, "rollouts", rollouts("prod", rng))).changes)
    receipt = await receive_changes(tenant, delivery(github("prod", rng, "failure", sha="v3")))
    assert "whether it went live" in receipt.warnings[0]
    assert [change.after for change in await changes_of(tenant)] == ["v2"]


@pytest.mark.parametrize(
    ("namespace", "service", "fate"),
    [
        ("data-staging", "etl", "watched"),
        ("ab-testing", "experiments", "watched"),
        ("ml-staging", "unheard-of", "in doubt"),
        ("ml-staging", "payment", "set aside"),
        ("shop-staging", "unheard-of", "set aside"),
        ("staging-eu", "unheard-of", "set aside"),
        ("cart-pr-12", "unheard-of", "set aside"),
    ],
)
def test_a_real_namespace_is_told_from_a_staging_twin(namespace, service, fate):
    homes = {"payment": "shop", "etl": "data-staging", "experiments": "ab-testing"}
    services = {name: Service(name=name, namespace=home) for name, home in homes.items()}
    watched = WatchedPlaces(catalogue=Catalogue(services=services))
    body = {"name": "Down", "service": service, "labels": {"namespace": namespace}}
    [alert] = alert_senders.read_alerts(delivery(body))
    doubted = watched.in_doubt(alert, service if service in services else None)
    outside = watched.outside(place_of(alert))
    assert ("in doubt" if doubted else "set aside" if outside else "watched") == fate


def alarm(name, function="payment"):
    trigger = {"Dimensions": [{"name": "FunctionName", "value": function}]}
    return {"AlarmName": name, "NewStateValue": "ALARM", "Trigger": trigger}


def paged(service):
    data = {"id": "P1", "title": "Down", "service": {"summary": service}}
    return {
        "event": {"event_type": "incident.triggered", "resource_type": "incident", "data": data}
    }


def monitor(tags, scope=""):
    return {"monitor_id": "1", "alert_transition": "Triggered", "tags": tags, "scopes": scope}


@pytest.mark.parametrize(
    ("body", "watched"),
    [
        (alarm("staging-payment-5xx"), False),
        (alarm("payment_stg_errors"), False),
        (alarm("Errors", "payment-dev-charge"), False),
        (alarm("Payment errors (staging)"), False),
        (alarm("prod-payment-staging-queue"), True),
        (alarm("data-staging-lag"), True),
        (alarm("Rows wait in staging (tell the dev team)"), True),
        (alarm("dev-portal-5xx", "dev-portal"), True),
        (alarm("device-errors", "doc-qa"), True),
        (paged("payment - QA"), False),
        (paged("Data Staging"), True),
        (monitor("env:prod,env:staging"), True),
        (monitor("env:prod,env:staging", "env:staging"), False),
        ({"name": "Errors", "environment": "integration"}, False),
        ({"name": "Errors", "environment": "-"}, True),
        ({"name": "Errors", "labels": {"namespace": "integration"}}, True),
    ],
)
def test_a_rehearsal_is_known_by_the_names_that_its_sender_has(body, watched):
    kept, _ = WatchedPlaces().sift(alert_senders.read_alerts(delivery(body)))
    assert len(kept) == watched


@pytest.mark.parametrize("name", ["github-pages", "copilot", "pypi", "acceptance", "load-test"])
def test_a_deployment_of_something_else_than_the_service_is_set_aside(name):
    found = change_senders.read_changes(delivery(github(name, Random(1))))
    assert found and not WatchedPlaces().sift(found)[0]


@pytest.mark.parametrize(
    ("changed", "alerting", "blamed"),
    [
        ({"environment": "prod-us"}, {"env": "prod", "region": "eu-west-1"}, False),
        ({"environment": "prod-us"}, {"cluster": "prod-eu"}, False),
        ({"environment": "us-east-1"}, {"env": "prod-eu"}, False),
        ({"cluster": "main-us-east"}, {"region": "us-west-2"}, False),
        ({"region": "eu-west-1"}, {"region": "eu-west-2"}, False),
        ({"region": "eu-west-1"}, {"cloud.region": "eu-west-1"}, True),
        ({"environment": "prod-eu"}, {"region": "europe-west4"}, True),
        ({"environment": "prod-us-west"}, {"cluster": "east-wing"}, True),
    ],
)
def test_regions_stay_apart_whichever_name_gives_them(changed, alerting, blamed):
    found = change_senders.read_changes(delivery({"kind": "deploy", "service": "a", **changed}))
    alerts = alert_senders.read_alerts(delivery({"name": "Errors", "labels": alerting}))
    assert bool(where_alerts_are(found, alerts)) == blamed


def test_flux_says_in_which_region_it_applied():
    event = flux_event("Kustomization", "Deployment/shop/payment configured", region="us-east-1")
    [change] = change_senders.read_changes(delivery(event))
    assert place_of(change).region == "us-east-1"
