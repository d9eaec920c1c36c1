import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

from structlog.testing import capture_logs

from bot.app import in_background
from bot.work.leading import lead_when_free
from demo.stage import until
from graph.queries import leadership


async def test_a_dead_leaders_lease_is_not_waited_out_but_a_live_ones_is_kept(store):
    await leadership.hold(store, "killed", timedelta(hours=1))
    leaders = asyncio.Queue()

    def replica(name):
        @asynccontextmanager
        async def duties():
            leaders.put_nowait(name)
            yield

        return in_background(lead_when_free(store, duties))

    async with replica("first"):
        assert await asyncio.wait_for(leaders.get(), 10) == "first"
        with capture_logs() as logs:
            async with replica("second"):
                await until(lambda: logs, "the second to find its place")
    assert logs[0]["event"].startswith("standing by") and leaders.empty()
