import json

import pytest

from demo.scenarios.scenario import load_scenarios
from tests.processes import Program

SCENARIOS = load_scenarios()


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_scenario_ends_in_the_right_fix(name, tmp_path):
    expected = SCENARIOS[name].expected

    done = Program(tmp_path).run("demo", "--scenario", name, "--json")

    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["action"] == (expected.fix and expected.fix.model_dump()), done.stderr
    if expected.suspect:
        assert (result["suspect"], result["mechanism"]) == (expected.suspect, expected.mechanism)
    if expected.fix:
        assert (result["executions"], result["recovered"]) == (1, True)
        assert len(result["refused"]) == 1
        assert result["approved_by"] not in result["refused"]
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_scenario_is_bad_input(tmp_path):
    done = Program(tmp_path).run("demo", "--scenario", "flga")
    assert done.returncode == 2
    assert "flag" in done.stderr
