"""The nodes and zones that an alert's labels name."""

from graph.records.signals import Alert

_LABELS = {
    **dict.fromkeys(("node", "nodename", "node_name", "kubernetes_node", "k8s_node_name"), "node"),
    **dict.fromkeys(("hostname", "host_name", "kubernetes_io_hostname"), "node"),
    **dict.fromkeys(("zone", "az", "availability_zone", "cloud_availability_zone"), "zone"),
    **dict.fromkeys(("topology_kubernetes_io_zone", "label_topology_kubernetes_io_zone"), "zone"),
}


def places_of(alert: Alert) -> dict[str, str]:
    """`node` or `zone`, by name."""
    return {
        value: _LABELS[label]
        for key, value in alert.labels.items()
        if value and (label := key.replace(".", "_").replace("/", "_").lower()) in _LABELS
    }
