"""What Ingresses and other routes say: which way in leads to which Services."""

import re
from typing import NamedTuple

from graph.records.base import Record
from integrations.importers.trees import Tree, text_at, texts_at, tree_at, trees_at

_GATEWAY_ROUTES = ("HTTPRoute", "GRPCRoute", "TCPRoute", "TLSRoute", "UDPRoute")
ROUTES = ("Ingress", *_GATEWAY_ROUTES, "VirtualService", "IngressRoute", "Route", "Canary")


class Place(NamedTuple):
    name: str
    namespace: str = ""
    """If it is not the route's own."""


class IngressRoute(Record):
    gateways: tuple[Place, ...] = ()
    ingress_class: str | None = None
    """For a route with no Gateway. It is empty for the cluster's default class."""
    backends: tuple[Place, ...] = ()
    hosts: tuple[tuple[str, Place], ...] = ()
    """Each public name, with each backend that it may lead to."""


def route_in(document: Tree) -> IngressRoute:
    """Read an Ingress, or a route of the Gateway API, Istio, Flagger, Traefik or OpenShift."""
    kind, spec = document.get("kind"), tree_at(document, "spec")
    if kind == "Ingress":
        return _ingress(document)
    gateways, names, controller = [], texts_at(spec, "hostnames"), None
    if kind in _GATEWAY_ROUTES:
        gateways = _places(trees_at(spec, "parentRefs"), "Gateway")
        backends = _places(_within(spec, "rules", "backendRefs"), "Service")
    elif kind == "VirtualService":
        gateways = _istio_gateways(spec)
        routes = (one for key in ("http", "tcp", "tls") for one in _within(spec, key, "route"))
        backends = [Place(text_at(one, "destination.host")) for one in routes]
        names = texts_at(spec, "hosts")
    elif kind == "Canary":
        service = tree_at(spec, "service")
        gateways = _istio_gateways(service) + _places(trees_at(service, "gatewayRefs"), "Gateway")
        backends, names = [Place(text_at(spec, "targetRef.name"))], texts_at(service, "hosts")
    elif kind == "IngressRoute":
        controller, backends = "traefik", _places(_within(spec, "routes", "services"), "Service")
    else:
        targets = [tree_at(spec, "to"), *trees_at(spec, "alternateBackends")]
        controller, backends = "openshift", _places(targets, "Service")
    return IngressRoute(
        gateways=tuple(gateways),
        ingress_class=controller,
        backends=tuple(backends),
        hosts=tuple((name, backend) for name in names for backend in backends),
    )


def _ingress(document: Tree) -> IngressRoute:
    def place(backend: Tree) -> Place:
        return Place(text_at(backend, "service.name") or text_at(backend, "serviceName"))

    spec = tree_at(document, "spec")
    hosts = [
        (text_at(rule, "host"), place(tree_at(path, "backend")))
        for rule in trees_at(spec, "rules")
        for path in trees_at(rule, "http.paths")
    ]
    default = place(tree_at(spec, "defaultBackend") or tree_at(spec, "backend"))
    annotated = tree_at(document, "metadata.annotations").get("kubernetes.io/ingress.class")
    named = text_at(spec, "ingressClassName") or str(annotated or "")
    return IngressRoute(
        ingress_class=named if re.fullmatch(r"[\w.-]+", named) else "",
        backends=tuple(one for one in (default, *(one for _, one in hosts)) if one.name),
        hosts=tuple(hosts),
    )


def _istio_gateways(spec: Tree) -> list[Place]:
    named = (one.rpartition("/") for one in texts_at(spec, "gateways") if one != "mesh")
    return [Place(name, namespace) for namespace, _, name in named]


def _within(spec: Tree, outer: str, inner: str) -> list[Tree]:
    return [one for each in trees_at(spec, outer) for one in trees_at(each, inner)]


def _places(references: list[Tree], kind: str) -> list[Place]:
    return [
        Place(name, text_at(one, "namespace"))
        for one in references
        if (one.get("kind") or kind) == kind and (name := text_at(one, "name"))
    ]
