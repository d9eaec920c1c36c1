"""A rollback undoes the change that was blamed, whichever executor carries it out.

Each system is given a history of releases, and answers the real executor from memory.
"""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest

from graph.records.actions import Action, TargetState
from graph.records.services import Target
from graph.records.signals import Alert, Change
from graph.records.time import system_clock
from integrations.executors.interface import Refused, Rehearsal
from integrations.executors.registry import KINDS, build_executor, verbs_of
from integrations.http import HttpReply
from integrations.kubernetes.client import KubernetesClient
from integrations.kubernetes.versions import Release, ReleaseHistory, is_same_version
from playbooks.steps import NoSuchValue, as_target_names_it, check_place, last_good
from tests.integrations.executors.github_stand_in import TOKEN, GitHub
from tests.integrations.executors.test_workflow import FILE, WORKFLOW
from tests.live.kubernetes import workload

PAYMENT = Target(kind="service", name="payment")
START = datetime(2026, 1, 1, tzinfo=UTC)
BEGAN = START + timedelta(days=1)


def reported(tags):
    state = ReleaseHistory([Release(tag, tag, None) for tag in tags]).state("id", str(len(tags)))
    return state.model_dump(include={"identity", "revision", "value", "choices", "rolled_back"})


class Systems:
    """Each method returns an executor's options. `tags` is what has run, oldest first."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch, self.tags, self.failed = folder, monkeypatch, [], False

    def answer(self, request):
        return self.serve(request)

    def command(self):
        return {"state": ["cat", str(self.folder / "state")], "commands": {"rollback": ["true"]}}

    def http(self):
        self.serve = lambda _: httpx.Response(200, json=reported(self.tags) | {"message": "ok"})
        return {"url": "http://127.0.0.1:1", "secret_env": "GITHUB_TOKEN"}

    def argocd(self):
        def serve(request):
            history = [{"id": n, "revision": tag, "source": {}} for n, tag in enumerate(self.tags)]
            status = {"history": history}
            if self.failed:
                result = history.pop() | {"resources": [{"kind": "Rollout", "status": "Synced"}]}
                status["operationState"] = {"phase": "Failed", "syncResult": result}
            metadata = {"name": "payment", "namespace": "argocd", "uid": "id"}
            found = {"metadata": metadata, "spec": {"project": "p"}, "status": status}
            return httpx.Response(200, json=found | {"value": "yes"})

        self.serve = serve
        return {"url": "http://127.0.0.1:1", "token_env": "GITHUB_TOKEN"}

    def _github(self):
        def serve(request):
            github = GitHub({FILE: WORKFLOW, "values.yaml": f"image: {{tag: {self.tags[-1]}}}"})
            for number, tag in enumerate(self.tags, 1):
                failed = self.failed and number == len(self.tags)
                github.deploy(tag, "failure" if failed else "success")
            steps, query = request.url.path.split("/")[4:], request.url.params
            return httpx.Response(200, json=github._answer(request.method, steps, query, {}))

        self.serve = serve
        return {"repository": "acme/deploy", "api_url": "http://127.0.0.1:1"}

    def workflow(self):
        return self._github() | {"workflow": "fix.yml", "environment": "prod-payment"}

    def kubernetes(self):
        def revision(number, tag):
            found = workload("payment", f"payment:{tag}", namespace="shop", uid="id", generation=1)
            found["metadata"] |= {
                "resourceVersion": "1",
                "creationTimestamp": START.isoformat(),
                "ownerReferences": [{"uid": "id", "controller": True}] * bool(number),
                "annotations": {"deployment.kubernetes.io/revision": str(number)},
            }
            return found

        async def send(_, method, path, *__):
            if path.endswith("/deployments/payment"):
                return HttpReply(200, {}, json.dumps(revision(0, self.tags[-1])).encode())
            if path.endswith("/statefulsets/payment"):
                return HttpReply(404, {}, b"{}")
            tags = self.tags if path.endswith("replicasets") else ()
            items = [revision(number, tag) for number, tag in enumerate(tags, 1)]
            return HttpReply(200, {}, json.dumps({"metadata": {}, "items": items}).encode())

        self.monkeypatch.setattr(KubernetesClient, "_send", send)
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "prod-eu", "namespace": "shop"}}],
            "clusters": [{"name": "prod-eu", "cluster": {"server": "http://127.0.0.1:1"}}],
        }
        (self.folder / "kubeconfig").write_text(json.dumps(config))
        return {"kubeconfig": "kubeconfig"}

    def gitops(self):
        return self.kubernetes() | self._github() | {"files": {"*": "values.yaml"}}

    def run(self, tags, failed=False):
        self.tags, self.failed = tags, failed
        (self.folder / "state").write_text(json.dumps(reported(tags)))

    def executor(self, kind, **more):
        return build_executor(
            kind,
            getattr(self, kind)() | more,
            where="test",
            http=httpx.AsyncClient(transport=httpx.MockTransport(self.answer)),
            clock=system_clock,
            environ={"GITHUB_TOKEN": TOKEN + "-long-enough", "PATH": "/usr/bin:/bin"},
            folder=Path(self.folder),
        )


@pytest.fixture
def systems(tmp_path, monkeypatch):
    return Systems(tmp_path, monkeypatch)


def deploy(minute, before, after, **more):
    at, more = START + timedelta(minutes=minute), {"kind": "deploy"} | more
    return Change(id=str(minute), target=PAYMENT, at=at, before=before, after=after, **more)


def offer(state, blamed, *later, began=BEGAN):
    try:
        return last_good(blamed, later, began, state, frozenset())
    except NoSuchValue:
        return None


@pytest.mark.parametrize(
    "kind", [k for k in KINDS if "rollback" in (verbs_of(k, {}) or "rollback")]
)
async def test_a_rollback_goes_to_the_last_good_version_before_the_blamed_one(systems, kind):
    executor, rng, seen = systems.executor(kind), random.Random(2), set()
    for _ in range(20):
        standing, tags, record = ["v0"], ["v0"], []
        for minute in range(1, rng.randint(2, 6)):
            if len(standing) > 1 and rng.random() < 0.25:
                standing.pop()
            else:
                standing.append(f"v{minute}")
            record.append(deploy(minute, tags[-1], standing[-1]))
            tags.append(standing[-1])
        systems.run(tags, failed=rng.random() < 0.4 and tags.count(tags[-1]) == 1)
        state = await executor.read(PAYMENT)
        assert state.value == tags[-1]
        assert offer(state, deploy(9, tags[-1], "v9-staging")) is None
        for number, blamed in enumerate(record):
            later = record[number + 1 :]
            if blamed.after in tags[: number + 1]:
                continue  # That was itself a rollback.
            vague = blamed.model_copy(update={"before": None}) if rng.random() < 0.5 else blamed
            found = offer(state, vague, *later)
            if blamed.after not in standing:
                seen.add("undone")
                assert found is None, (tags, blamed)
                continue
            place = standing.index(blamed.after)
            to, also = found
            assert (to, also) == (standing[place - 1], standing[place + 1 :]), (tags, blamed)
            seen.add("built on" if also else "running")
            if also:
                assert offer(state, vague) is None
                assert offer(state, vague, *later, began=blamed.at) is None
            action = Action(verb="rollback", target=PAYMENT, parameters={"to": to})
            assert await executor.dry_run(action, state)
    assert seen == {"undone", "built on", "running"}


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("1.2.0", "v1.2.0", True),
        ("registry:5000/shop/payment:v2", "v2+abcdef", True),
        ("ab12cd3" + "0" * 33, "sha-ab12cd3", True),
        ("main@sha1:ab12cd3ffff", "ab12cd3", True),
        ("v2+aaaaaa", "v2+bbbbbb", False),
        ("v2-staging", "v2", False),
        ("v1.2", "v1.2.1", False),
        ("20260101", "202601011", False),
    ],
)
def test_versions_are_compared_across_spellings(one, other, same):
    assert is_same_version(one, other) is is_same_version(other, one) is same


def test_a_deploy_with_no_version_is_undone_only_while_it_is_the_newest():
    nameless = deploy(1, None, None, source="metrics")
    assert offer(TargetState(**reported(["v1", "v2"])), nameless) == ("v1", [])
    assert offer(TargetState(**reported(["v0", "v1", "v2", "v1"])), nameless) is None
    assert (
        offer(TargetState(**reported(["v1", "v2", "v3"])), nameless, deploy(2, None, "v3")) is None
    )


def test_another_revision_of_the_blamed_version_is_not_a_good_one():
    state = TargetState(**reported(["v1", "v2+aaaaaa", "v2+bbbbbb"]))
    assert offer(state, deploy(1, None, "v2")) == ("v1", [])


@pytest.mark.parametrize("kind", ["kubernetes", "gitops"])
async def test_a_fix_names_its_cluster_and_goes_to_no_other(systems, kind):
    systems.run(["v1", "v2"])
    executor = systems.executor(kind)
    action = Action(verb="rollback", target=PAYMENT, parameters={"to": "v1"})
    state = await executor.read(PAYMENT)
    assert "shop/payment in cluster prod-eu" in await executor.dry_run(action, state)
    with pytest.raises(Refused, match="proposed for cluster prod-eu"):
        await systems.executor(kind, cluster="prod-us").dry_run(action, state)


@pytest.mark.parametrize(
    ("service", "labels", "cluster", "refusal"),
    [
        ("payment", {"namespace": "shop", "cluster": "eu"}, "gke_acme_prod-eu", None),
        ("checkout", {"namespace": "front"}, "prod-eu", None),
        ("payment", {"namespace": "shop-2"}, "prod-eu", "from namespace shop-2"),
        ("checkout", {"cluster": "prod-us"}, "prod-eu", "from cluster prod-us"),
        ("payment", {"env": "prod"}, "staging", "from production"),
        ("payment", {"env": "prod-us"}, "prod-eu", "from another region"),
        ("payment", {"region": "us-west-2"}, "gke_acme_us-east1_main", "from another region"),
        ("payment", {"region": "eu-west-2"}, "prod-uk", None),
    ],
)
def test_a_fix_lands_only_where_the_alerts_are(service, labels, cluster, refusal):
    state = TargetState(identity="id", revision="1", cluster=cluster, namespace="shop")
    alert = Alert.model_construct(name="Errors", source="test", service=service, labels=labels)
    if refusal:
        with pytest.raises(Refused, match=refusal):
            check_place(PAYMENT, state, [alert])
    else:
        assert check_place(PAYMENT, state, [alert]) is None


def release(after, minutes=0, **more):
    at = START + timedelta(minutes=minutes)
    return Change(id=after, kind="deploy", target=PAYMENT, at=at, after=after, **more)


@pytest.mark.parametrize(
    ("said", "others", "proved"),
    [
        ({}, [], False),
        ({"ref": "v3"}, [], True),
        ({"ref": "v9"}, [], False),
        ({}, [release("v3", -1, source="metrics")], True),
        ({}, [release("v3", 2, source="cluster")], True),
        ({}, [release("v3", -40, source="metrics")], False),
        ({}, [release("v3", -1, source="metrics"), release("b" * 40, -2)], False),
        ({"failed": True}, [release("v3", -1, source="metrics")], False),
    ],
)
def test_a_commit_is_rolled_back_under_a_tag_only_if_they_are_proved_one(said, others, proved):
    state, commit = TargetState(**reported(["v1", "v2", "v3"])), release("a" * 40, **said)
    blamed = as_target_names_it(commit, [commit, *others], state)
    if proved:
        assert last_good(blamed, [], BEGAN, state, frozenset()) == ("v2", [])
    else:
        with pytest.raises(NoSuchValue, match="no longer at aaaa"):
            last_good(blamed, [], BEGAN, state, frozenset())


@pytest.mark.parametrize("kind", ["kubernetes", "http", "command", "argocd", "workflow"])
async def test_only_a_system_that_tries_the_action_out_is_said_to_have_a_dry_run(systems, kind):
    systems.run(["v1", "v2"])
    executor = systems.executor(kind)
    action = Action(verb="rollback", target=PAYMENT, parameters={"to": "v1"})
    said = await executor.dry_run(action, await executor.read(PAYMENT))
    assert isinstance(said, Rehearsal) == (kind in ("kubernetes", "http"))
