"""Routes, shared settings, operators, names and the choice of environment, without any program."""

import json
from pathlib import PurePath

import pytest

from integrations.importers.containers import consumes
from integrations.importers.rendering.environments import EnvironmentChoice
from tests.integrations.importers.test_kubernetes import manifest, service, thing, workload


def config(name, data):
    return thing("ConfigMap", name, data=data)


def ingress(host, *backends, **spec):
    paths = [{"backend": {"service": {"name": name}}} for name in backends]
    return thing(
        "Ingress", host, spec={"rules": [{"host": host, "http": {"paths": paths}}], **spec}
    )


def trace(*peers):
    """Return a trace in which each peer, a name and its resource's attributes, calls the next."""
    batches = []
    for number, (name, more) in enumerate(peers, start=1):
        said = {"service.name": name, **more}
        attributes = [{"key": k, "value": {"stringValue": v}} for k, v in said.items()]
        span = {"traceId": "a" * 32, "spanId": f"{number:016}", "parentSpanId": f"{number - 1:016}"}
        batches.append({"resource": {"attributes": attributes}, "scopeSpans": [{"spans": [span]}]})
    return {"trace.json": json.dumps({"resourceSpans": batches})}


@pytest.mark.parametrize(
    ("environment", "paths", "chosen"),
    [
        ("", "o/dev o/staging o/production", "o/production"),
        ("", "o/prod-eu o/prod-us o/dev-eu o/preprod o/local", "o/prod-eu o/prod-us"),
        ("", "o/dev o/staging", "o/staging"),
        ("", "a/prod a/qa b/qa b/dev", "a/prod b/dev"),
        ("", "dev-portal prod-tools link-preview-api", "dev-portal link-preview-api prod-tools"),
        ("", "chart examples/one tests/two", "chart"),
        ("stg", "o/dev o/staging o/production", "o/staging"),
        ("prod-eu", "o/prod-eu o/prod-us", "o/prod-eu"),
    ],
)
def test_one_environment_is_chosen_in_each_folder(environment, paths, chosen):
    found = EnvironmentChoice(environment).choose([PurePath(path) for path in paths.split()])
    assert " ".join(map(str, found)) == chosen


@pytest.mark.parametrize(
    ("path", "rank"),
    [
        ("prod/link-preview", 0),
        ("prod/otel-demo", 0),
        ("charts/drone-ci", 1),
        ("prod/api-staging", 2),
        ("dev/api", 3),
    ],
)
def test_a_product_is_not_taken_for_an_environment(path, rank):
    assert EnvironmentChoice().rank(path.split("/")) == rank


def test_a_missing_program_is_named_with_how_to_get_it(imported, monkeypatch):
    monkeypatch.setenv("PATH", "")
    got = imported(
        manifest(workload("web"), name="base/web.yaml")
        | {"base/kustomization.yaml": "resources: [web.yaml]"}
        | {"prod/kustomization.yaml": "namespace: shop\nresources: [../base]"}
        | {"api/Chart.yaml": "name: api", "api/values.yaml": "services: {a: {image: b}}"}
    )
    assert {name: one.namespace for name, one in got.services.items()} == {"web": "shop"}
    assert "helm is not on PATH; install it with `brew install helm`" in got.warnings
    assert "read as they are, since kustomize or kubectl is not on PATH" in got.warnings


def test_a_route_is_an_edge_from_its_controller_or_else_from_outside(imported):
    rules = [{"backendRefs": [{"name": "cart"}, {"name": "web", "kind": "Bucket"}]}]
    got = imported(
        manifest(
            *map(workload, ("web", "cart", "admin")),
            workload("edge", image="registry.k8s.io/ingress-nginx/controller:v1"),
            ingress("shop.example.com", "web", "gone", ingressClassName="nginx"),
            ingress("admin.example.com", "admin", ingressClassName="alb"),
            thing("HTTPRoute", "cart", spec={"parentRefs": [{"name": "public"}], "rules": rules}),
        )
    )
    assert set(got.edges) == {("edge", "web"), ("ingress-alb", "admin"), ("public-gateway", "cart")}
    assert got.services["public-gateway"].kind == "external"


def test_a_public_name_leads_to_its_backend_only_where_it_is_called(imported):
    got = imported(
        manifest(
            workload("web", env={"PAY_API_URL": "https://pay.example.com/v1"}),
            workload("pay", env={"SITE_URL": "https://shop.example.com"}),
            ingress("pay.example.com", "pay"),
            ingress("shop.example.com", "web"),
        )
    )
    assert [edge for edge in got.edges if edge[0] != "ingress"] == [("web", "pay")]


def test_shared_settings_give_each_service_only_its_own_store(imported):
    env = {"A_HOST": "eu-cart-db", "B_HOST": "eu-user-db", "C_HOST": "eu-cache"}
    stores = (workload(name, image="postgres") for name in env.values())
    got = imported(manifest(workload("eu-cart", env=env), workload("eu-user", env=env), *stores))
    assert set(got.edges) == {
        (f"eu-{name}", store)
        for name in ("cart", "user")
        for store in (f"eu-{name}-db", "eu-cache")
    }


