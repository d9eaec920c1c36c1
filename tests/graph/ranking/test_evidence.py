"""Causes that only spans or logs show, with no metrics and an alert that is ten minutes late."""

import random
from collections import defaultdict
from dataclasses import replace
from datetime import timedelta

import pytest

from graph.ranking.hosts import service_at
from graph.ranking.log_events import find_patterns
from graph.ranking.ranker import rank
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Hint
from graph.records.logs import Logs
from graph.records.services import Service
from graph.records.spans import Spans

LATE, FAULT = 600, 1_800_000_000
EDGES = "web>cart web>pay pay>fraud pay>ledger"
SECONDS = range(-600, LATE + 60, 6)


def traced(faults, *, bare=False, edges=EDGES):
    """Play a request every 6 s. `faults` gives a service its behaviour from time 0 on."""
    columns, luck = defaultdict(list), random.Random(1)
    callees = defaultdict(list)
    for caller, callee in (edge.split(">") for edge in edges.split()):
        callees[caller].append(callee)

    def span(trace, parent, service, operation, start, kind, **more):
        row = {"trace": trace, "id": len(columns["id"]), "parent": parent, "service": service}
        row |= {"operation": operation, "start": FAULT + start, "duration": 0.0, "kind": kind}
        for name, value in (row | {"error": False, "peer": None, "version": None} | more).items():
            columns[name].append(value)
        return row["id"]

    def visit(name, trace, parent, start):
        fault = faults.get(name, {}) if trace > 0 else {}
        canary = "canary" in fault and luck.random() < 0.3
        me = span(trace, parent, name, "/", start, "server", version="v2" if canary else "v1")
        spent = luck.uniform(0.002, 0.004) + fault.get("slow", 0)
        failed = fault.get("fails", False) or (canary and fault["canary"] == "bad")
        for callee in callees[name][: fault.get("calls")] * fault.get("times", 1):
            theirs = faults.get(callee, {}) if trace > 0 else {}
            call = span(trace, me, name, "HTTP GET", start + spent, "client")
            if "." in callee or theirs.get("dead"):
                took, broke = 0.02, bool(theirs)
                columns["peer"][call] = callee if "." in callee else None
            else:
                took, broke = visit(callee, trace, call, start + spent)
            columns["duration"][call] = took = took + 0.001 + theirs.get("delay", 0)
            columns["error"][call] = broke
            spent, failed = spent + took, failed or broke
        columns["duration"][me], columns["error"][me] = spent, failed
        return spent, failed

    for second in SECONDS:
        visit("web", second, None, second)
    if bare:
        for name in ("kind", "error", "peer", "version"):
            del columns[name]
    return Spans(**columns, url="http://jaeger/trace/{trace}")


def logged(*lines):
    """Each is a service, a text, and the times between which it is written every 6 s."""
    usual = [(name, "INFO served order 17", -600, 9999) for name in ("web", "pay", "cart")]
    rows = [
        (name, FAULT + second + part / 1000, text)
        for name, whole, start, end in (*usual, *lines)
        for second in SECONDS
        if start < second < end
        for part, text in enumerate(whole.split("\n"))
    ]
    return Logs(*zip(*rows, strict=True))


@pytest.fixture
def shop(system):
    return system(EDGES).alert("web", after=LATE).change("deploy", "cart", -30)


def causes(diagnosis):
    return [(s.service, s.mechanism, len(s.changes)) for s in diagnosis.suspects if s.cause]


@pytest.mark.parametrize(
    ("faults", "bare", "cause", "words"),
    [
        ({"fraud": {"delay": 0.5}}, True, ("fraud", "network", 0), "lose time on the way"),
        ({"pay": {"slow": 0.5}}, True, ("pay", "slow", 0), "in its own code"),
        ({"pay": {"calls": 1}}, True, ("pay", "errors", 0), "stopped calling ledger"),
        ({"ledger": {"dead": True}}, True, ("ledger", "errors", 0), "do not reach it"),
        ({"fraud": {"fails": True}}, False, ("fraud", "errors", 0), "nothing failing below"),
        ({"cart": {"fails": True}}, False, ("cart", "bad_change", 1), "v2 deployed"),
        ({"web": {"times": 5}}, True, ("web", "overload", 0), "1 → 5 calls for each request"),
    ],
)
def test_spans_show_the_cause(shop, faults, bare, cause, words):
    diagnosis = rank(shop.case(spans=traced(faults, bare=bare)))
    first = diagnosis.suspects[0]
    assert causes(diagnosis) == [cause]
    assert words in first.headline
    assert abs(diagnosis.onset.timestamp() - FAULT) < 15
    assert int(first.trace) > 0
    assert first.trace_url == f"http://jaeger/trace/{first.trace}"


