"""Imports charts and overlays with the real helm, kustomize and kubectl."""

import json
import os
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from bot.catalogue.imports import import_paths
from bot.settings import load_settings
from bot.setup.init import write_files
from graph.catalogue.merge import merge_facts
from graph.records.time import system_clock
from integrations.importers.loader import read_sources
from integrations.importers.rendering import programs
from tests.live.kubernetes import fetched

pytestmark = pytest.mark.live

# Model-labelled from the files: each workload, and what it depends on.
SAMPLES = {
    "boutique-helm": {
        "frontend": "adservice cartservice checkoutservice currencyservice productcatalogservice "
        "recommendationservice shippingservice",
        "checkoutservice": "cartservice currencyservice emailservice paymentservice "
        "productcatalogservice shippingservice",
        "cartservice": "redis-cart",
        "recommendationservice": "productcatalogservice",
        "loadgenerator": "frontend",
    },
    "retail-store": {"ui": "carts catalog checkout orders"},
    "hotel-reservation": {
        "frontend": "consul jaeger",
        "search": "consul jaeger",
        "geo": "consul jaeger mongodb-geo",
        "user": "consul jaeger mongodb-user",
        "recommendation": "consul jaeger mongodb-recommendation",
        "profile": "consul jaeger mongodb-profile memcached-profile-1",
        "rate": "consul jaeger mongodb-rate memcached-rate-1",
        "reservation": "consul jaeger mongodb-reservation memcached-reserve-1",
    },
    "podinfo-overlays": {
        "frontend": "backend cache",
        "backend": "cache",
        "warm-cache": "frontend",
        "backup-daily": "database-replica",
        "rollup-daily": "database-replica",
        "rollup-weekly": "database-replica",
        "database-primary": "",
    },
    "flux-example": {"podinfo": "", "cert-manager": "", "envoy-gateway": ""},
}


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    folders = [str(fetched(name, name).parent) for name in ("helm", "kustomize")]
    monkeypatch.setenv("PATH", os.pathsep.join([*folders, os.environ["PATH"]]))


class Repository:
    def __init__(self, root):
        self.root = root

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else yaml.safe_dump(content)
            (self.root / name).write_text(text)

    def read(self, files=None, path=".", environment=""):
        self.write(files or {})
        before = sorted(self.root.rglob("*"))
        self.reading = read_sources([self.root / path], environment=environment)
        assert sorted(self.root.rglob("*")) == before
        self.catalogue, _ = merge_facts(self.reading.facts)
        self.services = set(self.catalogue.services)
        self.edges = {f"{one.caller}>{one.callee}" for one in self.catalogue.dependencies}
        self.gaps = "\n".join(self.reading.unrendered)
        return self


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "shop")


def deployment(name, url="", image="app"):
    container = {"name": "main", "image": image, "env": [{"name": "PEER_URL", "value": url}]}
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
    head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}}
    return yaml.safe_dump(head | {"spec": {"template": pod}}, width=500)


def chart(folder, name="{{ .Release.Name }}", url="", image="app", **fields):
    head = {"apiVersion": "v2", "name": folder.rpartition("/")[2], "version": "1.0.0"}
    return {
        f"{folder}/Chart.yaml": head | fields,
        f"{folder}/values.yaml": {"url": url, "fullnameOverride": ""},
        f"{folder}/templates/main.yaml": deployment(name, "{{ .Values.url }}", image),
    }


