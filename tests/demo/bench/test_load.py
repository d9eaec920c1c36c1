import pytest

from demo.bench import load


@pytest.mark.live
@pytest.mark.timeout(300)
async def test_a_short_storm_is_taken_whole_and_grouped(monkeypatch):
    monkeypatch.setattr(load, "CARDS", 1)
    monkeypatch.setattr(load, "COMMANDS", load.COMMANDS[:1])

    figures = await load.measure(seconds=1, past=2)

    assert figures.storm.acknowledged == figures.storm.sent == 1000
    assert figures.storm.grouped_after_seconds is not None
    assert list(figures.start_seconds) == ["topology"]
    assert load.render(figures).row_count == 11
