import json
import os
from pathlib import Path

import httpx
import pytest

from graph.records.actions import Action
from graph.records.services import Target
from graph.records.time import system_clock
from integrations.executors.interface import NoAnswer, Refused, Rehearsal
from integrations.executors.registry import build_executor

FLAG = Target(kind="flag", name="fast")
OFF = Action(verb="set-flag", target=FLAG, parameters={"to": "off"})
AS_JSON = """\ufeff{"flags": {\r
\t"fast_too": {"state": "ENABLED", "defaultVariant": "on", "variants": {"on": 1, "off": 0}},\r
\t"fast": {"state": "ENABLED", "defaultVariant": VALUE, "variants": {"on": 1, "off": 0}}\r
}}"""
AS_YAML = """# fast is risky
flags:
  other: {state: ENABLED, defaultVariant: "on", variants: {"on": true, "off": false}}
  fast:
    state: ENABLED
    variants: {on: true, off: false}
    defaultVariant: VALUE  # keep
"""


def build(kind, http=None, folder=Path(), **options):
    environ = {"TOKEN": "api-0123456789"}
    return build_executor(
        kind, options, where="x", http=http, clock=system_clock, environ=environ, folder=folder
    )


@pytest.mark.parametrize(("name", "text"), [("f.json", AS_JSON), ("f.yaml", AS_YAML)])
async def test_a_flagd_file_changes_by_one_word(tmp_path, name, text):
    (path := tmp_path / name).write_bytes(text.replace("VALUE", '"on"').encode())
    path.chmod(0o644)
    executor = build("flagd", folder=tmp_path, file=name)
    state = await executor.read(FLAG)

    assert await executor.dry_run(OFF, state) == f"set fast from on to off in {name}"
    assert await executor.applied(OFF, state, "k") is False
    await executor.apply(OFF, state, "k")

    assert path.read_bytes() == text.replace("VALUE", '"off"').encode()
    assert (path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (0o644, [path])
    assert await executor.applied(OFF, state, "k") is True
    with pytest.raises(Refused, match="has changed"):
        await executor.apply(OFF, state, "k")


@pytest.mark.parametrize("odd", [{"state": "DISABLED"}, {"targeting": {"if": [True, "on"]}}])
async def test_a_flagd_flag_whose_default_does_not_decide_is_refused(tmp_path, odd):
    flag = {"state": "ENABLED", "defaultVariant": "on", "variants": {"on": 1, "off": 0}, **odd}
    (path := tmp_path / "f.json").write_text(json.dumps({"flags": {"fast": flag}}))
    executor = build("flagd", file=str(path))
    with pytest.raises(Refused, match="by hand"):
        await executor.dry_run(OFF, await executor.read(FLAG))


async def test_launchdarkly_is_tried_first_and_a_lost_answer_is_looked_up():
    here, needs_approval = {"on": True, "version": 3}, False

    def answer(request):
        assert request.url.path == "/api/v2/flags/default/fast"
        assert request.headers["Authorization"] == "api-0123456789"
        if request.method == "PATCH":
            assert "semanticpatch" in request.headers["Content-Type"]
            assert json.loads(request.content)["instructions"] == [{"kind": "turnFlagOff"}]
            if needs_approval:
                return httpx.Response(405, json={"message": "approval is required"})
            if "dryRun" not in request.url.params:
                here.update(on=False, version=4)
                raise httpx.ReadError("cut")
        return httpx.Response(200, json={"creationDate": 1, "environments": {"production": here}})

    async with httpx.AsyncClient(transport=httpx.MockTransport(answer)) as http:
        executor = build("launchdarkly", http, url="http://127.0.0.1:1", token_env="TOKEN")
        state = await executor.read(FLAG)
        needs_approval = True
        with pytest.raises(Refused, match="approval is required"):
            await executor.dry_run(OFF, state)
        needs_approval = False
        await executor.dry_run(OFF, state)
        assert await executor.applied(OFF, state, "k") is False
        with pytest.raises(NoAnswer):
            await executor.apply(OFF, state, "k")
        assert await executor.applied(OFF, state, "k") is True


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
async def test_a_flagd_file_keeps_its_owner(tmp_path):
    (path := tmp_path / "f.json").write_text(AS_JSON.replace("VALUE", '"on"'))
    os.chown(path, 4321, 4322)
    executor = build("flagd", file=str(path))
    await executor.apply(OFF, await executor.read(FLAG), "k")
    assert (path.stat().st_uid, path.stat().st_gid) == (4321, 4322)
    assert "is already off" in await executor.dry_run(OFF, await executor.read(FLAG))


async def test_a_flag_service_s_endless_reply_is_cut_off(monkeypatch):
    monkeypatch.setattr("integrations.http.LARGEST_REPLY", 1000)
    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=b" " * 2000))
    async with httpx.AsyncClient(transport=transport) as http:
        executor = build("unleash", http, url="http://127.0.0.1:1", token_env="TOKEN")
        with pytest.raises(NoAnswer, match="Unleash sent over"):
            await executor.read(FLAG)


async def dry_run(kind, found, to):
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=found))
    async with httpx.AsyncClient(transport=transport) as http:
        executor = build(kind, http, url="http://127.0.0.1:1", token_env="TOKEN")
        action = OFF.model_copy(update={"parameters": {"to": to}})
        return await executor.dry_run(action, await executor.read(FLAG))


async def test_unleash_is_not_turned_on_while_every_strategy_is_disabled():
    here = {"name": "production", "enabled": False, "strategies": [{"disabled": True}]}
    with pytest.raises(Refused, match="100% rollout"):
        await dry_run("unleash", {"environments": [here]}, "on")
    here["strategies"].append({"disabled": False})
    said = await dry_run("unleash", {"environments": [here]}, "on")
    assert "off to on" in said and not isinstance(said, Rehearsal)


async def test_launchdarkly_is_judged_by_what_it_would_serve():
    def flag(**here):
        variations = [{"value": True}, {"value": False}]
        return {"variations": variations, "environments": {"production": {"on": True, **here}}}

    said = await dry_run("launchdarkly", flag(offVariation=1), "off")
    assert "then serves false" in said and isinstance(said, Rehearsal)
    for found, to, served in (
        (flag(offVariation=0), "off", "true"),
        (flag(), "off", "each caller's own fallback"),
        (flag(fallthrough={"variation": 1}), "on", "false"),
    ):
        with pytest.raises(Refused, match=f"turned {to}, fast serves {served}"):
            await dry_run("launchdarkly", found, to)
