import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from bot.adapters.mcp import build_server
from bot.tools.registry import TOOLS
from tests.processes import PROGRAM, Program

CALLS = {
    "find_service": ({"name": "payment"}, "team payments"),
    "get_service_health": ({"service": "payment"}, "HighErrorRate"),
    "get_logs": ({"service": "payment"}, "no logs"),
    "get_traces": ({"service": "payment"}, "no traces"),
    "get_cluster_state": ({"service": "payment"}, "no workload"),
    "get_checks": ({"service": "payment"}, "check"),
    "get_dependencies": ({"service": "payment"}, "depends on fraud-check"),
    "get_blast_radius": ({"service": "payment"}, "frontend"),
    "what_if": ({"service": "payment"}, "frontend"),
    "trace_path": ({"source": "frontend", "target": "payment"}, "frontend → checkout → payment"),
    "recent_changes": ({}, "fraud_model_v2 turned on"),
    "get_owner": ({"flag": "fraud_model_v2"}, "Team risk"),
    "who_knows": ({"service": "payment"}, "Nobody"),
    "rank_suspects": ({}, "1. fraud-check"),
    "list_incidents": ({}, "INC-1"),
    "explain_incident": ({}, "4 alerts"),
    "brief_incident": ({"topic": "roles"}, "Nobody leads INC-1"),
    "read_messages": ({}, "no message in INC-1"),
    "find_similar_incidents": ({}, "No past incident"),
    "search_documents": ({"query": "slow"}, "No document"),
    "critical_services": ({}, "PageRank"),
    "topology_health": ({}, "Cycles: none"),
    "change_risk": ({"service": "payment"}, "INC-1 is open"),
    "propose_fix": ({"playbook": "restart", "target": "payment"}, "Nothing has run"),
}


async def test_a_client_calls_every_tool_over_stdio(world, tmp_path):
    await world.open()
    await world.flag_incident()
    config = tmp_path / "settings.yaml"
    config.write_text(
        f"{{data: {world.data}, tenant: '{world.tenant}', actions: {{enabled: true, executors: "
        f"{{shop: {{type: http, url: '{world.shop.control_url}', secret_env: SHOP_SECRET}}}}}}}}"
    )
    program = StdioServerParameters(
        command=PROGRAM, args=["mcp", "--config", str(config)], env=dict(world.bot.environ)
    )
    async with Client(program) as client:
        listed = (await client.list_tools()).tools
        assert [tool.name for tool in listed] == list(TOOLS) == list(CALLS)
        assert [t.name for t in listed if not t.annotations.read_only_hint] == ["propose_fix"]
        for name, (arguments, said) in CALLS.items():
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result.content
            assert said in result.structured_content["summary"]
        wrong = await client.call_tool("get_owner", {"service": "paymnt"})
        assert wrong.is_error and "Did you mean payment" in wrong.content[0].text


async def test_prompts(world):
    await world.open()
    async with Client(build_server(world.bot)) as client:
        names = [prompt.name for prompt in (await client.list_prompts()).prompts]
        assert names == ["investigate", "blast_radius", "postmortem"]
        [message] = (await client.get_prompt("postmortem", {"incident": "INC-7"})).messages
        assert "INC-7" in message.content.text
        with pytest.raises(MCPError, match="service is required"):
            await client.get_prompt("blast_radius")


async def test_serve_offers_it_behind_the_token(tmp_path):
    with Program(tmp_path).serving(FIRSTCAUSE_API_TOKEN="let-me-in") as http:
        assert http.post("/mcp", json={}).status_code == 401
        for mode in ({}, {"mode": "legacy"}):
            async with httpx2.AsyncClient(headers={"Authorization": "Bearer let-me-in"}) as signed:
                transport = streamable_http_client(
                    str(http.base_url.join("/mcp")), http_client=signed
                )
                async with Client(transport, **mode) as client:
                    result = await client.call_tool("list_incidents", {})
            assert result.structured_content["incidents"] == []
    assert http.process.returncode == 0


async def test_the_reading_token_cannot_propose(world):
    await world.open(api_token="all", read_token="reads", webhooks={"token": "sends"})
    url = f"{world.app.url}/mcp"

    async def propose(token):
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as signed,
            Client(streamable_http_client(url, http_client=signed)) as client,
        ):
            offered = {tool.name for tool in (await client.list_tools()).tools}
            result = await client.call_tool("propose_fix", CALLS["propose_fix"][0])
        return set(TOOLS) - offered, "only reads" in result.content[0].text

    assert await propose("reads") == ({"propose_fix"}, True)
    assert await propose("all") == (set(), False)
    sender = {"Authorization": "Bearer sends"}
    assert (await world.http.post(url, json={}, headers=sender)).status_code == 401
