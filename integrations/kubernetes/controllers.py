"""Who else writes to a workload, and would undo a change made by hand."""

from http import HTTPStatus

from integrations.argocd import syncs_automatically
from integrations.exchanges import Object, RequestFailed
from integrations.kubernetes.client import Cluster, path_of
from integrations.kubernetes.workloads import Workload

_IN_GIT = "change it in Git (a `gitops` executor opens that pull request for a rollback)"
_KUSTOMIZE = "kustomize.toolkit.fluxcd.io"
_HELM = "helm.toolkit.fluxcd.io"


async def reverter(cluster: Cluster, workload: Workload, argocd_namespace: str) -> str | None:
    """Who would revert an edit, and what to do instead. Raises RequestFailed."""
    for owner in workload.body["metadata"].get("ownerReferences") or ():
        if owner.get("controller"):
            name = f"{owner['kind']} {owner['name']}"
            return f"{name} controls {workload} and would revert this: change that instead"
    return await _argocd(cluster, workload, argocd_namespace) or await _flux(cluster, workload)


async def autoscaler(cluster: Cluster, workload: Workload) -> str | None:
    """The name of its HorizontalPodAutoscaler. Raises RequestFailed."""
    path = path_of("autoscaling/v2", "horizontalpodautoscalers", workload.namespace)
    for found in await cluster.list(path):
        target = found["spec"]["scaleTargetRef"]
        if (target["kind"], target["name"]) == (workload.kind, workload.name):
            return str(found["metadata"]["name"])
    return None


async def _if_readable(cluster: Cluster, path: str) -> Object | None:
    try:
        return await cluster.get(path)
    except RequestFailed as error:
        if error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            return None
        raise


def _unreadable(what: str, workload: Workload) -> str:
    return (
        f"{what} manages {workload} and cannot be read, so it may revert this: {_IN_GIT}, "
        "let the bot read it, or list the service in `despite_gitops`"
    )


async def _argocd(cluster: Cluster, workload: Workload, namespace: str) -> str | None:
    labels = workload.body["metadata"].get("labels") or {}
    tracking = workload.annotations.get("argocd.argoproj.io/tracking-id", "").partition(":")[0]
    certain = tracking or labels.get("argocd.argoproj.io/instance")
    # Helm sets this label too, so alone it counts only if an Application claims the workload.
    if not (instance := certain or labels.get("app.kubernetes.io/instance")):
        return None
    home, _, name = instance.rpartition("_")
    path = path_of("argoproj.io/v1alpha1", "applications", home or namespace, name)
    application = await _if_readable(cluster, path)
    if application is None:
        return _unreadable(f"Argo CD's application {name}", workload) if certain else None
    claimed = certain or any(
        (found.get("kind"), found.get("namespace"), found.get("name"))
        == (workload.kind, workload.namespace, workload.name)
        for found in (application.get("status") or {}).get("resources") or ()
    )
    if claimed and syncs_automatically(application):
        return (
            f"Argo CD syncs {workload} automatically and would revert this: {_IN_GIT}, "
            f"or first run `argocd app set {name} --sync-policy none`"
        )
    return None


async def _flux(cluster: Cluster, workload: Workload) -> str | None:
    marks = (workload.body["metadata"].get("labels") or {}) | workload.annotations
    for group, version, kind, switch in (
        (_KUSTOMIZE, "v1", "Kustomization", "reconcile"),
        (_HELM, "v2", "HelmRelease", "driftDetection"),
    ):
        name, home = marks.get(f"{group}/name"), marks.get(f"{group}/namespace", workload.namespace)
        if not name or marks.get(f"{group}/{switch}", "").lower() == "disabled":
            continue
        path = path_of(f"{group}/{version}", f"{kind.lower()}s", home, name)
        if (found := await _if_readable(cluster, path)) is None:
            return _unreadable(f"Flux's {kind} {name}", workload)
        spec = found.get("spec") or {}
        corrects = group == _KUSTOMIZE or spec.get("driftDetection", {}).get("mode") == "enabled"
        if corrects and not spec.get("suspend"):
            return (
                f"Flux reconciles {workload} and would revert this: {_IN_GIT}, "
                f"or first run `flux suspend {kind.lower()} {name} -n {home}`"
            )
    return None
