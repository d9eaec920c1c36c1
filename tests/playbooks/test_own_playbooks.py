import pytest

from demo.slack.stage import SlackStage
from graph.queries import proposals
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Suspect
from graph.records.services import Service, Target
from graph.records.time import system_clock
from integrations.executors.interface import Refused
from playbooks.definitions import load_playbooks
from playbooks.execution import run
from playbooks.policy import Policy
from playbooks.requests import parameters_in, request_fix, request_undo
from playbooks.treatments import fixes_for

SHED = """\
name: shed-load
summary: turn the model {model} and run {replicas} of {target}
services: [fraud-*]
when: {symptoms: [alerting]}
parameters:
  replicas: {type: integer, min: 2, max: 8, default: 4}
  model: {type: enum, values: [on, off], default: on}
steps:
  - {verb: set-flag, flag: fraud_model_v2, with: {to: "{model}"}}
  - {verb: scale, executor: shop, with: {to: "{replicas}"}}
undo:
  summary: put the model back
  steps:
    - {verb: set-flag, flag: fraud_model_v2, with: {to: "{previous}"}}
"""


def write(folder, text=SHED):
    (folder / "ours").mkdir(exist_ok=True)
    (folder / "ours/shed.yml").write_text(text)
    return {"folder": folder, "actions": {"playbooks": ["ours"]}}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("type: enum", "type: text", "type"),
        (", values: [on, off]", "", "needs `values`"),
        ("default: 4", "default: 40", "from 2 to 8"),
        (", default: 4", "", "replicas needs a default"),
        ("executor: shop", "service: '{model}'", "takes no {placeholder}"),
        ('"{replicas}"}', '"{previous}"}', "{previous} is neither"),
        (', with: {to: "{replicas}"}', "", "scale needs"),
        ("services:", "flags:", "target: flag"),
        ("[fraud-*]", "[]", "`services` is empty"),
        ('"{replicas}"}', "{replicas}}", "in quotes"),
        ('"{replicas}"}', '"{{ replicas }}"}', "write a placeholder like {target}"),
        ("symptoms: [alerting]", "change: flag", "needs `target: flag`"),
        ("symptoms: [alerting]", "kinds: [service]", "only narrows"),
        ('flag: fraud_model_v2, with: {to: "{model}"', "with: {to: on", "`flag: NAME`"),
        ('set-flag, flag: fraud_model_v2, with: {to: "{p', 'scale, with: {to: "{p', "not a count"),
    ],
)
def test_a_fault_names_its_file_and_cause(tmp_path, old, new, words):
    write(tmp_path, SHED.replace(old, new))
    with pytest.raises(BadInput, match=r"shed\.yml") as fault:
        load_playbooks([tmp_path / "ours"])
    assert words in str(fault.value)


def test_one_word_stands_for_a_list_and_each_time_has_its_default(tmp_path):
    write(tmp_path)
    usual = load_playbooks([tmp_path])["shed-load"]
    write(
        tmp_path,
        SHED.replace("[fraud-*]", "fraud-*").replace("[alerting]", "alerting")
        + "verify: {settle: 1m}",
    )
    assert load_playbooks([tmp_path])["shed-load"].hash == usual.hash


@pytest.mark.parametrize(
    ("playbook", "words", "given"),
    [
        ("scale", "to 6 replicas", {"replicas": "6"}),
        ("scale", "6 cart", {"replicas": "6", "cart": ""}),
        ("restart", "cart", {"cart": ""}),
    ],
)
def test_no_word_of_a_request_is_dropped(playbook, words, given):
    assert parameters_in(words.split(), load_playbooks()[playbook]) == given


def test_a_name_is_used_once_but_may_replace_a_shipped_one(tmp_path):
    write(tmp_path, SHED.replace("shed-load", "restart"))
    assert load_playbooks([tmp_path, tmp_path / "ours"])["restart"].undo
    (tmp_path / "copy.yaml").write_text(SHED.replace("shed-load", "restart"))
    with pytest.raises(BadInput, match="also called restart"):
        load_playbooks([tmp_path])


@pytest.mark.parametrize(
    ("service", "offered"), [("fraud-check", ["shed-load", "restart"]), ("cart", ["restart"])]
)
def test_it_is_offered_first_but_only_for_its_services(tmp_path, service, offered):
    write(tmp_path)
    suspect = Suspect.model_construct(
        service=service, symptoms=("alerting",), mechanism="contention"
    )
    catalogue = Catalogue(services={service: Service(name=service)})
    fixes = fixes_for(suspect, system_clock(), [], catalogue, load_playbooks([tmp_path]))
    assert [fix.playbook.name for fix in fixes] == offered


