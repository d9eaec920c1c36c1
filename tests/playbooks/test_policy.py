import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from bot.cards.card import Card
from bot.cards.fixes import fix_blocks
from graph.queries import authority, proposals
from graph.records.base import BadInput
from graph.records.incidents import Event
from graph.records.proposals import SHIPPED_PLAYBOOKS, Freeze, Handover, grants_needed
from graph.records.services import Target
from integrations.parsing import parse_yaml, validate
from playbooks.approval import is_frozen
from playbooks.definitions import load_playbooks
from playbooks.escalation import page
from playbooks.execution import run
from playbooks.policy import Policy
from playbooks.requests import request_fix

PAYMENT, FLAG = Target(kind="service", name="payment"), Target(kind="flag", name="payment")


def policy(text):
    return validate(Policy, parse_yaml(text, "settings"), "settings")


async def card(world):
    bot = world.bot
    blocks = fix_blocks(await world.state(), await bot.catalogue(), bot.clock(), None, False)
    return str(Card(tuple(blocks)))


def under(fixes, text):
    changed = policy(text)
    update = {name: getattr(changed, name) for name in changed.model_fields_set}
    return replace(fixes, policy=fixes.policy.model_copy(update=update))


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ("enabled: true", [PAYMENT, FLAG]),
        ("allow:", []),
        ("allow: []", []),
        ("allow: [{services: []}]", []),
        ("allow: [{services: ['pay*']}]", [PAYMENT]),
        ("allow: [{playbooks: [restart]}]", [PAYMENT, FLAG]),
        ("allow: [{services: [payment], playbooks: [scale]}, {flags: ['*']}]", [FLAG]),
    ],
)
def test_only_an_absent_allow_list_allows_everything(text, allowed):
    assert [t for t in (PAYMENT, FLAG) if not policy(text).forbids({"restart"}, [t])] == allowed


def test_an_executor_whose_list_was_emptied_serves_nothing():
    assert policy("executors: {all: {type: http, services: []}}").executor_for(PAYMENT) is None


@pytest.mark.parametrize(
    ("window", "begins", "ends"),
    [
        ("from: fri 16:00, until: Monday 8:00", "2026-03-27 15:00", "2026-03-30 06:00"),
        ("from: sat, until: sun", "2026-01-02 23:00", "2026-01-04 23:00"),
        ("from: sun, until: sun", "2026-01-03 23:00", "2026-01-04 23:00"),
        ("from: 2026-12-24, until: 2026-12-26", "2026-12-23 23:00", "2026-12-26 23:00"),
        (
            "from: 2026-07-01 18:00, until: 2026-07-01T20:00Z",
            "2026-07-01 16:00",
            "2026-07-01 20:00",
        ),
    ],
)
def test_a_scheduled_freeze_follows_its_zone(window, begins, ends):
    [freeze] = policy(f"freezes: [{{{window}, timezone: Europe/Berlin}}]").freezes
    start, end = (datetime.fromisoformat(at).replace(tzinfo=UTC) for at in (begins, ends))
    tick = timedelta(seconds=1)
    held = [bool(freeze.at(at)) for at in (start - tick, start, end - tick, end)]
    assert held == [False, True, True, False]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("freezes: [{from: fri, until: 2026-01-01, timezone: UTC}]", "both be dates"),
        ("freezes: [{from: 2026-02-01, until: 2026-01-01, timezone: UTC}]", "come after"),
        ("freezes: [{from: fri, until: mon, timezone: Mars}]", "timezone"),
        ("freezes: [{from: fri 25:00, until: mon, timezone: UTC}]", "fri 16:00"),
        ("freezes: [{from: fri, until: mon, timezone: UTC, except: [undo]}]", "no playbook undo"),
        ("second_approver: [rolback]", "no playbook rolback"),
        ("playbooks: missing", "no such folder"),
    ],
)
def test_a_policy_that_cannot_work_is_refused(tmp_path, text, words):
    with pytest.raises(BadInput, match=words):
        policy(text).load_playbooks(tmp_path)


