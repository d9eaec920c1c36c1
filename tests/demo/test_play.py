import json
import re
from datetime import timedelta

import pytest

from bot.cards.postmortem import markdown
from bot.reports.postmortem import draft_postmortem, postmortem_facts
from demo.company import company
from demo.play import look_back, play
from demo.scenarios.scenario import load_scenarios
from demo.show import Terminal
from demo.slack.stage import SlackStage
from demo.stage import until
from graph.queries import incidents
from tests.processes import Program

SCENARIOS = load_scenarios()


def check_round(name, result, told=""):
    expected = SCENARIOS[name].expected
    assert result["action"] == (expected.fix and expected.fix.model_dump()), told
    if expected.suspect:
        assert (result["suspect"], result["mechanism"]) == (expected.suspect, expected.mechanism)
    if expected.fix:
        assert (result["executions"], result["recovered"]) == (1, True)
        assert len(result["refused"]) == 1
        assert result["approved_by"] not in result["refused"]


# The postmortem's test plays and checks the one that is left out.
@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != "flag"])
def test_each_scenario_ends_in_the_right_fix(name, tmp_path):
    done = Program(tmp_path).run("demo", "--scenario", name, "--json")

    assert done.returncode == 0, done.stderr
    check_round(name, json.loads(done.stdout), done.stderr)
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_scenario_is_bad_input(tmp_path):
    done = Program(tmp_path).run("demo", "--scenario", "flga")
    assert done.returncode == 2
    assert "flag" in done.stderr


async def test_the_postmortem_holds_what_three_people_said_and_no_more(tmp_path):
    async with SlackStage() as stage, company([stage], tmp_path) as running:
        result = await play(running, SCENARIOS["flag"], terminal := Terminal(stderr=True))
        await look_back(running, result, terminal)
        bot = running.app.bot
        facts = await postmortem_facts(bot, await incidents.load_state(bot.store, result.incident))
        posted = "\n".join(post.text for post in stage.posts())
        await stage.command("risk-1", "lesson INC-1 Load-test models")
        [edited] = await until(
            lambda: [p for p in stage.posts() if "Lesson\nLoad-test" in p.text and p.pictures],
            "the edit, with its chart",
        )
        assert edited.text.startswith("Postmortem") and edited.pictures == 1
    check_round("flag", result.model_dump())
    text = re.sub(r"\[([\w ]+)\]\(http[^)]+\)", r"<\1>", markdown(draft_postmortem(facts)))
    parts = dict(part.split("\n", 1) for part in text.split("\n## ")[1:])

    def quotes(heading):
        return re.findall(r"<([\w ]+)>: “(.*?)”", parts[heading])

    tickets = ("Fulfilment Two", "Support has 14 tickets from customers whose orders went wrong.")
    purge = ("Platform Two", "I purged the CDN cache by hand. It did not help.")
    status = ("Platform One", "The status page now says that we are investigating.")
    assert (quotes("Impact"), quotes("What was tried")) == ([tickets], [purge])
    assert quotes("Timeline (UTC)") == [tickets, purge, status]
    assert text.count("“") == 5 and all(
        f"{a}: “{b}”" in posted for a, b in (tickets, purge, status)
    )
    today = facts.remarks[-1].at.date()
    friday, tomorrow = today + timedelta((4 - today.weekday()) % 7), today + timedelta(1)
    assert parts["Follow-ups"].strip().splitlines() == [
        f"- Proposed: add a synthetic test of checkout (Platform One, due Fri {friday}), "
        "from <Platform Two>",
        f"- Proposed: answer those tickets (Fulfilment Two, due {tomorrow:%a} {tomorrow}), "
        "from <Fulfilment Two>",
    ]
    named = {person.name for person in running.shop.people if person.name in text}
    assert named == {"Fulfilment Two", "Platform Two", "Platform One", "Risk One"}
    assert "Lead: Platform One" in parts["People"] and parts["Lesson"].strip() == "None yet."
    assert (
        [line for line in parts["What was tried"].splitlines() if "what worked" in line]
        == [line for line in parts["What was tried"].splitlines() if "fraud_model_v2 off" in line]
        != []
    )
    assert re.search(r"\d+ requests failed at frontend: \d+% of", parts["Summary"])
    assert "```mermaid" in parts["Cause"]
