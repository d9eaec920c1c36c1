from datetime import datetime

import pytest

from demo.bench.staged.cluster import stage

pytestmark = pytest.mark.live


@pytest.mark.timeout(300)
def test_staged_faults_leave_their_components_events_at_the_storys_onset():
    written_by = {
        "Insufficient cpu": "default-scheduler",
        "no PriorityClass": "replicaset-controller",
    }

    staged = list(stage(1, lambda fault: fault.shows in written_by))

    assert len(staged) == 2
    for truth, case in staged:
        said, event = next(
            (said, one)
            for one in case["kubernetes"]
            for said in written_by
            if one["kind"] == "Event" and said in one["message"]
        )
        first = datetime.fromisoformat(event["firstTimestamp"] or event["eventTime"]).timestamp()
        assert event["involvedObject"]["name"].startswith(truth.places[0])
        assert event["reportingComponent"] == written_by[said]
        assert truth.onset <= first < truth.onset + 60 < truth.at
