import json

import pytest
import yaml

from graph.records.base import BadInput
from graph.records.signals import Alert
from integrations.alerts.matching import match_service


def thing(kind, name, namespace=None, labels=None, **rest):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **rest}


def workload(name, namespace=None, env=None, labels=None, app=None, volumes=None, **container):
    variables = [
        {"name": key, "valueFrom" if isinstance(value, dict) else "value": value}
        for key, value in (env or {}).items()
    ]
    pod = {"containers": [{"name": "main", "image": "app", "env": variables, **container}]}
    template = {"metadata": {"labels": {"app": app or name}}, "spec": pod | {"volumes": volumes}}
    return thing("Deployment", name, namespace, labels, spec={"template": template})


def service(name, app, namespace=None):
    return thing("Service", name, namespace, spec={"selector": {"app": app}})


def manifest(*objects, name="app.yaml"):
    return {name: yaml.safe_dump_all(objects)}


def test_a_service_leads_to_the_workloads_that_it_selects_in_any_file(imported):
    got = imported(
        manifest(workload("web", env={"PAY_URL": "http://pay:80", "DB_HOST": "db"}))
        | manifest(service("pay", "payment"), service("db", "pg"), name="services.yaml")
        | manifest(
            workload("pay-v1", app="payment"),
            workload("pay-v2", app="payment"),
            workload("pg", image="postgres:16"),
            name="more.yaml",
        )
    )
    assert got.edges == {
        ("web", "pay-v1"): "calls",
        ("web", "pay-v2"): "calls",
        ("web", "pg"): "reads_writes",
    }
    assert got.catalogue.service_named("db") == "pg"
    assert got.warnings == ""


def test_addresses_are_found_in_arguments_and_config_maps(imported):
    web = workload(
        "web",
        env={
            "A_URL": {"configMapKeyRef": {"name": "keys", "key": "a"}},
            "NAME": "e",
            "E_URL": "http://$(NAME):80",
        },
        envFrom=[{"configMapRef": {"name": "all"}}, {"configMapRef": {"name": "gone"}}],
        args=["--upstream", "c:8080"],
        volumes=[{"configMap": {"name": "files"}}],
    )
    got = imported(
        manifest(
            web,
            thing("ConfigMap", "keys", data={"a": "http://a", "unused": "http://f"}),
            thing("ConfigMap", "all", data={"B_ADDR": "b:9000"}),
            thing("ConfigMap", "files", data={"n.conf": "proxy_pass http://d;\n# http://f\n"}),
            *map(workload, "abcdef"),
        )
    )
    assert {callee for _, callee in got.edges} == set("abcde")
    assert "ConfigMap gone" in got.warnings


def test_only_a_name_in_two_namespaces_is_qualified(imported):
    calls = {"API_URL": "http://api", "ADMIN_URL": "http://api.admin.svc.cluster.local"}
    got = imported(
        manifest(
            workload("web", "shop", calls),
            workload("jobs", "admin", {"API_URL": "http://api.shop:80", "WEB_URL": "http://web"}),
            workload("api", "shop", labels={"team": "sales"}),
            workload("api", "admin", labels={"example.com/owner": "staff"}),
        )
    )
    assert list(got.services) == ["admin/api", "jobs", "shop/api", "web"]
    assert set(got.edges) == {("web", "shop/api"), ("web", "admin/api"), ("jobs", "shop/api")}
    assert [got.catalogue.team_of(name) for name in ("shop/api", "admin/api")] == ["sales", "staff"]
    assert got.catalogue.service_named("api") is None
    assert got.catalogue.service_named("api", "shop") == "shop/api"


def test_one_service_seen_by_several_sources_is_one_and_the_catalogue_wins(imported):
    got = imported(
        manifest(workload("web", "shop", {"DB_HOST": "orders"}, {"team": "labelled"}))
        | manifest(workload("web"), name="base/web.yaml")
        | {"catalogue.yaml": "services: [{name: Web, team: written}, {name: orders}]"}
        | {"calls.json": '[{"parent": "web", "child": "orders", "callCount": 1}]'}
    )
    assert list(got.services) == ["Web", "orders"]
    assert [link.basis for link in got.catalogue.dependencies] == ["both"]
    assert got.catalogue.team_of("Web") == "written"
    assert "labelled in" in got.warnings


