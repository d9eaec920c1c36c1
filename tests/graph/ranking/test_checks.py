from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from graph.ranking.ranker import rank
from graph.records.catalogue import Catalogue
from graph.records.checks import Observation
from graph.records.diagnosis import Case
from graph.records.services import Dependency, Service, Target
from graph.records.signals import Alert, Change

NOW = datetime(2026, 1, 6, 12, tzinfo=UTC)
CHAIN = "web>cart cart>tax tax>rates mail>rates"


def case(outcomes, deploys=(), edges=CHAIN):
    """A person reports web. `deploys` gives each service's minutes before that."""
    links = [Dependency(caller=a, callee=b) for a, b in (e.split(">") for e in edges.split())]
    names = {name for link in links for name in (link.caller, link.callee)}
    report = Alert(id="a", fingerprint="a", source="person", name="", started_at=NOW, service="web")
    return Case(
        catalogue=Catalogue({name: Service(name=name) for name in names}, links),
        alerts=[report],
        now=NOW,
        changes=[
            Change(
                id=name,
                kind="deploy",
                target=Target(kind="service", name=name),
                at=NOW - timedelta(minutes=minutes),
            )
            for name, minutes in dict(deploys).items()
        ],
        observations=[
            Observation(check=f"{name}-sum", service=name, outcome=outcome, at=NOW)
            for name, outcome in outcomes.items()
        ],
    )


def causes(case):
    return [(s.service, s.strength, len(s.changes)) for s in rank(case).suspects if s.cause]


def test_the_deepest_failure_is_blamed_over_closer_releases():
    failing = case(
        {"cart": "failed", "rates": "failed"}, {"rates": 8, "tax": 2, "cart": 1, "web": 1}
    )
    assert causes(failing) == [("rates", "strong", 1)]
    assert rank(failing).suspects[0].path == ("web", "cart", "tax", "rates")
    assert rank(replace(failing, observations=())).suspects[0].service != "rates"


@pytest.mark.parametrize(
    ("service", "seen"),
    [
        ("rates", {"outcome": "not_run"}),
        ("rates", {"outcome": "passed"}),
        ("rates", {"stale": True}),
        ("mail", {}),
    ],
)
def test_only_a_current_failure_on_the_path_counts(service, seen):
    plain = case({service: "failed"}, {"rates": 8, "cart": 1})
    other = replace(plain, observations=[plain.observations[0].model_copy(update=seen)])
    with_it, without = rank(other).suspects, rank(replace(plain, observations=())).suspects
    assert [(s.service, s.score) for s in with_it] == [(s.service, s.score) for s in without]


def test_timing_alone_names_no_cause_until_the_checks_have_answered():
    assert causes(case({"rates": "due"}, {"cart": 1})) == []
    assert causes(case({"rates": "not_run"}, {"cart": 1})) == [("cart", "moderate", 1)]


def test_a_late_report_does_not_clear_the_last_release():
    assert causes(case({"rates": "failed"}, {"rates": 180})) == [("rates", "moderate", 1)]


def test_an_untested_release_below_leaves_doubt_until_it_passes():
    assert causes(case({"cart": "failed"}, {"tax": 2})) == []
    assert causes(case({"cart": "failed"}, {"cart": 3, "tax": 2})) == [("cart", "moderate", 1)]
    tested = case({"cart": "failed", "tax": "passed"}, {"cart": 3, "tax": 2})
    assert causes(tested) == [("cart", "strong", 1)]


def test_a_service_that_is_ruled_out_excuses_nobody():
    both = case({"cart": "failed", "rates": "failed"})
    assert causes(replace(both, ruled_out=frozenset({"rates"}))) == [("cart", "moderate", 0)]


def test_failures_in_a_cycle_do_not_excuse_each_other():
    looped = case({"cart": "failed", "tax": "failed"}, {"tax": 2}, "web>cart cart>tax tax>cart")
    assert causes(looped)[0][0] == "tax"