def test_a_list_of_everyones_addresses_is_no_edge(imported):
    names, take = ("cart", "pay", "web"), [{"configMapRef": {"name": "all"}}]
    book = config("all", {f"{name}_URL": f"http://{name}" for name in (*names, "auth")})
    got = imported(manifest(book, workload("auth"), *(workload(n, envFrom=take) for n in names)))
    assert set(got.edges) == {(name, "auth") for name in names}
    assert "cart, pay and web are all given each other's addresses" in got.warnings


@pytest.mark.parametrize(
    ("volume", "mount"),
    [
        ({"configMap": {"name": "files", "items": [{"key": "a.conf"}]}}, {}),
        ({"configMap": {"name": "files"}}, {"subPath": "a.conf"}),
        ({"projected": {"sources": [{"configMap": {"name": "files"}}]}}, {"subPath": "a.conf"}),
    ],
)
def test_only_the_files_that_are_mounted_count(imported, volume, mount):
    web = workload("web", volumes=[{"name": "v", **volume}], volumeMounts=[{"name": "v", **mount}])
    files = config("files", {f"{name}.conf": f"proxy_pass http://{name};" for name in "ab"})
    assert list(imported(manifest(web, files, *map(workload, "ab"))).edges) == [("web", "a")]


def test_what_an_operator_runs_is_a_service_at_its_addresses(imported):
    database = thing("Cluster", "cart") | {"apiVersion": "postgresql.cnpg.io/v1"}
    kafka = thing("Kafka", "kafka") | {"apiVersion": "kafka.strimzi.io/v1beta2"}
    cart = workload(
        "cart",
        env={"KAFKA_BROKERS": "kafka-kafka-bootstrap.messaging:9092"},
        args=["until pg_isready -q -h cart-rw; do sleep 1; done"],
    )
    assert imported(manifest(database, kafka, cart)).edges == {
        ("cart", "cart-postgres"): "reads_writes",
        ("cart", "kafka"): "publishes",
    }


@pytest.mark.parametrize(
    ("name", "command", "expected"),
    [
        ("tasks", "celery -A shop worker -l info", True),
        ("mail-worker", "", True),
        ("jobs", "bundle exec sidekiq", True),
        ("tasks", "celery -A shop beat", False),
        ("web", "gunicorn --workers 4 --worker-class gevent shop:app", False),
        ("web", "gunicorn -k uvicorn.workers.UvicornWorker shop:app", False),
    ],
)
def test_a_worker_is_taken_to_consume(name, command, expected):
    assert consumes(name, {}, command.split()) is expected


def test_a_guessed_kind_says_so_until_a_source_states_it(imported):
    env = {"BROKER_URL": "amqp://rabbitmq"}
    files = manifest(workload("rabbitmq"), workload("worker", env=env), workload("web", env=env))
    stated = "services: [{name: web, depends_on: [{name: rabbitmq, kind: consumes}]}]"
    for more, expected in (
        ({}, ("publishes", True, ("kubernetes",))),
        ({"catalogue.yaml": stated}, ("consumes", False, ("catalogue", "kubernetes"))),
    ):
        links = imported(files | more).catalogue.dependencies
        got = [(one.kind, one.guessed, one.sources) for one in links]
        assert got == [expected, ("consumes", True, ("kubernetes",))]


def test_one_workload_with_many_names_is_one_service(imported):
    env = {"OTEL_RESOURCE_ATTRIBUTES": "service.namespace=store,service.name=basket"}
    labels = {"app.kubernetes.io/instance": "eu"}
    entity = "apiVersion: backstage.io/v1alpha1\nkind: Component\nmetadata: {name: cart}\nspec: "
    got = imported(
        manifest(workload("eu-cart", "shop", env, labels), service("cart-http", "eu-cart", "shop"))
        | {"catalog-info.yaml": entity + "{type: service, owner: buyers}"}
        | trace(("basket", {"service.namespace": "store"}))
    )
    assert list(got.services) == ["cart"]
    assert {"eu-cart", "cart-http", "basket"} <= set(got.services["cart"].aliases)


def test_a_short_name_never_joins_two_workloads_or_crosses_namespaces(imported):
    labels = {"app.kubernetes.io/instance": "eu"}
    got = imported(
        manifest(workload("eu-api", "shop", None, labels), workload("eu-pay", "shop", None, labels))
        | manifest(workload("api", "admin", {"PAY_URL": "http://pay"}), name="admin.yaml")
    )
    assert (list(got.services), got.edges) == (["api", "eu-api", "eu-pay"], {})


@pytest.mark.parametrize("place", [{}, {"k8s.namespace.name": "prod"}])
def test_two_opentelemetry_namespaces_keep_their_own_api(imported, place):
    got = imported(trace(*(("api", {"service.namespace": n, **place}) for n in ("shop", "admin"))))
    assert list(got.edges) == [("shop/api", "admin/api")]


def test_an_opentelemetry_namespace_is_no_second_place(imported):
    peers = ((name, {"service.namespace": "store"}) for name in ("web", "api"))
    got = imported(manifest(workload("api", "prod")) | trace(*peers))
    assert (list(got.services), list(got.edges)) == (["api", "web"], [("web", "api")])
    assert got.services["api"].namespace == "prod"
