import asyncio

import httpx
import pytest

from integrations.exchanges import NeverSent, NoReply, exchange


async def ask(answer, url="http://server.test/?key=hunter2"):
    transport = httpx.MockTransport(answer)
    async with httpx.AsyncClient(transport=transport, follow_redirects=True) as http:
        return await exchange(http, "GET", url, seconds=0.2)


async def test_a_redirect_is_handed_back_and_not_followed():
    reply = await ask(lambda request: httpx.Response(302, headers={"Location": "/elsewhere"}))
    assert (reply.status, reply.is_success) == (302, False)


async def test_a_reply_that_trickles_is_given_up_on():
    async def drops():
        while True:
            yield b"x"
            await asyncio.sleep(0.01)

    with pytest.raises(NoReply, match=r"within 0\.2 s"):
        await ask(lambda request: httpx.Response(200, content=drops()))


@pytest.mark.parametrize(
    ("error", "kind"), [(httpx.ConnectError, NeverSent), (httpx.ReadError, NoReply)]
)
async def test_a_failure_says_whether_it_was_sent_and_quotes_nothing(error, kind):
    def fail(request):
        raise error(str(request.url))

    with pytest.raises(NoReply) as raised:
        await ask(fail)
    assert raised.type is kind and "hunter2" not in str(raised.value)
