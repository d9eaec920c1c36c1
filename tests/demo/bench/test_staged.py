import re
from collections import Counter
from dataclasses import replace
from statistics import median

import pytest

from demo.bench.staged import evidence
from demo.bench.staged.batch import measure
from demo.bench.staged.cluster_faults import plan, playbook_for
from integrations.cases import read_case


def test_a_seed_plans_over_sixty_cluster_faults_with_and_without_a_rollout():
    planned = [(scene, mechanism) for scene, mechanism, _ in plan(5) if mechanism]
    rolled = {mechanism for scene, mechanism in planned if scene.rolled}
    unrolled = {mechanism for scene, mechanism in planned if not scene.rolled}

    assert len(planned) >= 60
    assert min(Counter(mechanism for _, mechanism in planned).values()) >= 3
    assert rolled < unrolled
    assert unrolled - rolled == {"node", "unavailable", "disk_full"}
    for scene, mechanism in planned:
        assert list(scene.clock().phases) == sorted(scene.clock().phases)
        assert playbook_for(scene, mechanism) != "rollback" or scene.rolled


def brief(fault, **options):
    """The fault in six minutes of traffic, with every signal."""

    def set_fault(s):
        s.start, s.alerted, s.now = s.onset - 180, s.onset + 120, s.onset + 180
        return replace(fault(s, **options), needs=("series", "spans", "logs"))

    return evidence.simulate("brief", set_fault)


def rows(table, truth, *, after):
    every = (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))
    return [row for row in every if (row.get("time", row.get("start")) > truth.onset) == after]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (evidence._disk, r"/data/|/var/|space left|readonly"),
        (evidence._vendor, r"{place}\.example"),
        (evidence._certificate, r"{place}.*(?i:expired|valid)|EXPIRED {place}"),
    ],
)
def test_the_telling_line_is_logged_only_after_the_onset(fault, said):
    truth, case = brief(fault)
    pattern = re.compile(said.format(place=truth.places[0]))

    before, after = (
        sum(bool(pattern.search(row["text"])) for row in rows(case["logs"], truth, after=side))
        for side in (False, True)
    )
    assert before == 0
    assert after > 10


def test_a_network_delay_lies_between_a_call_and_the_span_that_serves_it():
    truth, case = brief(evidence._network)

    def lost(after):
        spans = {row["id"]: row for row in rows(case["spans"], truth, after=after)}
        served = [s for s in spans.values() if s["service"] == truth.places[0]]
        calls = [(spans[s["parent"]], s) for s in served if s["parent"] in spans]
        return median(
            a["duration"] - b["duration"] for a, b in calls if a["service"] != b["service"]
        )

    assert lost(after=False) < 0.01 < 0.08 < lost(after=True)


def test_a_flood_shows_in_metrics_and_its_case_is_written_and_diagnosed(tmp_path):
    truth, case = brief(evidence._flood, change="flag")
    rates = case["series"][truth.story.partition(";")[0].split()[-1]]["requests"]["v"]

    figures = measure(lambda _: [(truth, case)], 1, tmp_path)

    file = read_case(tmp_path / "seed-1/brief.json.gz")
    assert min(rates[3:]) > 3 * max(rates[:3])
    assert figures.diagnosed == 1, figures.misses
    assert (file.truth.mechanism, file.truth.fix["playbook"]) == ("overload", "set-flag")
    assert len(file.case.spans) == len(case["spans"]["id"]) > 100