def test_a_namespace_gives_its_owner_and_an_external_name_is_a_service(imported):
    got = imported(
        manifest(
            thing("Namespace", "shop", labels={"team": "sales"}),
            workload("web", "shop", {"DB_HOST": "db", "OTEL_EXPORTER_OTLP_ENDPOINT": "http://t:1"}),
            workload("t", "shop"),
            thing("Service", "db", "shop", spec={"externalName": "db.example.com"}),
        )
    )
    assert got.catalogue.team_of("web") == "sales"
    assert got.services["db"].kind == "external"
    assert got.edges == {("web", "db"): "calls", ("web", "t"): "telemetry"}


def test_a_public_host_is_not_the_workload_that_shares_its_first_label(imported):
    web = workload("web", env={"PAY_URL": "https://stripe.com"})
    assert imported(manifest(web, workload("stripe"), service("stripe", "stripe"))).edges == {}


def test_the_pod_of_a_helm_test_is_no_service(imported):
    probe = thing("Pod", "web-test-connection", spec={"containers": [{"name": "wget"}]})
    probe["metadata"]["annotations"] = {"helm.sh/hook": "test"}
    assert list(imported(manifest(workload("web"), probe)).services) == ["web"]


def test_secrets_are_never_kept(imported):
    web = workload("web", env={"DB_URL": "postgres://app:hunter2@db/x", "TOKEN": "hunter2"})
    got = imported(manifest(web, workload("db"), thing("Secret", "s", stringData={"a": "hunter2"})))
    assert set(got.edges) == {("web", "db")}
    assert "hunter2" not in "".join(got.stored)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_from_kubectl_reads_the_same_however_it_is_saved(imported, encoding):
    pod = thing("Pod", "web-1")
    pod["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet"}]
    items = [workload("web", env={"DB_HOST": "db"}), workload("db"), pod]
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=1)
    got = imported({"all.json": text}, encoding=encoding, newline="\r\n")
    assert (list(got.services), set(got.edges)) == (["db", "web"], {("web", "db")})


@pytest.mark.parametrize(
    ("key", "typed"), [("containers", "contianers"), ("spec", "sepc"), ("metadata", "metdata")]
)
def test_a_misspelt_key_is_named_with_its_line(imported, key, typed):
    text = yaml.safe_dump(workload("web")).replace(f"{key}:", f"{typed}:")
    with pytest.raises(BadInput, match=rf"app\.yaml, line \d+.*{typed}.*did you mean '{key}'"):
        imported({"app.yaml": text})


def test_a_broken_manifest_stops_the_import_and_a_template_does_not(imported):
    head = "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: "
    assert imported({"chart/web.yaml": head + "{{ .Values.name }}"}).services == {}
    with pytest.raises(BadInput, match=r"web\.yaml"):
        imported({"web.yaml": head + "[web"})


@pytest.mark.parametrize(("name", "said"), [("", "no metadata.name"), ("${APP}", "a placeholder")])
def test_a_workload_without_a_name_is_reported(imported, name, said):
    got = imported(manifest(workload(name)))
    assert got.services == {}
    assert f"a Deployment has {said}" in got.warnings


@pytest.mark.parametrize(("base", "overlays"), [("shop", [None]), (None, ["prod", "staging"])])
def test_a_kustomize_patch_is_no_service_of_its_own(imported, base, overlays):
    pod = {"containers": [{"name": "main", "image": "app:2"}]}
    patches = [
        thing("Deployment", "api", namespace, spec=spec)
        for namespace in overlays
        for spec in ({"replicas": 3}, {"template": {"spec": pod}})
    ]
    got = imported(
        manifest(workload("api", base), workload("web", base, env={"API_URL": "http://api"}))
        | manifest(*patches, name="patches.yaml")
    )
    assert (list(got.services), list(got.edges)) == (["api", "web"], [("web", "api")])


