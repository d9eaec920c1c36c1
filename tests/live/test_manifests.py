"""The Helm chart, as the real helm renders it and the real API server takes it."""

import subprocess

import pytest
import yaml

from bot.settings import load_settings
from tests.live.kubernetes import TOOLS, fetched
from tests.live.kubernetes import kubernetes as kubernetes

pytestmark = pytest.mark.live
DEPLOY = TOOLS.parent / "deploy"
CHART = DEPLOY / "helm/firstcause"


def helm(folder, *arguments):
    command = [fetched("helm", "helm"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, env={"HOME": str(folder)})


def rendered(folder, *values):
    sets = (f"--set={value}" for value in values)
    done = helm(folder, "template", "firstcause", CHART, "-n", "firstcause", *sets)
    assert done.returncode == 0, done.stderr
    return list(filter(None, yaml.safe_load_all(done.stdout)))


def rights(manifests):
    return {
        (one["metadata"].get("namespace"), group, resource, verb)
        for one in manifests
        for rule in one.get("rules", ())
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def shipped(name):
    return rights(yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text()))


def test_by_default_it_only_reads_and_keeps_its_data_and_backups_on_volumes(tmp_path):
    assert helm(tmp_path, "lint", "--strict", CHART).returncode == 0
    manifests = rendered(tmp_path)
    assert rights(manifests) == shipped("reader.yaml")
    assert {verb for *_, resource, verb in rights(manifests) if resource != "pods/log"} == {"list"}
    assert "secrets" not in {resource for *_, resource, _ in rights(manifests)}
    by_kind = {one["kind"]: one for one in manifests}
    spec = by_kind["StatefulSet"]["spec"]
    mounts = [m for one in spec["template"]["spec"]["containers"] for m in one["volumeMounts"]]
    kept = {m["name"] for m in mounts if m["mountPath"] in ("/data", "/backups")}
    assert kept == {claim["metadata"]["name"] for claim in spec["volumeClaimTemplates"]}
    assert kept == {"files", "backups"}
    (file := tmp_path / "firstcause.yaml").write_text(by_kind["ConfigMap"]["data"][file.name])
    assert load_settings(file, {}).sources["cluster"].type == "kubernetes"


def test_it_may_change_only_the_namespaces_that_are_named(tmp_path):
    granted = rights(rendered(tmp_path, "rbac.namespaces={a,b}", "fixes.namespaces={a}"))
    assert {namespace for namespace, *_, verb in granted if verb == "patch"} == {"a"}
    assert {right[1:] for right in shipped("role.yaml")} <= {right[1:] for right in granted}
    everywhere = {resource for namespace, _, resource, _ in granted if not namespace}
    assert everywhere == {"applications", "kustomizations", "helmreleases"}


def test_replicas_with_a_store_each_are_refused(tmp_path):
    done = helm(tmp_path, "template", CHART, "--set=replicas=2")
    assert done.returncode == 1 and "falkordb.enabled" in done.stderr


@pytest.mark.parametrize(
    "values",
    [
        (),
        ("replicas=2", "falkordb.enabled=true", "existingConfigMap=own", "backups.enabled=false"),
        ("externalStore=true", "fixes.namespaces={firstcause}", "fixes.workloads={api}"),
    ],
)
def test_a_real_api_server_accepts_it(kubernetes, tmp_path, values):
    kubernetes.http.post("/api/v1/namespaces", json={"metadata": {"name": "firstcause"}})
    for manifest in rendered(tmp_path, *values):
        group, namespace = manifest["apiVersion"], manifest["metadata"].get("namespace")
        path = f"/{'apis' if '/' in group else 'api'}/{group}"
        path += f"/namespaces/{namespace}" if namespace else ""
        path += f"/{manifest['kind'].lower()}s".replace("cys", "cies")
        made = kubernetes.call("POST", f"{path}?dryRun=All&fieldValidation=Strict", manifest)
        assert made["kind"] == manifest["kind"]


def test_backups_keep_the_last_snapshot_of_each_of_so_many_days(tmp_path):
    (graph := tmp_path / "snapshots/firstcause-default").mkdir(parents=True)
    (tmp_path / "snapshots/firstcause-new").mkdir()
    for stamp in ("20260101T090000Z", "20260102T090000Z", "20260103T090000Z", "20260103T100000Z"):
        (graph / f"{stamp}.backup").write_text(stamp)
        script = ["sh", "-e", CHART / "copy-backups.sh", graph.parent, tmp_path / "kept", "2"]
        subprocess.run(script, check=True)
    assert {path.name: path.read_text() for path in tmp_path.glob("kept/*/*")} == {
        "20260102.backup": "20260102T090000Z",
        "20260103.backup": "20260103T100000Z",
    }
