from datetime import timedelta

import pytest

from bot.assistant import models
from bot.assistant.models import ModelError, endpoints
from bot.settings import AssistantSettings, ModelSettings
from bot.setup.api_keys import check_models
from demo.claude import Fail, Say
from graph.queries import runs
from graph.records.runs import Step


@pytest.fixture
def chats():
    return []


async def rest_after(bot, *faults):
    [endpoint] = endpoints(bot.settings.assistant, bot.environ)
    for fault in faults:
        await models.start_cooldown(bot, endpoint, fault)
    left = (await runs.cooldowns(bot.store))[endpoint.id].until - bot.clock()
    return pytest.approx(left.total_seconds(), abs=4)


async def test_requests_that_fail_together_count_as_one_fault(world, keyed):
    bot, limited = await keyed(), ModelError("rate_limit", "HTTP 429")
    assert await rest_after(bot, *[limited] * 4) == 20
    await world.advance(seconds=21)
    assert await rest_after(bot, limited) == 40


async def test_a_later_fault_does_not_cut_short_the_wait_that_was_asked_for(keyed):
    faults = (
        ModelError("rate_limit", "HTTP 429", retry_after=600),
        ModelError("overloaded", "HTTP 529"),
    )
    assert await rest_after(await keyed(), *faults) == 600


async def test_time_spent_working_does_not_use_up_a_runs_patience(keyed):
    bot = await keyed(patience="90s")
    await rest_after(bot, ModelError("overloaded", "HTTP 529"))

    def steps(worked):
        began = bot.clock() - timedelta(seconds=100)
        return [
            Step(run="r", number=0, kind="prompt", at=began),
            Step(run="r", number=1, kind="fault", reason="overloaded", at=began),
            Step(run="r", number=2, kind="reply", at=bot.clock(), seconds=worked),
        ]

    with pytest.raises(models.ModelsBusy):
        await models.choose_model(bot, bot.environ, steps(worked=95))
    with pytest.raises(models.NoModelAnswer, match="overloaded"):
        await models.choose_model(bot, bot.environ, steps(worked=5))


async def ask(bot):
    [endpoint] = endpoints(bot.settings.assistant, bot.environ)
    messages = [{"role": "user", "content": "Ready?"}]
    await models.request(endpoint, bot.environ, {"system": "s", "tools": []}, messages, last=True)


async def test_a_400_about_money_or_a_workspace_is_told_from_a_bad_request(keyed, claude):
    bot = await keyed()
    for message, kind in {
        "Your credit balance is too low to access the Anthropic API.": "billing",
        "You have reached your specified workspace API usage limits.": "billing",
        "anthropic-workspace-id is required when authenticating with this key": "workspace",
        "messages: roles must alternate": "rejected",
    }.items():
        claude.play(Fail(400, message=message))
        with pytest.raises(ModelError) as refused:
            await ask(bot)
        assert refused.value.kind == kind
    claude.play(Fail(400, message="anthropic-workspace-id is required"))
    [finding] = [finding async for finding in check_models(bot)]
    assert "ANTHROPIC_WORKSPACE_ID" in finding.fix
    assert set(claude.workspaces_seen) == {None}


async def test_the_workspace_goes_with_anthropics_key_and_to_no_other_server(world, keyed, claude):
    world.environ["ANTHROPIC_WORKSPACE_ID"] = "wrkspc_1"
    bot = await keyed()
    claude.play(Say("Yes"))
    await ask(bot)
    assert claude.workspaces_seen == ["wrkspc_1"]
    chain = [{"name": "a", "base_url": claude.url}, {"name": "b", "workspace": "wrkspc_2"}]
    found = endpoints(AssistantSettings(models=chain), bot.environ)
    assert [endpoint.workspace for endpoint in found] == ["", "wrkspc_2"]


def test_by_default_a_request_and_a_run_have_time_for_the_longest_reply():
    settings = AssistantSettings()
    for model in settings.models:
        assert model.max_tokens / 50 < model.seconds_to_reply < settings.time.total_seconds()
    assert ModelSettings(name="a", timeout="7s").seconds_to_reply == 7