@pytest.mark.parametrize(
    ("labels", "meant"),
    [
        ({"deployment": "api", "namespace": "admin"}, "admin/api"),
        ({"pod": "api-7d9f8b6c5d-x2k4q", "namespace": "shop"}, "shop/api"),
        (
            {"pod": "api-7d9f8b6c5d-x2k4q", "namespace": "a", "exported_namespace": "shop"},
            "shop/api",
        ),
        ({"destination_workload": "api", "destination_workload_namespace": "shop"}, "shop/api"),
        ({"deployment": "api", "namespace": "other"}, None),
        ({"instance": "api.shop.svc:8080"}, "shop/api"),
        ({"service": "api"}, None),
    ],
)
def test_an_alert_picks_between_namesakes_by_its_namespace(imported, labels, meant):
    got = imported(manifest(workload("api", "shop"), workload("api", "admin")))
    alert = Alert(id="a", fingerprint="f", source="s", name="Slow", started_at=0, labels=labels)
    assert match_service(alert, got.catalogue) == meant


@pytest.mark.parametrize(
    ("claim", "meant"),
    [("uploads", "web"), ("hot-tier-orders-db-2", "orders-db"), ("data-orders-db-0", None)],
)
def test_an_alert_on_a_claim_lands_on_the_workload_that_mounts_it(imported, claim, meant):
    web = workload("web", volumes=[{"persistentVolumeClaim": {"claimName": "uploads"}}])
    db = workload("orders-db") | {"kind": "StatefulSet"}
    db["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "hot-tier"}}]
    labels = {"persistentvolumeclaim": claim, "job": "kubelet", "namespace": "shop"}
    alert = Alert(id="a", fingerprint="f", source="s", name="Full", started_at=0, labels=labels)
    assert match_service(alert, imported(manifest(web, db)).catalogue) == meant


@pytest.mark.parametrize(
    ("urls", "kind"),
    [
        (["jdbc:postgresql://own:5432/a"], "datastore"),
        (["postgresql+asyncpg://u:p@own/a", "own:5432"], "datastore"),
        (["mongodb://own:10260/?tls=true"], "datastore"),
        (["amqps://own"], "queue"),
        (["redis://own:6379", "http://own"], "service"),
        (["own:5432"], "service"),
    ],
)
def test_an_image_of_one_s_own_is_known_by_the_protocol_that_all_speak_to_it(imported, urls, kind):
    env = {f"N{number}_URL": url for number, url in enumerate(urls)}
    compose = {"services": {"web": {"image": "a", "environment": env}, "own": {"image": "b"}}}
    files = manifest(workload("web", env=env), workload("own"))
    files |= {"compose.yaml": yaml.safe_dump(compose)}
    for name in files:
        assert imported(files, name).services["own"].kind == kind


def test_flagger_s_primary_is_the_workload_that_it_copies(imported):
    def as_run(name, env):
        primary = workload(f"{name}-primary", "prod", env)
        primary["metadata"]["ownerReferences"] = [{"apiVersion": "flagger.app/v1beta1"}]
        ways = {"": "-primary", "-primary": "-primary", "-canary": ""}
        services = (service(name + way, name + to, "prod") for way, to in ways.items())
        return workload(name, "prod", env), primary, *services

    spec = {"targetRef": {"name": "web"}, "service": {"gateways": ["mesh", "edge/public-gateway"]}}
    got = imported(
        manifest(
            *as_run("web", {"API_URL": "http://api:9898"}),
            *as_run("api", {"DB_HOST": "pg-primary"}),
            workload("pg-primary", "prod"),
            thing("Canary", "web", "prod", spec=spec),
        )
    )
    assert set(got.edges) == {("public-gateway", "web"), ("web", "api"), ("api", "pg-primary")}
    assert len(got.services) == 4 and got.catalogue.service_named("api-primary") == "api"


def test_one_name_in_two_namespaces_is_nothing_to_warn_of(imported):
    got = imported(manifest(workload("api", "shop"), workload("api", "blog")))
    assert (list(got.services), got.warnings) == (["blog/api", "shop/api"], "")


def test_a_chart_repository_s_password_is_not_in_the_command_that_pulls_it(imported):
    chart = {"name": "wiki", "repo": "https://me:hunter2@charts.example.com"}
    got = imported({"kustomization.yaml": yaml.safe_dump({"helmCharts": [chart]})})
    assert "helm pull wiki" in got.warnings and "hunter2" not in got.warnings
