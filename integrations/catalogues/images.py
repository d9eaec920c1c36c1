"""What a container is, judged by its image."""

import re
from typing import Literal

type Role = Literal["datastore", "queue", "collector", "tracing"]

_PRODUCTS: dict[Role, re.Pattern[str]] = {
    "datastore": re.compile(
        r"postgres(?:ql)?|postgis|pgvector|timescaledb(?:-ha)?|mysql(?:-server)?|mariadb|percona"
        r"|mongo(?:db)?(?:-community-server)?|redis(?:-stack)?(?:-server|-cluster)?|valkey|keydb"
        r"|dragonfly|memcached|cassandra|scylla(?:db)?|cockroach(?:db)?|clickhouse(?:-server)?"
        r"|elasticsearch|opensearch|solr|meilisearch|couchdb|couchbase|neo4j|falkordb|influxdb"
        r"|etcd|(?:cp-)?zookeeper|minio|dynamodb-local|mssql(?:-server)?|qdrant|weaviate"
    ),
    "queue": re.compile(
        r"(?:cp-)?kafka(?:-native)?|cp-server|redpanda|rabbitmq|nats(?:-streaming)?|pulsar|nsqd?"
        r"|activemq(?:-artemis|-classic)?|(?:eclipse-)?mosquitto|emqx|elasticmq|beanstalkd"
    ),
    "collector": re.compile(
        r"(?:[\w-]+-)?(?:opentelemetry|otel)-?col(?:lector)?(?:-contrib|-k8s|-otlp)?|alloy"
        r"|jaeger-(?:agent|collector)|fluent-?bit|fluentd|promtail|telegraf|logstash|filebeat"
        r"|(?:datadog|datadoghq|grafana)[/-]agent|timberio/vector|statsd(?:-exporter)?"
    ),
    "tracing": re.compile(r"jaeger(?:-query)?|jaegertracing/all-in-one|zipkin|grafana/tempo"),
}


def role_of(image: str, service: str) -> Role | None:
    """Whole names only, so `kafka-ui` is no queue. The service's name helps for rebuilt images."""
    path = image.lower().partition("@")[0].split("/")
    path[-1] = path[-1].partition(":")[0]
    vendors = [part for part in path[:-1] if part == "mssql"]
    for name in (path[-1], "/".join(path[-2:]), *vendors, service.lower().replace("_", "-")):
        for role, product in _PRODUCTS.items():
            if product.fullmatch(name):
                return role
    return None