def test_sound_traces_and_old_noise_name_nobody(shop):
    noise = logged(("pay", "ERROR x509: certificate has expired for ledger", -9999, 9999))
    assert causes(rank(shop.case(spans=traced({}), logs=noise))) == []


def test_a_vendor_that_fails_just_after_our_deploy(shop):
    spans = traced({"api.bank.com": {"fails": True}}, edges=f"{EDGES} pay>api.bank.com")
    diagnosis = rank(shop.change("deploy", "pay", -20).case(spans=spans))
    assert causes(diagnosis) == [("api.bank.com", "external", 0)]
    assert diagnosis.observed == (("pay", "api.bank.com"),)


def test_of_three_canaries_only_the_bad_one_is_blamed(shop):
    faults = {"cart": {"canary": "good"}, "pay": {"canary": "bad"}, "fraud": {"canary": "good"}}
    shop.change("deploy", "pay", -40).change("deploy", "fraud", -5)
    diagnosis = rank(shop.case(spans=traced(faults)))
    assert causes(diagnosis) == [("pay", "bad_change", 1)]
    assert "100% on v2, 0% on the rest" in diagnosis.suspects[0].headline


def test_a_canary_is_cleared_when_its_old_pods_fail_too(shop):
    diagnosis = rank(shop.case(spans=traced({"cart": {"canary": "good", "fails": True}})))
    assert causes(diagnosis) == [("cart", "errors", 0)]
    assert "old pods have the trouble" in diagnosis.cleared_changes[0].why


def test_series_alone_are_never_strong_among_several_releases(system):
    sick = {name: {"error_rate": 0.3} for name in ("web", "pay")}
    alone = system(EDGES).measure(sick).alert("web").change("deploy", "pay", -10)
    assert rank(alone.case()).suspects[0].strength == "strong"
    first = rank(alone.change("deploy", "fraud", -15).case()).suspects[0]
    assert (first.service, first.strength) == ("pay", "moderate")
    assert any("fraud changed too" in reason.text for reason in first.reasons)


@pytest.mark.parametrize("bare", [True, False])
def test_a_producer_does_not_call_its_consumer(system, bare):
    count = len(SECONDS)
    spans = Spans(
        trace=[*SECONDS, *SECONDS],
        id=[1] * count + [2] * count,
        parent=[None] * count + [1] * count,
        service=["web"] * count + ["mailer"] * count,
        operation=["mail"] * 2 * count,
        start=[FAULT + s + late for late in (0, 0.5) for s in SECONDS],
        duration=[0.001] * count + [2.0 if s > 0 else 0.02 for s in SECONDS],
        kind=[] if bare else ["producer"] * count + ["consumer"] * count,
    )
    diagnosis = rank(system(EDGES).alert("web", after=LATE).case(spans=spans))
    assert causes(diagnosis) == []
    assert diagnosis.observed == ()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ERROR HikariPool-1 - Connection is not available, request timed out", "pay contention"),
        ("fail: App[0] Unhandled\n      IOException: Read-only file system", "pay disk_full"),
        ("ERROR redis.exceptions.ConnectionError: No connection available.", "pay contention"),
        ("ERROR 401 Client Error: Unauthorized for url: https://a.bank.com", "pay credentials"),
        ("ERROR lookup fruad on 10.0.0.2:53: no such host", "pay routing"),
        ("ERROR QueuePool limit of size 5 overflow 10 reached", "pay contention"),
        ('{"level":50,"msg":"EROFS: read-only file system, open \'/tmp/a\'"}', "pay disk_full"),
        ("ERROR POST https://api.bank.com/v1: 401 Unauthorized", "pay credentials"),
        (
            'level=error msg="Get https://fraud:8443: x509: certificate has expired"',
            "fraud credentials",
        ),
        ("E1230 06:00:01 dial tcp ledger.prod.svc:5432: connection refused", "ledger errors"),
        ("WARN POST https://api.bank.com/v1 returned 503", "api.bank.com external"),
        (
            'ERROR charge failed\nTraceback (most recent call last):\n  File "a.py", line 3, in f\n'
            "    write()\nOSError: [Errno 28] No space left on device",
            "pay disk_full",
        ),
    ],
)
def test_a_new_line_names_the_place_and_the_mechanism(shop, line, cause):
    relayed = ("web", "ERROR call to pay failed: 500", 0, 9999)
    noise = ("cart", "ERROR password authentication failed for user 7", -9999, 9999)
    diagnosis = rank(shop.case(logs=logged(("pay", line, 0, 9999), relayed, noise)))
    assert causes(diagnosis) == [(*cause.split(), 0)]


