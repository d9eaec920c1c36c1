"""The HTTP client that the bot's parts share."""

import httpx


def shared_client() -> httpx.AsyncClient:
    return httpx.AsyncClient(transport=_OnFirstUse())


class _OnFirstUse(httpx.AsyncBaseTransport):
    """Most commands send no request, and loading TLS would be a tenth of their time.

    It holds a whole client because only a client reads the proxy variables.
    """

    def __init__(self) -> None:
        self._client: httpx.AsyncClient | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        self._client = self._client or httpx.AsyncClient()
        return await self._client.send(request, stream=True)

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()
