import asyncio

from bot.incidents import investigation
from bot.incidents.deep_evidence import DeepEvidence, DeepSources
from demo.stage import until
from graph.queries import incidents
from tests.world import alert


async def test_a_storm_is_read_in_turns_and_nothing_is_settled_out_of_turn(world, monkeypatch):
    read, turned_away, answering = [], [], asyncio.Event()
    investigate = investigation.Investigator.investigate

    async def slow(self, tenant, case, *_):
        read.append(case.alerts[0].name)
        await answering.wait()
        return DeepEvidence()

    async def noted(self, incident):
        again = await investigate(self, incident)
        turned_away.append(incident)
        return again

    async def provisional():
        states = await incidents.load_states(world.store, ["open"])
        return [state.investigation.provisional for state in states]

    monkeypatch.setattr(DeepSources, "read", slow)
    monkeypatch.setattr(investigation.Investigator, "investigate", noted)
    monkeypatch.setattr(investigation, "READINGS_AT_ONCE", 1)
    await world.open(logs={"files": {"*": "{service}.log"}}, telemetry={"patience": "0.2s"})
    for name in ("Backup", "Billing"):
        body = {"version": "4", "alerts": [alert(name.lower(), name=name, at=world.clock())]}
        await world.http.post(world.app.url + "/hooks/alerts", json=body)

    await until(lambda: turned_away, "an incident whose turn did not come")
    assert len(read) == 1 and await provisional() == [True, True]

    answering.set()
    await world.settle()
    await world.advance(minutes=1)
    assert set(read) == {"Backup", "Billing"} and await provisional() == [False, False]