async def test_it_is_run_in_order_and_undone_under_the_same_approval(world):
    await world.open(SlackStage(), **write(world.folder))
    await world.fire("payment", "fraud-check")
    await world.chat.command("risk-3", "fix shed-load fraud-check", world.card().channel)
    await world.settle()
    text = world.card().text
    assert "fraud_model_v2: off → on" in text
    assert "Other teams affected: payments and storefront" in text

    await world.chat.click("risk-1", world.card(), "Approve")
    await world.settle()
    await world.chat.click("payments-1", world.card(), "Propose undoing shed-load")
    await world.settle()
    assert "put the model back\nDry run passed: fraud_model_v2: on → off" in world.card().text
    assert [action.verb for action in world.shop.executions] == ["set-flag", "scale"]
    assert "Only Risk One" in (await world.chat.click("payments-1", world.card(), "Approve")).text
    await world.chat.click("risk-1", world.card(), "Approve")
    await world.settle()

    assert [action.parameters["to"] for action in world.shop.executions] == ["on", "4", "off"]
    assert "Propose undoing" not in str(world.card().buttons)


async def test_values_targets_and_owners_are_checked_and_a_failure_says_what_ran(world, team):
    await world.open(**write(world.folder))
    await world.fire("frontend")
    await team.edit("flags", "fraud_model_v2", team="payments")

    async def ask(target="fraud-check", **given):
        dossier = await world.state()
        return await request_fix(world.bot.fixes, dossier, "shed-load", target, given, "A")

    assert "team risk owns fraud-check and team payments owns flag" in (await ask()).why
    await team.edit("flags", "fraud_model_v2", team="risk")
    proposal = await ask()
    await team.edit("flags", "fraud_model_v2", team="payments")
    assert "withdrawn" in (await team.click("risk-1", proposal)).text
    await team.edit("flags", "fraud_model_v2", team="risk")
    fixes = await team.halt()
    assert (await ask("payment")).why == "shed-load is only for fraud-*"
    assert (await ask(model="on; reboot")).why == "it needs model=on or off"
    assert (await ask(replicas="9")).why == "it needs replicas=N, from 2 to 8"

    proposal = await ask()
    flag = await request_fix(fixes, await world.state(), "set-flag", "fraud_model_v2", {}, "A")
    assert (await team.click("risk-1", proposal)).accepted
    assert "Another fix is under way" in (await team.click("risk-1", flag)).text

    async def no_room(real, action, *rest):
        if action.verb == "scale":
            raise Refused("no room")
        return await real(action, *rest)

    await run(team.through(apply=no_room), proposal.id)
    failed = await team.now(proposal)
    assert failed.outcome == (
        "no room (at step 2 of 2; already run: set-flag flag fraud_model_v2 (to: on))"
    )
    assert failed.can_be_undone


async def test_an_undo_is_neither_refused_at_the_hourly_limit_nor_counted(world, team):
    settings = write(world.folder)
    settings["actions"]["per_target_per_hour"] = 1
    await world.open(**settings)
    await world.fire("payment", "fraud-check")
    fixes = world.bot.fixes
    fix = await team.offered("shed-load")
    assert (await team.click("risk-1", fix)).accepted
    await world.settle()

    state, actor = await world.state(), team.actor("risk-1")
    undo = await request_undo(fixes, state, state.proposal(fix.id), "A", actor)
    assert (await team.click("risk-1", undo)).accepted
    await world.settle()
    assert len(await proposals.fixes_in_last_hour(world.store, fix.target, world.clock())) == 1


async def test_a_copy_under_another_name_needs_a_second_approver_too(world, team):
    settings = write(world.folder, "name: bounce\nsummary: bounce it\nsteps: [{verb: restart}]")
    settings["actions"]["second_approver"] = ["restart"]
    await world.open(**settings)
    await world.fire("fraud-check")
    fix = await request_fix(world.bot.fixes, await world.state(), "bounce", "fraud-check", {}, "A")
    assert "second member" in (await team.click("risk-1", fix)).text
    await world.settle()
    assert not world.shop.executions


def test_a_copy_of_ones_own_listed_playbook_takes_two_and_a_part_of_it_does_not(tmp_path):
    write(tmp_path)
    known = load_playbooks([tmp_path / "ours"])
    copy = known["shed-load"].model_copy(update={"name": "lighten"})
    policy, target = Policy(second_approver=["shed-load"]), Target(kind="service", name="fraud-x")
    assert policy.takes_two(copy, target, known.values())
    assert not policy.takes_two(known["scale"], target, known.values())
