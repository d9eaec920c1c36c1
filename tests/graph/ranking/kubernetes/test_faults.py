"""Each fault is in `payment`, two calls below a front end that alerts 15 minutes late."""

import random

import pytest

from graph.records.base import rebuilt

FULL = "0/2 nodes are available: 2 Insufficient cpu. preemption: 0/2 nodes are available"
CORDONED = "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) were unschedulable."
FAULTS = {}


def fault(mechanism, words, place="payment"):
    def register(stage):
        FAULTS[stage.__name__] = (stage, place, mechanism, words)
        return stage

    return register


@fault("image_pull", "unable to pull shop/payment:v2")
def bad_image(shop):
    shop.waiting(shop.roll("payment", image="shop/payment:v2"), "ImagePullBackOff")


@fault("image_pull", "its other pods serve on")
def bad_image_in_a_stuck_rollout(shop):
    shop.waiting(shop.roll("payment", stuck=True, image="shop/payment:v2"), "ErrImagePull")


@fault("missing_config", 'secret "keys" not found')
def missing_secret(shop):
    shop.waiting("payment", "CreateContainerConfigError", 'secret "keys" not found')


@fault("missing_config", "rules")
def missing_mount(shop):
    volumes = [{"name": "v", "configMap": {"name": "rules"}}]
    event = "FailedMount", 'MountVolume.SetUp failed for volume "v" : configmap "rules" not found'
    shop.waiting(shop.roll("payment", spec={"volumes": volumes}), "ContainerCreating", event=event)


@fault("missing_config", "the claim data is not bound (storage class fast)")
def unbound_claim(shop):
    claim = {"spec": {"storageClassName": "fast"}, "status": {"phase": "Pending"}}
    shop.add("PersistentVolumeClaim", "data", **claim)
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    pods = shop.roll("payment", spec={"volumes": volumes})
    shop.pending(pods, "0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims.")


@fault("crash_loop", "exit code 1: no such table")
def crash(shop):
    shop.crash(shop.roll("payment", image="shop/payment:v2"), message="starting\nno such table\n")


@fault("crash_loop", "executable file not found")
def bad_command(shop):
    said = 'unable to start container process: exec: "srve": executable file not found in $PATH'
    shop.crash(shop.roll("payment", command=["srve"]), 128, "StartError", message=said)


@fault("crash_loop", "(init container migrate)")
def failing_init_container(shop):
    for pod in shop.waiting(shop.roll("payment", image="p:v2"), "PodInitializing"):
        state = {"waiting": {"reason": "CrashLoopBackOff"}}
        pod["status"]["initContainerStatuses"] = [{"name": "migrate", "state": state}]


@fault("out_of_memory", "at the limit of 64Mi")
def low_memory_limit(shop):
    shop.crash(shop.roll("payment", resources={"limits": {"memory": "64Mi"}}), 137, "OOMKilled")


@fault("probe_failing", "killed for failing the liveness probe")
def liveness_kills(shop):
    event = "Killing", "Container app failed liveness probe, will be restarted"
    shop.crash("payment", 137, lived=55, event=event)


@fault("probe_failing", "failing the readiness probe")
def wrong_readiness_path(shop):
    pods = shop.roll("payment", readinessProbe={"httpGet": {"path": "/redy", "port": 8080}})
    shop.unready(pods, said="Readiness probe failed: HTTP probe failed with statuscode: 404")


@fault("disk_full", "evicted")
def evicted_for_its_own_storage(shop):
    said = "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi."
    for pod in shop.unready("payment"):
        pod["status"] |= {"phase": "Failed", "reason": "Evicted", "message": said}


@fault("unschedulable", "2 Insufficient cpu;")
def too_large_even_for_the_cordoned_node(shop):
    shop.node("node-b", "Ready", "True")["spec"] = {"unschedulable": True}
    shop.pending(shop.roll("payment", resources={"requests": {"cpu": "64"}}), FULL)


@fault("admission", "refused: exceeded quota: compute")
def quota(shop):
    shop.roll("payment", pods=0, image="shop/payment:v2")
    said = 'pods "payment-api-x" is forbidden: exceeded quota: compute, requested: cpu=2'
    refused = {"type": "ReplicaFailure", "status": "True", "message": said}
    shop.find("ReplicaSet", "payment")[-1]["status"] = {"conditions": [refused]}


@fault("unavailable", "scaled")
def scaled_to_zero(shop):
    shop.scale_to_zero("payment")


@fault("routing", "selects app=paymnt, but its pods have app=payment")
def wrong_selector(shop):
    shop.edited(shop.service("payment"))["spec"]["selector"] = {"app": "paymnt"}


@fault("routing", "selects app=catalog")
def selector_of_another_service(shop):
    shop.edited(shop.service("payment"))["spec"]["selector"] = {"app": "catalog"}