async def test_the_allow_list_freezes_and_the_hourly_limit(world, team, monkeypatch):
    await world.open()
    await world.fire("frontend")
    fixes = await team.halt()

    async def ask(fixes):
        return await request_fix(fixes, await world.state(), "restart", "inventory", {}, "A")

    advice = await ask(narrow := under(fixes, "allow: [{services: [payment]}]"))
    assert advice.why == "actions.allow does not allow restart on inventory"
    assert advice.steps
    assert (
        "actions.allow" in (await team.click("fulfilment-1", await ask(fixes), fixes=narrow)).text
    )

    proposal = await ask(fixes)
    always = "freezes: [{from: mon, until: sun, timezone: UTC, reason: audit week, except: [%s]}]"
    frozen = under(fixes, always % "scale")
    await page(frozen, proposal.id)
    assert "The schedule has frozen changes: audit week" in await card(world)
    assert "audit week" in (await team.click("fulfilment-1", proposal, fixes=frozen)).text
    assert (
        await team.click("fulfilment-1", proposal, fixes=under(fixes, always % "restart"))
    ).accepted
    await run(frozen, proposal.id)
    assert (await team.now(proposal)).state == "failed"

    # That one never ran, so it does not count.
    limited = under(fixes, "per_target_per_hour: 1")
    proposal = await ask(fixes)
    assert (await team.click("fulfilment-1", proposal, fixes=limited)).accepted
    await run(limited, proposal.id)
    proposal = await ask(fixes)
    refusal = (await team.click("fulfilment-1", proposal, fixes=limited)).text
    ran = max(p.decided_at for p in (await world.state()).proposals if p.steps_begun)
    lifts = ran + timedelta(minutes=61)
    assert f"limit of 1 fix an hour. The next can be approved at {lifts:%H:%M} UTC" in refusal
    with monkeypatch.context() as patch:  # As if the other fix came just after the count was read.
        patch.setattr(proposals, "fixes_in_last_hour", lambda *_: asyncio.sleep(0, []))
        assert not (await team.click("fulfilment-1", proposal, fixes=limited)).accepted
    world.clock.ahead += timedelta(minutes=61)
    assert (await team.click("fulfilment-1", await ask(fixes), fixes=limited)).accepted


async def test_a_second_approver_is_another_member_and_both_are_checked_again(world, team):
    await world.open(actions={"second_approver": ["restart"]})
    await world.fire("frontend")
    fixes = await team.halt()

    async def ask():
        return await request_fix(fixes, await world.state(), "restart", "inventory", {}, "A")

    proposal = await ask()
    assert "It takes two" in await card(world)
    assert "once they have" in (await team.click("fulfilment-3", proposal)).text
    clicks = await asyncio.gather(*(team.click("fulfilment-1", proposal) for _ in range(4)))
    assert sum(click.accepted for click in clicks) == 1
    assert "Fulfilment One has approved" in await card(world)
    await run(fixes, proposal.id)
    assert not (await team.click("risk-1", proposal)).accepted
    assert not (await team.click("fulfilment-3", proposal, guest=True)).accepted
    assert not (await team.click("fulfilment-3", proposal, "reject")).accepted

    until = world.clock() + timedelta(hours=1)
    cover = Handover(
        kind="handover", team="fulfilment", person="fulfilment-3", giver="fulfilment-1", until=until
    )
    await authority.add_handover(
        world.store, cover, Event(at=world.clock(), kind="handover", text=".")
    )
    assert "already approved" in (await team.click("fulfilment-1", proposal)).text
    assert world.shop.executions == []
    clicks = await asyncio.gather(*(team.click("fulfilment-3", proposal) for _ in range(4)))
    assert sum(click.accepted for click in clicks) == 1
    await run(fixes, proposal.id)
    assert "approved by Fulfilment One and Fulfilment Three" in await card(world)
    [applied] = [
        entry for entry in await proposals.audit_entries(world.store) if entry.kind == "applied"
    ]
    assert "fulfilment-1 → ON_CALL_FOR" in applied.authority
    assert "fulfilment-3 → COVERS" in applied.authority

    proposal = await ask()
    for person in ("fulfilment-3", "fulfilment-2"):
        assert (await team.click(person, proposal)).accepted
    world.clock.ahead += timedelta(seconds=1)
    ended = cover.model_copy(update={"until": world.clock()})
    await authority.add_handover(
        world.store, ended, Event(at=world.clock(), kind="handover", text=".")
    )
    await run(fixes, proposal.id)
    assert "no longer had both" in (await team.now(proposal)).outcome
    assert len(world.shop.executions) == 1


@pytest.mark.parametrize(
    ("name", "verbs", "granted"),
    [
        ("rollback", ["rollback"], True),
        ("rollback", ["rollback", "restart"], False),
        ("rollback", ["purge"], False),
        ("mine", ["purge"], True),
    ],
)
def test_a_playbook_gains_no_grant_by_taking_a_shipped_name(name, verbs, granted):
    grants = grants_needed(name, set(verbs))
    rules = policy("allow: [{playbooks: [rollback, mine]}]")
    freeze = Freeze(by="Ann", exempt=("rollback", "mine"))
    assert (rules.forbids(grants, [PAYMENT]) is None) == granted
    assert is_frozen(freeze, grants, datetime.now(UTC)) != granted


def test_each_shipped_playbook_needs_only_its_own_name():
    assert {name: one.grants for name, one in load_playbooks().items()} == {
        name: {name} for name in SHIPPED_PLAYBOOKS
    }