def installer(version, kind, name, **spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def application(name, namespace, **source):
    spec = {"source": source, "destination": {"namespace": namespace}}
    return installer("argoproj.io/v1alpha1", "Application", name, **spec)


PEERS = {"peers.yaml": "---\n".join(map(deployment, ("default-db", "prod-db", "staging-db")))}
OVERLAYS = {
    "base/kustomization.yaml": {"resources": ["web.yaml"]},
    "base/web.yaml": deployment("web", "http://default-db"),
    "tls/kustomization.yaml": {
        "apiVersion": "kustomize.config.k8s.io/v1alpha1",
        "kind": "Component",
        "resources": ["proxy.yaml"],
    },
    "tls/proxy.yaml": deployment("proxy", "http://web"),
    "overlays/prod/kustomization.yaml": {
        "namespace": "shop",
        "resources": ["../../base"],
        "components": ["../../tls"],
        "patches": [{"path": "web.yaml"}],
        "secretGenerator": [{"name": "keys", "envs": ["not-committed.env"]}],
    },
    "overlays/prod/web.yaml": deployment("web", "http://prod-db"),
    "overlays/staging/kustomization.yaml": {
        "namespace": "shop-staging",
        "resources": ["../../base"],
        "patchesStrategicMerge": ["web.yaml"],
    },
    "overlays/staging/web.yaml": deployment("web", "http://staging-db"),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_real_repositories_give_every_workload_and_dependency_and_no_other(shared, name):
    reading = read_sources([shared / "samples/charts" / name])
    catalogue, _ = merge_facts(reading.facts)
    named = catalogue.service_named
    edges = {(named(a), named(b)) for a, callees in SAMPLES[name].items() for b in callees.split()}
    assert {(one.caller, one.callee) for one in catalogue.dependencies} == edges
    assert set(catalogue.services) == {*map(named, SAMPLES[name]), *(b for _, b in edges)}
    assert len(reading.unrendered) == (3 if name == "flux-example" else 0)
    assert all("helm pull" in line for line in reading.unrendered)


@pytest.mark.parametrize(
    ("values", "environment", "callee"),
    [
        ("web/values-{}.yaml", "", "prod-db"),
        ("web/values-{}.yaml", "staging", "staging-db"),
        ("web/envs/{}/values.yaml", "", "prod-db"),
        ("environments/{}/web.yaml", "production", "prod-db"),
        ("web/values-{}.yaml", "qa", "default-db"),
    ],
)
def test_one_environments_values_are_chosen_and_named(repository, values, environment, callee):
    files = {values.format(one): {"url": f"http://{one}-db"} for one in ("prod", "staging")}
    got = repository.read(PEERS | chart("web", url="http://default-db") | files, ".", environment)
    assert got.edges == {f"web>{callee}"}
    said = "nothing for qa" if environment == "qa" else values.format(callee.removesuffix("-db"))
    assert said in got.reading.rendered[-1]


def test_subcharts_are_rendered_once_from_wherever_they_are(repository, tmp_path):
    packed = Repository(tmp_path)
    packed.write(chart("search", "{{ .Release.Name }}-search"))
    needs = [
        {"name": "cart", "alias": "basket", "version": "1.x", "repository": "file://../cart"},
        {"name": "common", "version": "1.0.0", "repository": "oci://registry.invalid"},
        {"name": "search", "version": "1.0.0", "repository": "https://charts.invalid"},
        {"name": "redis", "version": "19.0.0", "repository": "https://charts.invalid"},
        {"name": "kafka", "repository": "https://charts.invalid", "condition": "kafka.enabled"},
    ]
    repository.write(
        chart("shop", '{{ include "common.name" . }}', dependencies=needs)
        | chart("cart", "{{ .Release.Name }}-{{ .Chart.Name }}")
        | {
            "common/Chart.yaml": {"name": "common", "version": "1.0.0", "type": "library"},
            "common/templates/_name.tpl": '{{ define "common.name" }}front{{ end }}',
            "shop/charts/.keep": "",
            "shop/values.yaml": {
                "url": "http://shop-basket",
                "basket": {"url": "redis://shop-redis-master:6379"},
                "kafka": {"enabled": False},
            },
        }
    )
    with tarfile.open(repository.root / "shop/charts/search-1.0.0.tgz", "w:gz") as archive:
        archive.add(tmp_path / "search", "search")
    got = repository.read()
    assert got.services == {"front", "shop-basket", "shop-search", "shop-redis"}
    assert got.edges == {"front>shop-basket", "shop-basket>shop-redis"}
    assert got.catalogue.service_named("basket") == "shop-basket"
    assert got.catalogue.services["shop-basket"].path == str(repository.root / "cart")
    assert got.gaps.endswith("run `helm dependency build` in it to fetch redis")


def test_two_charts_with_a_db_each_keep_their_own(repository):
    files = {}
    for name in ("wiki", "blog"):
        files |= chart(name, url="postgres://db/main")
        files[f"{name}/templates/db.yaml"] = deployment("db", image="postgres")
    assert repository.read(files).edges == {"wiki>wiki/db", "blog>blog/db"}


def test_a_chart_for_many_services_is_rendered_for_each(repository):
    got = repository.read(
        chart("charts/service")
        | {"values/web.yaml": {"fullnameOverride": "web", "url": "http://cart"}}
        | {"values/cart.yaml": {"fullnameOverride": "cart"}}
    )
    assert (got.services, got.edges) == ({"web", "cart"}, {"web>cart"})


def test_a_required_password_is_no_obstacle_and_a_broken_chart_is_named(repository):
    secret = 'kind: Secret\napiVersion: v1\ndata: {k: {{ required "set it" .Values.password }}}'
    got = repository.read(
        chart("web")
        | chart("broken", "{{ .Values.no.such }}")
        | {"web/templates/secret.yaml": secret}
    )
    assert got.services == {"web"}
    assert "broken: it was not rendered: helm says:" in got.gaps
    assert "main.yaml" in got.gaps
    assert "web: placeholders stand for the values that it requires" in got.gaps


@pytest.mark.parametrize("program", ["kustomize", "kubectl"])
def test_the_production_overlay_is_built_with_its_components(
    repository, tmp_path, monkeypatch, program
):
    (tmp_path / program).symlink_to(fetched("kustomize", program))
    monkeypatch.setenv("PATH", str(tmp_path))
    got = repository.read(PEERS | OVERLAYS)
    assert (got.edges, got.gaps) == ({"web>prod-db", "proxy>web"}, "")
    assert got.catalogue.services["web"].namespace == "shop"
    assert got.catalogue.services["web"].path == str(repository.root / "base/web.yaml")
    assert [one.path for one in got.reading.skipped] == [str(got.root / "overlays/staging")]


def test_nothing_is_fetched_and_no_plugin_runs(repository):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        exec_plugin = {"config.kubernetes.io/function": "exec: {path: ./plugin.sh}"}
        repository.write(
            chart("api", dependencies=[{"name": "redis", "repository": url}])
            | {
                "api/values.schema.json": json.dumps({"$ref": f"{url}/schema.json"}),
                "app.yaml": application("api", "shop", path="api", helm={"valueFiles": [url]}),
                "k/kustomization.yaml": {
                    "resources": ["web.yaml", f"{url}/base.yaml", f"{url}/repo.git//base?ref=v1"],
                    "patches": [{"path": f"{url}/patch.yaml"}, {"patch": deployment("remote")}],
                    "configMapGenerator": [{"name": "c", "files": [f"a={url}/a"]}],
                    "helmCharts": [{"name": "nats", "repo": url}],
                    "generators": ["plugin.yaml"],
                    "transformers": ["builtin.yaml"],
                    "namePrefix": "eu-",
                },
                "k/web.yaml": deployment("web"),
                "k/plugin.sh": f"#!/bin/sh\ntouch {repository.root}/ran",
                "k/plugin.yaml": installer("example.com/v1", "Maker", "maker")
                | {"metadata": {"name": "maker", "annotations": exec_plugin}},
                "k/builtin.yaml": {
                    "apiVersion": "builtin",
                    "kind": "PatchTransformer",
                    "metadata": {"name": "patch"},
                    "Path": f"{url}/other.yaml",
                },
            }
        )
        (repository.root / "k/plugin.sh").chmod(0o755)
        got = repository.read()
        server.shutdown()
    assert asked == []
    assert got.services == {"api", "api-redis", "eu-web", "eu-nats"}
    assert f"{url}/base.yaml" in got.gaps
    assert f"helm pull nats --repo {url} --untar" in got.gaps


def test_argo_cd_says_which_release_runs_where_and_with_what(repository):
    generator = {"git": {"directories": [{"path": "overlays/*"}]}}
    template = application("web-{{path.basename}}", "{{path.basename}}", path="{{path}}")
    helm = {"releaseName": "till", "valueFiles": ["$values/envs/live.yaml"]}
    staging = {"parameters": [{"name": "url", "value": "http://staging-db"}]}
    files = (
        PEERS
        | OVERLAYS
        | chart("charts/pay")
        | {
            "envs/live.yaml": {"url": "http://web.shop.svc"},
            "apps/pay.yaml": application("pay", "money", path="charts/pay", helm=helm),
            "apps/pay-staging.yaml": application(
                "pay-staging", "", path="charts/pay", helm=staging
            ),
            "apps/other.yaml": application("other", "", path="deploy", repoURL="https://g/other"),
            "apps/set.yaml": installer(
                "argoproj.io/v1alpha1",
                "ApplicationSet",
                "web",
                generators=[generator],
                template=template,
            ),
        }
    )
    got = repository.read(files)
    assert got.edges == {"till>web", "web>prod-db", "proxy>web"}
    assert got.catalogue.services["till"].namespace == "money"
    assert "deploy is not in this repository; import a checkout of https://g/other" in got.gaps


def test_flux_patches_variables_and_values_reach_the_release(repository):
    flux, git = "toolkit.fluxcd.io/v1", {"kind": "GitRepository", "name": "flux-system"}
    wanted = {"spec": {"chart": "./charts/web", "sourceRef": git}}
    values = [{"kind": "ConfigMap", "name": "web"}]
    files = PEERS | chart("charts/web")
    for one in ("prod", "staging"):
        files[f"clusters/{one}/apps.yaml"] = installer(
            f"kustomize.{flux}",
            "Kustomization",
            "apps",
            path="./apps",
            sourceRef=git,
            targetNamespace=one,
            postBuild={"substitute": {"stage": one}},
        )
    files["apps/web.yaml"] = installer(
        f"helm.{flux}", "HelmRelease", "site", chart=wanted, valuesFrom=values
    )
    files["apps/values.yaml"] = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "web"},
        "data": {"values.yaml": "url: http://${stage}-db"},
    }
    got = repository.read(files)
    assert (got.edges, got.gaps) == ({"site>prod-db"}, "")
    assert got.catalogue.services["site"].namespace == "prod"


