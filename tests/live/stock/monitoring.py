"""A real Prometheus, Alertmanager and node-exporter, labelled as kube-prometheus-stack does."""

from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.live.servers import alertmanager, binary, prometheus, server
from tests.live.stock.exporters import exporters
from tests.live.stock.kubelet import NODE
from tests.processes import free_port

RULES = Path(__file__).with_name("rules.yml")
# Not the CPU: other tests can fill that, and the node would then rightly be blamed.
COLLECTORS = ("filesystem", "meminfo", "uname")


def node_exporter(folder, port):
    command = [
        binary("prometheus-node-exporter", "node_exporter"),
        f"--web.listen-address=127.0.0.1:{port}",
        "--web.disable-exporter-metrics",
        "--collector.disable-defaults",
        *(f"--collector.{name}" for name in COLLECTORS),
    ]
    return server(command, folder / "node-exporter.log", f"http://127.0.0.1:{port}/metrics")


def job(name, port, path="/metrics", **labels):
    """Return a scrape whose series get these labels, where they have none of their own."""
    return {
        "job_name": name,
        "honor_labels": True,
        "metrics_path": path,
        "static_configs": [{"targets": [f"127.0.0.1:{port}"], "labels": labels}],
    }


def exporter_job(name, port, **labels):
    own = {"namespace": "monitoring", "pod": f"{name}-6d8f7c9b54-x7k2p", "container": name}
    return job(name, port, service=name, endpoint="http", **own, **labels)


def alerting(folder, port, webhook):
    """Run Alertmanager, with every alert going to the URL `webhook`."""
    routing = {
        "route": {
            "receiver": "firstcause",
            "group_by": ["namespace"],
            "group_wait": "1s",
            "group_interval": "1s",
        },
        "receivers": [{"name": "firstcause", "webhook_configs": [{"url": webhook}]}],
    }
    return alertmanager(folder, port, yaml.safe_dump(routing))


@contextmanager
def monitoring(kubelet, folder, alerts):
    """Run Prometheus and its exporters, and yield its URL. `alerts` is Alertmanager's port."""
    port, node = free_port(), free_port()
    with exporters(kubelet) as imitated, node_exporter(folder, node):
        path = "/metrics/cadvisor"
        own = {"namespace": "kube-system", "service": "kubelet", "endpoint": "https-metrics"}
        config = {
            "global": {
                "scrape_interval": "1s",
                "evaluation_interval": "1s",
                "external_labels": {"prometheus": "monitoring/k8s"},
            },
            "rule_files": [str(RULES)],
            "alerting": {
                "alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{alerts}"]}]}]
            },
            "scrape_configs": [
                exporter_job("kube-state-metrics", imitated),
                exporter_job("node-exporter", node, instance=NODE),
                job("kubelet", imitated, path, metrics_path=path, node=NODE, **own),
                {"job_name": "pods", "file_sd_configs": [{"files": [str(kubelet.targets)]}]},
            ],
        }
        with prometheus(folder, port, yaml.safe_dump(config)):
            yield f"http://127.0.0.1:{port}"