@fault("routing", "sends port 80 to 9090, but its pods listen on 8080")
def wrong_target_port(shop):
    shop.edited(shop.service("payment"))["spec"]["ports"][0]["targetPort"] = 9090


@fault("routing", "sends UDP to 8080, a TCP port")
def wrong_protocol(shop):
    shop.edited(shop.service("payment"))["spec"]["ports"][0]["protocol"] = "UDP"


@fault("routing", "serves on 81, but checkout calls it on 80")
def moved_service_port(shop):
    shop.edited(shop.service("payment"))["spec"]["ports"][0]["port"] = 81


@fault("routing", "there is no Service payment")
def deleted_service(shop):
    shop.remove(shop.service("payment"))


@fault("routing", "FRAUD_CHECK_ADDR points at fraud-chek:80")
def wrong_host_that_crashes_its_caller(shop):
    shop.crash(shop.roll("payment", env={"FRAUD_CHECK_ADDR": "fraud-chek:80"}))


@fault("routing", "but the Service fraud-check serves on 80")
def wrong_port_in_a_variable(shop):
    shop.roll("payment", env={"FRAUD_CHECK_ADDR": "fraud-check.shop.svc.cluster.local:8081"})


@fault("node", "is not ready", place="node-a")
def dead_node(shop):
    shop.node("node-a", "Ready", "Unknown")
    for name in ("payment", "orders", "checkout"):
        shop.unready(shop.pods(name)[:1])


@fault("node", "is short of disk; 2 pods evicted", place="node-a")
def node_under_pressure(shop):
    shop.node("node-a", "DiskPressure", "True")
    for name in ("payment", "orders"):
        [pod] = shop.unready(shop.pods(name)[:1])
        pod["status"] |= {"phase": "Failed", "reason": "Evicted", "message": "The node was low"}


@fault("node", "is cordoned; 2 pods can run nowhere else", place="node-b")
def cordoned_node(shop):
    shop.node("node-b", "Ready", "True")["spec"] = {"unschedulable": True}
    shop.pending("payment", CORDONED)


def among_harmless_rollouts_and_an_old_failure(shop):
    for name, at in (("frontend", 600), ("fraud-check", -60), ("catalog", 840)):
        shop.roll(name, at, image=f"shop/{name}:v7")
    shop.workload("recommender", {})
    shop.crash("recommender", restarts=1400)
    shop.roll("frontend", 700, env={"RECOMMENDER_ADDR": "recommender:80"})


def with_failing_callers(shop):
    shop.crash([pod for pod in shop.pods("checkout") if pod["status"]["phase"] == "Running"])
    shop.unready("frontend", 30, "Readiness probe failed: HTTP probe failed with statuscode: 503")


def with_metrics(shop):
    failing = {"error_rate": 0.5}
    sick = {"frontend": failing, "checkout": failing}
    shop.system.measure(sick, until=930, without=["payment"])


def without_events_or_times(shop):
    def timeless(value):
        if not isinstance(value, dict):
            return value
        return {k: v for k, v in value.items() if not str(v).endswith("Z")}

    shop.objects = rebuilt([one for one in shop.objects if one["kind"] != "Event"], timeless)
    shop.remove(*shop.pods("reports"))


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_named_with_its_particulars(shop, name):
    stage, place, mechanism, words = FAULTS[name]
    stage(shop)
    first = shop.rank().suspects[0]
    assert (first.service, first.mechanism, first.cause) == (place, mechanism, True)
    assert words in first.headline


SURROUNDINGS = (
    among_harmless_rollouts_and_an_old_failure,
    with_failing_callers,
    with_metrics,
    without_events_or_times,
)
# A stuck rollout whose old pods serve fails no caller. Only times or Events tell that a probe
# killed a pod, or that a Service moved and not its one caller.
IMPOSSIBLE = {
    ("moved_service_port", without_events_or_times),
    ("bad_image_in_a_stuck_rollout", with_failing_callers),
    ("liveness_kills", without_events_or_times),
}


@pytest.mark.parametrize(
    ("name", "around"),
    [(n, around) for n in FAULTS for around in SURROUNDINGS if (n, around) not in IMPOSSIBLE],
)
def test_fault_is_the_only_cause(shop, name, around):
    stage, place, mechanism, _ = FAULTS[name]
    stage(shop)
    around(shop)
    suspects = shop.rank().suspects
    assert [(s.service, s.mechanism) for s in suspects if s.cause] == [(place, mechanism)]
    assert suspects[0].cause


def test_clutter_alone_is_no_cause(shop):
    assert shop.rank().verdict == "insufficient_evidence"


def test_old_failure_on_the_path_is_listed_but_is_no_cause(shop):
    shop.crash("payment", restarts=1400)
    diagnosis = shop.rank()
    assert diagnosis.verdict == "insufficient_evidence"
    assert diagnosis.suspects[0].service == "payment"


