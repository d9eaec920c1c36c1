"""The rules by which the Messages API refuses a request."""

from collections.abc import Collection, Iterator
from typing import Any

from graph.records.base import digest

type Json = dict[str, Any]


def blocks(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def signature(body: Json, before: list[Json], said: list[Json]) -> str:
    """Binds a turn's thinking to its model, to all that came before it, and to the turn itself."""
    return digest(body["model"], body.get("system"), body.get("tools"), before, said)


def broken(body: Json, paused: Collection[str]) -> Iterator[str]:
    """Each rule that the request breaks. `paused` are the signatures of turns left unfinished."""
    if missing := {"model", "max_tokens", "messages"} - {name for name in body if body[name]}:
        yield f"{min(missing)}: is required"
        return
    for name in sorted({"temperature", "top_p", "top_k"} & set(body)):
        yield f"{name}: is not supported"
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        yield "tool_choice: a tool cannot be forced"
    if body.get("thinking", {}).get("type") in ("enabled", "disabled"):
        yield "thinking: cannot be turned off or given a budget"
    messages = body["messages"]
    if messages[0]["role"] != "user":
        yield "messages.0: must be the user's"
    if messages[-1]["role"] != "user" and not any(
        block.get("signature") in paused for block in blocks(messages[-1])
    ):
        yield "messages: the reply cannot be prefilled"
    waiting: list[str] = []
    for number, message in enumerate(messages):
        content = blocks(message)
        if not content or any(b["type"] == "text" and not b["text"].strip() for b in content):
            yield f"messages.{number}: content must not be empty"
        results = [b["tool_use_id"] for b in content if b["type"] == "tool_result"]
        if sorted(results) != sorted(waiting):
            yield f"messages.{number}: each tool_use needs its tool_result in the next message"
        elif any(block["type"] != "tool_result" for block in content[: len(results)]):
            yield f"messages.{number}: tool_result blocks must come before any text"
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]
        if message["role"] == "assistant":
            signed = signature(body, messages[:number], content[1:])
            if content[:1] != [{"type": "thinking", "thinking": "", "signature": signed}]:
                yield f"messages.{number}: this turn, or what came before it, has been changed"
