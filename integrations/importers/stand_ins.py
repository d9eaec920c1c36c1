"""Workloads that take the place of what an operator runs, or of a chart that is not at hand."""

import re
from collections.abc import Iterator, Sequence

from integrations.importers.trees import Tree, text_at, tree_at

STAND_IN = "firstcause/stands-for"

_OPERATED = {
    ("postgresql.cnpg.io", "Cluster"): ("postgres", ("-rw", "-ro", "-r")),
    ("acid.zalan.do", "postgresql"): ("postgres", ("", "-repl", "-pooler")),
    ("postgres-operator.crunchydata.com", "PostgresCluster"): (
        "postgres",
        ("-primary", "-pgbouncer"),
    ),
    ("k8s.mariadb.com", "MariaDB"): ("mariadb", ("", "-primary")),
    ("mongodbcommunity.mongodb.com", "MongoDBCommunity"): ("mongodb", ("-svc",)),
    ("elasticsearch.k8s.elastic.co", "Elasticsearch"): ("elasticsearch", ("-es-http",)),
    ("dragonflydb.io", "Dragonfly"): ("dragonfly", ("",)),
    ("kafka.strimzi.io", "Kafka"): ("kafka", ("-kafka-bootstrap", "-kafka-brokers")),
    ("rabbitmq.com", "RabbitmqCluster"): ("rabbitmq", ("", "-nodes")),
    ("opentelemetry.io", "OpenTelemetryCollector"): ("otel-collector", ("-collector",)),
}
"""What each operator runs, and what its Services add to the object's name."""
_SAYS_PRODUCT = re.compile(r"db|pg|sql|postgres|database|mongo|elastic|kafka|otel|collector")


def stand_in(metadata: Tree, product: str, arguments: Sequence[str] = ()) -> Tree:
    """Return a Deployment of one container, with the product as its image."""
    name = metadata["name"]
    pod = {"containers": [{"name": name, "image": product, "args": list(arguments)}]}
    annotations = tree_at(metadata, "annotations") | {STAND_IN: product}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata | {"annotations": annotations},
        "spec": {
            "selector": {"matchLabels": {STAND_IN: name}},
            "template": {"metadata": {"labels": {STAND_IN: name}}, "spec": pod},
        },
    }


def operated(document: Tree) -> Iterator[Tree]:
    """Yield the workload and Services that a well-known operator makes of an object."""
    key = text_at(document, "apiVersion").partition("/")[0], text_at(document, "kind")
    if key not in _OPERATED or not (name := text_at(document, "metadata.name")):
        return
    product, suffixes = _OPERATED[key]
    # A database is often given the very name of the application that uses it.
    own = name if "" in suffixes or _SAYS_PRODUCT.search(name) else f"{name}-{product}"
    metadata = tree_at(document, "metadata")
    yield stand_in(metadata | {"name": own}, product)
    for suffix in suffixes:
        named = metadata | {"name": name + suffix}
        yield {"kind": "Service", "metadata": named, "spec": {"selector": {STAND_IN: own}}}