def test_an_earlier_fault_is_neither_the_cause_nor_a_baseline(shop):
    refused = "ERROR dial tcp fraud:80: connection refused"
    earlier = [("pay", refused, -400, -250), ("cart", "ERROR pool exhausted", -400, -250)]
    diagnosis = rank(shop.case(logs=logged(*earlier, ("pay", refused, 0, 9999))))
    assert causes(diagnosis) == [("fraud", "errors", 0)]
    assert abs(diagnosis.onset.timestamp() - FAULT) < 15


def test_the_alerts_of_a_fault_that_has_cleared_do_not_date_the_next(system):
    shop = system(EDGES).alert("cart", after=-350, status="resolved").alert("web", after=LATE)
    logs = logged(("cart", "ERROR pool exhausted", -400, -250), ("pay", "ERROR disk full", 0, 9999))
    assert causes(rank(shop.case(logs=logs))) == [("pay", "disk_full", 0)]


def test_a_database_is_blamed_for_its_own_connection_limit(shop):
    case = shop.case(logs=logged(("pay", "FATAL: sorry, too many clients already", 0, 9999)))
    services = {**case.catalogue.services, "ledger": Service(name="ledger", kind="datastore")}
    diagnosis = rank(replace(case, catalogue=replace(case.catalogue, services=services)))
    assert causes(diagnosis) == [("ledger", "contention", 0)]


@pytest.mark.parametrize(("after", "first"), [((), "pay"), (("INFO payment done",), "web")])
def test_a_usual_line_that_stops_tells_unless_it_is_reworded(system, after, first):
    lines = [("pay", "INFO charged the card", -9999, 0), *(("pay", a, 0, 9999) for a in after)]
    case = system(EDGES).alert("web", after=LATE).case(logs=logged(*lines))
    assert rank(case).suspects[0].service == first


def test_a_stack_trace_is_one_event_and_a_users_name_makes_no_new_pattern():
    texts = ["ERROR boom", "java.lang.IllegalStateException: no", "\tat a.B.c(B.java:1)"]
    texts += ["Caused by: java.io.IOException: gone", "\t... 3 more"]
    texts += [f"WARN no basket for user {name} today" for name in ("ann", "bo", "cy", "di")]
    logs = Logs(["pay"] * len(texts), [FAULT] * len(texts), texts)
    assert [len(one.rows) for one in find_patterns(logs, FAULT, ())] == [1, 4]


def test_a_secret_in_a_line_stays_off_the_card(shop):
    logs = logged(("pay", "ERROR invalid api key, password=hunter2hunter2", 0, 9999))
    diagnosis = rank(shop.case(logs=logs))
    assert causes(diagnosis) == [("pay", "credentials", 0)]
    assert "hunter2" not in diagnosis.model_dump_json()


