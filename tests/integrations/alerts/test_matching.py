import pytest

from graph.records.catalogue import Catalogue
from graph.records.services import Service
from graph.records.signals import Alert
from integrations.alerts.matching import match_service

PLAIN = "cart redis redis-cart payment kube-state-metrics redis-exporter prometheus stats-agent"
SERVICES = [
    *(Service(name=name) for name in PLAIN.split()),
    Service(name="fraud-check", aliases=("fraud", "scoring")),
    Service(name="ranker", aliases=("scoring",)),
    Service(name="node-1", kind="host"),
    Service(name="pipeline", collector=True),
]
CATALOGUE = Catalogue(services={service.name: service for service in SERVICES})


def match(labels, name="Slow"):
    pairs = dict(pair.split("=") for pair in labels.split())
    alert = Alert(id="a", fingerprint="f", source="s", name=name, started_at=0, labels=pairs)
    return match_service(alert, CATALOGUE)


@pytest.mark.parametrize(
    ("labels", "service"),
    [
        ("service=Fraud_Check", "fraud-check"),
        ("app.kubernetes.io/name=fraud", "fraud-check"),
        ("job=shop/payment", "payment"),
        ("service=payment job=cart instance=redis:1", "payment"),
        ("service=stats-agent deployment=cart", "cart"),
        ("service=cart deployment=cart-canary", "cart"),
        ("service=prometheus exported_service=cart", "cart"),
        ("pod=redis-cart-7d9c8b6f5d-x2k4p container=redis", "redis-cart"),
        ("pod=redis-cart-0", "redis-cart"),
        ("pod=payment-x2k4p", "payment"),
        ("pod=payment-28391040-x2k4p", "payment"),
        ("job_name=payment-28391040 job=kube-state-metrics", "payment"),
        ("pod=stats-agent-0 exported_pod=cart-0", "cart"),
        ("pod=redis-exporter-x2k4p job=kube-state-metrics", "redis-exporter"),
        ("pod=redis-exporter-x2k4p job=redis-exporter instance=redis-cart:6379", "redis-cart"),
        ("name=/my-shop-redis-cart-1 job=cadvisor", "redis-cart"),
        ("container_name=shop_cart_2", "cart"),
        ("instance=payment.shop.svc.cluster.local:80", "payment"),
        ("instance=http://cart:8080/health job=blackbox", "cart"),
        ("instance=node-1:8080 job=cart", "cart"),
        ("instance=node-1:9100 job=node-exporter", "node-1"),
    ],
)
def test_the_most_specific_label_wins(labels, service):
    assert match(labels) == service


@pytest.mark.parametrize(
    "labels",
    [
        "service=paymnt",
        "service=scoring",
        "team=payment namespace=cart",
        "pod=payment-proxy",
        "pod=payment-worker-x2k4p",
        "pod=payment-gateway-7d9c8b6f5d-x2k4p",
        "pod=old-cart-0",
        "pod=sessions-0 container=redis",
        "pod=sessions-0 service=kube-state-metrics",
        "deployment=sessions service=stats-agent",
        "job=pipeline",
        "job=redis-exporter instance=redis-exporter:9121",
        "instance=payment.example.com:443",
        "instance=[bad",
        "name=shop-old-cart-1 container_label_com_docker_compose_project=shop",
    ],
)
def test_it_never_guesses(labels):
    assert match(labels) is None


def test_an_exporter_matches_an_alert_about_itself():
    assert match("job=kube-state-metrics", "TargetDown") == "kube-state-metrics"
    assert match("job=kube-state-metrics", "KubeStateMetricsListErrors") == "kube-state-metrics"
    assert match("job=prometheus", "PrometheusBadConfig") == "prometheus"
