"""A run's steps as the messages that a model is sent. For one model they only ever grow."""

import json
from collections.abc import Sequence

from bot.assistant.endpoints import Block, Json
from graph.records.runs import Step

_BROKEN = ("max_tokens", "model_context_window_exceeded", "schema_enforcement_failed", "refusal")


def text_of(reply: Step) -> str:
    return "".join(block.text for block in _blocks(reply) if block.type == "text").strip()


def calls_of(reply: Step) -> list[Block]:
    return [block for block in _blocks(reply) if block.type == "tool_use"]


def is_whole(reply: Step) -> bool:
    """One that is not is never acted on, shown or sent back."""
    said = reply.reason == "pause_turn" or bool(text_of(reply) or calls_of(reply))
    return said and reply.reason not in _BROKEN


def messages(steps: Sequence[Step], endpoint: str) -> list[Json]:
    """Thinking is signed for the model that did it. So a model that takes over from another
    starts a conversation of its own, and is told in its first message what was found so far."""
    kept = [s for s in steps if s.kind != "fault" and (s.kind != "reply" or is_whole(s))]
    start = len(kept)
    for place, step in reversed(list(enumerate(kept))):
        if step.kind == "reply":
            if step.endpoint != endpoint:
                break
            start = place
    sent: list[Json] = [{"role": "user", "content": [_retold(step) for step in kept[:start]]}]
    for step in kept[start:]:
        if step.kind == "reply":
            sent.append({"role": "assistant", "content": json.loads(step.content)})
            continue
        if sent[-1]["role"] != "user":
            sent.append({"role": "user", "content": []})
        result = {"tool_use_id": step.call, "content": step.content, "is_error": step.failed}
        sent[-1]["content"].append(
            {"type": "tool_result", **result} if step.kind == "tool" else _retold(step)
        )
    return sent


def _retold(step: Step) -> Json:
    text = step.content
    if step.kind == "reply":
        said = text_of(step)
        text = f"Earlier you wrote: {json.dumps(said)}" if said else "Earlier you called tools."
    elif step.kind == "tool":
        text = f"{step.tool} with {step.arguments} gave this data: {step.content}"
    return {"type": "text", "text": text}


def _blocks(reply: Step) -> list[Block]:
    return [Block.model_validate(block) for block in json.loads(reply.content)]