def test_a_responders_word_goes_first_and_is_credited(system):
    sick = {name: {"latency": 2.5} for name in ("web", "pay", "risk")}
    shop = system(f"{EDGES} other>risk").measure(sick).alert("web")
    assert rank(shop.case()).suspects[0].service == "pay"
    for hint, words in [
        (Hint(service="risk", by="Ada"), "Ada says that it is the cause"),
        (Hint(service="risk", caller="pay", by="Ada"), "Ada says that pay calls risk"),
    ]:
        first = rank(shop.case(hints=[hint])).suspects[0]
        assert (first.service, first.cause) == ("risk", True)
        assert words in [reason.text for reason in first.reasons]
    word = [Hint(service="cart", by="Ada")]
    assert rank(shop.case(hints=word)).suspects[0].strength == "moderate"
    assert rank(shop.case(hints=word, ruled_out={"cart"})).suspects[0].service == "pay"


def test_a_tracer_that_writes_no_client_spans_blames_no_network(shop):
    whole = traced({"ledger": {"slow": 0.5}}, bare=True)
    kept = [row for row, name in enumerate(whole.operation) if name == "/"]
    columns = ("trace", "id", "service", "operation", "start", "duration")
    spans = Spans(
        parent=[whole.parent[row] and whole.parent[whole.parent[row]] for row in kept],
        **{name: [getattr(whole, name)[row] for row in kept] for name in columns},
    )
    assert causes(rank(shop.case(spans=spans))) == [("ledger", "slow", 0)]


def test_a_new_warning_after_a_release_is_no_fault(shop):
    logs = logged(("cart", "WARN the setting keepalive is deprecated", -20, 9999))
    assert causes(rank(shop.case(logs=logs))) == []


@pytest.mark.parametrize(
    ("host", "service"),
    [
        ("ledger.prod", "ledger"),
        ("ledger.prod.svc.cluster.local:5432", "ledger"),
        ("eu.api.bank.com", "bank"),
        ("api.other.com", None),
    ],
)
def test_a_host_is_matched_to_its_service(host, service):
    kinds = {"api": "service", "ledger": "datastore", "bank": "external"}
    catalogue = Catalogue({name: Service(name=name, kind=kind) for name, kind in kinds.items()})
    assert service_at(catalogue, host) == service


def test_a_service_whose_log_goes_quiet_was_left_by_its_caller(system):
    logs = logged(("fraud", "INFO scored order 3", -9999, 0))
    diagnosis = rank(system(EDGES).alert("fraud", after=LATE).case(logs=logs))
    assert causes(diagnosis) == [("pay", "traffic_drop", 0)]


def test_spans_that_were_exported_twice_count_once(shop):
    once = traced({"ledger": {"slow": 0.5}})
    twice = Spans(**{name: column * 2 for name, column in vars(once).items() if name != "url"})
    assert causes(rank(shop.case(spans=twice))) == [("ledger", "slow", 0)]


def test_a_log_that_begins_after_the_fault_orders_suspects_and_proves_nothing(system):
    whole = logged(("ledger", "no space left on device", -9999, 9999))
    rows = zip(whole.service, whole.time, whole.text, strict=True)
    logs = Logs(*zip(*(row for row in rows if row[1] > FAULT + 300), strict=True))
    first = rank(system(EDGES).alert("web", after=LATE).case(logs=logs)).suspects[0]
    assert (first.service, first.mechanism, first.cause) == ("ledger", "disk_full", False)


@pytest.mark.parametrize("name", ["cart", "web"])
def test_a_release_is_not_blamed_for_an_alert_while_its_traces_are_sound(system, name):
    shop = system(EDGES).alert("web", after=LATE).change("deploy", name, LATE - 60)
    assert causes(rank(shop.case())) == [(name, "bad_change", 1)]
    assert (
        causes(
            rank(replace(shop.case(spans=traced({})), now=shop.case().now + timedelta(minutes=1)))
        )
        == []
    )


def test_a_call_that_is_no_longer_made_is_not_one_that_goes_unanswered(shop):
    whole = traced({"pay": {"calls": 1}}, bare=True, edges="web>pay pay>db.local pay>ledger")
    assert causes(rank(shop.case(spans=whole))) == [("pay", "errors", 0)]