def test_old_failure_does_not_hide_a_release(shop):
    shop.crash("catalog", restarts=1400)
    shop.system.change("deploy", "checkout", 850)
    assert shop.rank().suspects[0].service == "checkout"


def test_pods_that_are_still_starting_are_no_fault(shop):
    shop.unready(shop.roll("payment", 880, stuck=True, image="shop/payment:v2"), 880)
    assert "probe_failing" not in {suspect.mechanism for suspect in shop.rank().suspects}


def test_stuck_rollout_yields_to_an_outage(shop):
    shop.waiting(shop.roll("catalog", stuck=True, image="shop/catalog:v2"), "ImagePullBackOff")
    shop.scale_to_zero("orders")
    assert [suspect.service for suspect in shop.rank().suspects if suspect.cause] == ["orders"]


def test_release_that_crashes_only_for_want_of_its_dependency_is_not_blamed(shop):
    shop.scale_to_zero("fraud-check")
    shop.crash(shop.roll("payment", 300, image="shop/payment:v2"))
    assert [s.service for s in shop.rank().suspects if s.cause] == ["fraud-check"]


def test_cordoned_node_that_strands_nothing_is_no_fault(shop):
    shop.node("node-b", "Ready", "True")["spec"] = {"unschedulable": True}
    assert shop.rank().verdict == "insufficient_evidence"


def test_no_one_of_several_cordoned_nodes_is_the_cause(shop):
    cordoned_node(shop)
    shop.node("node-a", "Ready", "True")["spec"] = {"unschedulable": True}
    causes = [(s.service, s.mechanism) for s in shop.rank().suspects if s.cause]
    assert causes == [("payment", "unschedulable")]


def test_crashing_caller_confirms_a_port_that_is_only_undeclared(shop):
    shop.service("payment")["spec"]["ports"][0]["targetPort"] = 9090
    assert shop.rank().suspects[0].strength == "moderate"
    with_failing_callers(shop)
    first = shop.rank().suspects[0]
    assert (first.service, first.mechanism, first.strength) == ("payment", "routing", "strong")


def test_failure_of_an_hour_ago_yields_to_a_new_one(shop):
    shop.waiting("catalog", "ImagePullBackOff", at=-3600)
    assert shop.rank().suspects[0].service == "catalog"
    missing_secret(shop)
    assert [s.service for s in shop.rank().suspects if s.cause] == ["payment"]


def test_alert_label_chooses_the_namespace(shop):
    shop.system.alerts.clear()
    shop.system.alert("frontend", after=900, labels={"namespace": "shop-staging"})
    assert shop.rank().suspects[0].service in ("orders", "catalog")


def test_stateful_set_is_refused_by_its_events(shop):
    shop.remove(*shop.pods("orders"), *shop.find("ReplicaSet", "orders"))
    orders = shop.deployment("orders")
    orders["kind"] = "StatefulSet"
    said = 'create Pod orders-0 in StatefulSet orders failed error: admission webhook "a" denied it'
    shop.event(orders, "FailedCreate", said)
    first = shop.rank().suspects[0]
    assert (first.service, first.mechanism, first.cause) == ("orders", "admission", True)
    assert first.headline.startswith('its new pods are refused: admission webhook "a" denied it')


def test_address_in_an_unread_namespace_is_only_doubted(shop):
    shop.roll("payment", env={"FRAUD_CHECK_ADDR": "fraud-check.risk.svc:80"})
    first = shop.rank().suspects[0]
    assert (first.service, first.mechanism, first.strength) == ("payment", "routing", "moderate")


def test_unread_services_are_not_called_missing(shop):
    shop.objects = [one for one in shop.objects if one["kind"] != "Service"]
    assert shop.rank().verdict == "insufficient_evidence"


def test_variables_supply_the_links_that_the_graph_lacks(shop):
    shop.system.links.clear()
    shop.crash("fraud-check")
    assert shop.rank().suspects[0].path == ("frontend", "checkout", "payment", "fraud-check")


def test_objects_from_another_time_than_the_alert_still_tell(shop):
    bad_image(shop)
    shop.system.alerts.clear()
    shop.system.alert("frontend", after=90 * 86400)
    first = shop.rank().suspects[0]
    assert (first.service, first.mechanism, first.cause) == ("payment", "image_pull", True)


@pytest.mark.parametrize("name", list(FAULTS)[::3])
def test_mistyped_fields_are_read_as_missing(shop, name):
    FAULTS[name][0](shop)
    chance = random.Random(name)
    odd = [None, 3, -1.5, "x", "9999-99", [], [None, "x"], {}, {"name": []}, True]
    shop.objects = [
        {key: rebuilt(part, lambda v: chance.choice(odd) if chance.random() < 0.04 else v)
         for key, part in one.items()}
        for one in shop.objects
    ]  # fmt: skip
    assert shop.rank().suspects