def test_helmfile_names_its_releases(repository):
    releases = [
        {"name": "web", "chart": "./service", "values": [{"url": "http://cart"}]},
        {"name": "cart", "chart": "./service"},
    ]
    got = repository.read(chart("service") | {"helmfile.yaml": {"releases": releases}})
    assert (got.services, got.edges) == ({"web", "cart"}, {"web>cart"})


def test_a_chart_that_takes_too_long_is_stopped(repository, monkeypatch):
    monkeypatch.setattr(programs, "TIMEOUT_SECONDS", 0.2)
    endless = "{{ range until 99999 }}{{ range until 99999 }}{{ end }}{{ end }}"
    got = repository.read(chart("web") | {"web/templates/slow.yaml": endless})
    assert "helm did not finish in 0.2 seconds" in got.gaps


def test_init_says_what_it_chose_and_keeps_the_choice(repository):
    repository.write(PEERS | OVERLAYS)
    lines, _ = write_files(repository.root, repository.root / "firstcause.yaml", "staging")
    assert any(line.endswith("overlays/staging") for line in lines if "Kustomize" in line)
    settings = load_settings(repository.root / "firstcause.yaml", {})
    assert settings.sources["files"].options().environment == settings.environment == "staging"


async def test_a_new_choice_replaces_the_old_and_a_failure_loses_nothing(
    repository, store, monkeypatch
):
    async def services(environment=""):
        report = await import_paths(
            store, [repository.root], system_clock(), environment=environment
        )
        return report.counts["services"]

    repository.write(OVERLAYS | chart("api"))
    assert (await services(), await services("staging")) == (3, 2)
    monkeypatch.setenv("PATH", str(fetched("kustomize", "kustomize").parent))
    assert await services("staging") == 2
