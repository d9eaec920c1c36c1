import asyncio

from demo.slack.stage import SlackStage
from tests.processes import Program


async def test_doctor_finds_a_tenant_s_token_that_is_for_another_workspace(tmp_path):
    (tmp_path / "firstcause.yaml").write_text("tenants: {acme: {prefix: A_, workspace: T0OTHER}}")
    async with SlackStage() as stage:
        own = {f"A_{name}": value for name, value in stage.environ.items()}
        program = Program(tmp_path, FIRSTCAUSE_TENANT="acme", **own)
        done = await asyncio.to_thread(
            program.run, "doctor", "--json", FIRSTCAUSE_LISTEN="127.0.0.1:0"
        )
    assert "but the allow-list names T0OTHER" in done.stdout
    assert "Check the network" not in done.stdout
