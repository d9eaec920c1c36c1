import os

import psutil
import pytest

from graph.records.actions import Action
from graph.records.base import BadInput
from graph.records.services import Target
from graph.records.time import system_clock
from integrations.executors.interface import NoAnswer, Refused
from integrations.executors.registry import build_executor

CART = Target(kind="service", name="cart")
RESTART = Action(verb="restart", target=CART)


def build(folder, restart, kind="command", **options):
    (folder / "cart").write_text("started\n")
    options |= {"state": ["cat", "{target}"], "commands": {"restart": restart}}
    environ = {"PATH": os.defpath, "SLACK_BOT_TOKEN": "not-for-commands"}
    return build_executor(
        kind, options, where="x", http=None, clock=system_clock, environ=environ, folder=folder
    )


async def test_a_command_runs_once_with_a_clean_environment(tmp_path):
    executor = build(tmp_path, ["sh", "-c", 'env >> "$0"', "{target}"])
    state = await executor.read(CART)
    assert "only the program was checked" in await executor.dry_run(RESTART, state)

    await executor.apply(RESTART, state, "the-key")

    assert "FIRSTCAUSE_KEY=the-key" in (written := (tmp_path / "cart").read_text())
    assert "not-for-commands" not in written
    assert await executor.applied(RESTART, state, "the-key") is None
    with pytest.raises(Refused, match="has changed"):
        await executor.apply(RESTART, state, "the-key")


@pytest.mark.parametrize(
    ("script", "failure", "words"),
    [
        ("echo no such unit >&2; exit 5", Refused, "exited 5: no such unit"),
        ("echo half > cart; exit 1", NoAnswer, "exited 1"),
        ("sleep 30", NoAnswer, "did not finish"),
        ("yes", NoAnswer, "printed over"),
    ],
)
async def test_only_an_unchanged_target_makes_a_failure_certain(tmp_path, script, failure, words):
    executor = build(tmp_path, ["sh", "-c", script], timeout="1s" if "sleep" in script else "20s")
    with pytest.raises(failure, match=words):
        await executor.apply(RESTART, await executor.read(CART), "k")


@pytest.mark.parametrize("name", ["--help", "a b", "a;b", "$(x)", "a/../b"])
async def test_an_odd_name_never_becomes_an_argument(tmp_path, name):
    with pytest.raises(Refused, match="not safe"):
        await build(tmp_path, ["true"]).read(Target(kind="service", name=name))


@pytest.mark.parametrize("command", [["{target}"], ["sh", "-c", "kill {target}"], ["kill -1 1"]])
def test_a_command_must_be_fixed(tmp_path, command):
    with pytest.raises(BadInput, match="restart"):
        build(tmp_path, command)


def test_another_package_can_add_a_kind(tmp_path, monkeypatch):
    (tmp_path / "nomad_plugin.py").write_text("def build(options, **_): return sorted(options)")
    (info := tmp_path / "nomad_plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: nomad-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[firstcause.executors]\nnomad = nomad_plugin:build\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert build(tmp_path, ["true"], kind="nomad") == ["commands", "state"]


async def test_a_server_that_a_fix_starts_is_left_running(tmp_path):
    executor = build(tmp_path, ["sh", "-c", "sleep 30 & echo $! > cart"], timeout="10s")
    await executor.apply(RESTART, await executor.read(CART), "k")
    server = psutil.Process(int((tmp_path / "cart").read_text()))
    assert server.status() != psutil.STATUS_ZOMBIE
    server.kill()


async def test_a_command_edited_since_the_card_was_shown_is_not_run(tmp_path):
    state = await build(tmp_path, ["true"]).read(CART)
    with pytest.raises(Refused, match="has changed"):
        await build(tmp_path, ["rm", "{target}"]).apply(RESTART, state, "k")


async def test_any_parameter_is_filled_in_and_other_tools_braces_are_kept(tmp_path):
    executor = build(tmp_path, ["echo", "{poolSize2}", "%{http_code}", "${home}", "{{.Id}}"])
    action = Action(verb="restart", target=CART, parameters={"poolSize2": "4"})
    shown = await executor.dry_run(action, await executor.read(CART))
    assert shown.startswith("run echo 4 '%{http_code}' '${home}' '{{.Id}}'")
