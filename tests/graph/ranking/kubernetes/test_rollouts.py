import json

import pytest

from graph.ranking.kubernetes import with_cluster
from graph.records.manifests import without_secrets
from playbooks.definitions import load_playbooks
from playbooks.treatments import first_fix


def changes(shop):
    found = with_cluster(shop.case()).changes
    return [(c.kind, c.target.name, c.before, c.after, c.at.timestamp() % 1000) for c in found]


def fix(shop):
    found = first_fix(shop.rank(), shop.case(), load_playbooks(()))
    return found and (found.playbook.name, found.target.name, found.replicas)


def test_card_shows_what_the_rollout_changed_and_offers_to_undo_it(shop):
    shop.crash(shop.roll("payment", resources={"limits": {"memory": "64Mi"}}), 137, "OOMKilled")
    first = shop.rank().suspects[0]
    assert (first.strength, first.differences) == ("strong", ("memory limit 512Mi → 64Mi",))
    assert fix(shop) == ("rollback", "payment", None)


def test_scaling_to_zero_is_undone_to_the_old_size(shop):
    shop.scale_to_zero("payment")
    assert fix(shop) == ("scale", "payment", 2)


def test_workload_that_may_always_have_been_off_gets_no_button(shop):
    shop.scale_to_zero("payment")
    shop.objects.pop()  # Its Event.
    assert (shop.rank().suspects[0].strength, fix(shop)) == ("moderate", None)


def test_dead_route_gets_no_button(shop):
    shop.roll("payment", env={"FRAUD_CHECK_ADDR": "nowhere:80"})
    assert fix(shop) is None


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"image": "shop/payment:v2"}, "image v1 → v2"),
        ({"image": "shop/paymnt:v1"}, "image shop/payment:v1 → shop/paymnt:v1"),
        ({"env": {"WORKERS": "4"}}, "env WORKERS none → 4"),
        ({"env": {"DB_PASSWORD": "second-hunter2"}}, "env DB_PASSWORD changed"),
        ({"args": ["--token", "second hunter2"]}, "arguments added"),
        ({"spec": {"nodeSelector": {"disk": "ssd"}}}, "node selector disk none → ssd"),
        (
            {"livenessProbe": {"httpGet": {"path": "/up", "port": 8080}}},
            "liveness probe path /live → /up",
        ),
    ],
)
@pytest.mark.parametrize("redacted", [False, True])
def test_differences_are_in_plain_words_and_hold_no_secret(shop, edit, said, redacted):
    password = edit.get("env", {}).get("DB_PASSWORD", "first-hunter2")
    shop.crash(shop.roll("payment", **edit), message=f"cannot sign in with {password}")
    shop.objects = without_secrets(shop.objects) if redacted else shop.objects
    diagnosis = shop.rank()
    assert diagnosis.suspects[0].differences == (said,)
    assert "hunter2" not in diagnosis.model_dump_json()


def test_reported_rollout_is_not_doubled_and_gets_its_differences(shop):
    shop.crash(shop.roll("payment", image="shop/payment:v2"))
    shop.system.change("deploy", "payment", 100, to="4be1f09")
    assert changes(shop) == [("deploy", "payment", None, "4be1f09", 100)]
    assert shop.rank().suspects[0].differences == ("image v1 → v2",)


def test_rollback_is_dated_by_its_pods_and_not_by_its_old_replica_set(shop):
    shop.roll("payment", 10, image="shop/payment:v2")
    shop.roll_back("payment", 700)
    assert changes(shop) == [
        ("deploy", "payment", "v1", "v2", 10),
        ("deploy", "payment", "v2", "v1", 700),
    ]


def test_scaling_down_is_a_change_unless_an_autoscaler_did_it(shop):
    said = "Scaled down replica set payment-api-r1 to 2 from 6"
    shop.event(shop.deployment("payment"), "ScalingReplicaSet", said, 10)
    assert changes(shop) == [("scale", "payment", "6", "2", 10)]
    autoscaler = {"kind": "HorizontalPodAutoscaler", "metadata": {"name": "payment-api"}}
    shop.event(autoscaler, "SuccessfulRescale", "New size: 2", 10)
    assert changes(shop) == []


def test_own_fix_and_another_namespace_add_no_change(shop):
    shop.roll("payment", 10, image="shop/payment:v2")
    shop.edited(shop.deployment("payment"), 10, manager="firstcause")
    shop.namespace = "shop-staging"
    shop.roll("catalog", image="shop/catalog:v2")
    assert changes(shop) == []


def pod(**container):
    return {"kind": "Pod", "spec": {"containers": [container]}}


def variable(name, value):
    return pod(env=[{"name": name, "value": value}])


@pytest.mark.parametrize(
    "holder",
    [
        *(
            variable(n, "hunter2")
            for n in ("DB_PASS", "PGPASSWORD", "stripeKey", "SECRET_KEY_BASE")
        ),
        variable("DATABASE_URL", "postgres://app:hun/ter2@x@db:5432/shop"),
        variable("SENTRY", "https://hunter2@sentry.example/1"),
        variable("DSN", "app:hunter2@tcp(db:3306)/shop"),
        variable("CONNECTION", "Server=db;Pwd=hunter2;"),
        variable("JAVA_OPTS", "-Xmx1g -Ddb.pass=hunter2"),
        variable("SETTINGS", '{"apiKey": "hunter2"}'),
        variable("VENDOR", "A8f3hunter2K91xQ7zzP04mm"),
        pod(args=["--password=hunter2"]),
        pod(args=["redis-server", "--requirepass", "a hunter2"]),
        pod(command=["sh", "-c", "mysql -u root -phunter2 && curl -u me:hunter2 x"]),
        pod(livenessProbe={"httpGet": {"httpHeaders": [{"name": "X-Auth", "value": "hunter2"}]}}),
        {
            "metadata": {
                "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
            }
        },
        {"kind": "Secret", "data": {"a": "hunter2"}},
    ],
)
def test_secret_is_removed(holder):
    once = without_secrets([holder])
    assert "ter2" not in json.dumps(once)
    assert without_secrets(once) == once


@pytest.mark.parametrize(
    "holder",
    [
        variable("AUTH_URL", "http://auth:8080/login"),
        variable("TOKEN_SERVICE_ADDR", "tokens:8080"),
        variable("KEYCLOAK_REALM", "shop"),
        pod(image="shop/token:1.2.3", args=["--port", "8080", "two words"]),
    ],
)
def test_plain_setting_is_kept(holder):
    assert without_secrets([holder]) == [holder]
