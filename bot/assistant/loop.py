"""The tool loop. What to do next is read from the stored steps alone, so it can resume anywhere."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

import structlog

from bot.assistant import models, prompts
from bot.assistant.grounding import evidence_in, names_in, ungrounded_names
from bot.assistant.models import (
    ContentBlock,
    ModelError,
    ModelJson,
    ModelsBusy,
    NoModelAnswer,
    request,
)
from bot.tenant import Tenant
from bot.tools.context import ToolContext
from bot.tools.registry import TOOL_TIMEOUT_SECONDS, TOOLS, call_tool
from bot.tools.tool import UnknownService
from graph.queries import runs
from graph.records.base import BadInput
from graph.records.runs import Run, Step
from graph.records.time import format_duration
from graph.store.errors import StoreDown
from graph.text import clean, format_list, shorten

type ProgressCallback = Callable[[str], Awaitable[None]]
"""Is told, in a line, what the run is doing."""

_BROKEN_STOP_REASONS = (
    "max_tokens",
    "model_context_window_exceeded",
    "schema_enforcement_failed",
    "refusal",
)

CALLS_IN_A_REPLY = 8
_OUT_OF_TIME = "the time for one run was used up"

log = structlog.get_logger()


@dataclass(frozen=True)
class Objection:
    """Sends the model's text back to be rewritten, once for each kind."""

    kind: str
    text: str


@dataclass(frozen=True)
class LoopSpec:
    system: str
    prompt: str
    """Without secrets. A run that resumes keeps the system text and prompt that it began with."""
    facts: str | None = None
    """With these, the model has no tools, and they are its evidence."""
    review: Callable[[str], Objection | None] = lambda _: None


@dataclass(frozen=True)
class LoopResult:
    steps: Sequence[Step]
    text: str | None = None
    """The model's words, whose names have been checked."""
    shortfall: str | None = None
    """Why there are none."""
    spent: bool = False
    """The reason is a budget."""

    @property
    def model(self) -> str | None:
        return next((s.model for s in reversed(self.steps) if s.kind == "reply"), None)

    @property
    def results(self) -> list[Step]:
        return [step for step in self.steps if step.kind == "tool" and not step.failed]


async def run_loop(
    context: ToolContext, run: Run, spec: LoopSpec, on_progress: ProgressCallback | None = None
) -> LoopResult:
    """Carry a stored run on to its end. Raises ModelsBusy: call it again then."""
    loop = _Loop(context, run, spec, await runs.steps(context.store, run.id), on_progress)
    try:
        return LoopResult(loop.steps, text=await loop.finish())
    except NoModelAnswer as why:
        return LoopResult(loop.steps, shortfall=str(why), spent=isinstance(why, _BudgetSpent))
    except ModelsBusy as pause:
        wait = format_duration(pause.until - context.clock())
        await loop.say(f"The model is busy. Trying again in {wait}…")
        raise


async def retry_while_busy[T](tenant: Tenant, attempt: Callable[[], Awaitable[T]]) -> T:
    """Sit out each pause, for a caller that has no task to come back with."""
    while True:
        try:
            return await attempt()
        except ModelsBusy as pause:
            await asyncio.sleep((pause.until - tenant.clock()).total_seconds())


def describe_tools_used(steps: Sequence[Step]) -> str:
    """Name, in words, the tools that gave a result."""
    tools = dict.fromkeys(s.tool for s in steps if s.tool and not s.failed)
    return format_list([name.removeprefix("get_").replace("_", " ") for name in tools], 8)


class _BudgetSpent(NoModelAnswer):
    pass


@dataclass
class _Loop:
    context: ToolContext
    run: Run
    spec: LoopSpec
    steps: list[Step]
    on_progress: ProgressCallback | None

    async def finish(self) -> str:
        if not self.steps:
            tools = [
                {"name": t.name, "description": t.description, "input_schema": t.input_schema}
                for t in TOOLS.values()
                if self._offers(t.name)
            ]
            setup = json.dumps({"system": self.spec.system, "tools": tools})
            await self._add("prompt", content=self.spec.prompt, setup=setup)
        while True:
            last = next(step for step in reversed(self.steps) if step.kind != "fault")
            if waiting := self._waiting_call():
                await self._call(*waiting)
            elif last.kind != "reply" or last.reason == "pause_turn":
                await self._ask()
            elif text := await self._judge(last):
                return text

    async def say(self, progress: str) -> None:
        if self.on_progress:
            await self.on_progress(progress)

    async def _judge(self, reply: Step) -> str | None:
        """Return the reply's text if it stands, or else send it back to the model."""
        if reply.reason == "refusal":
            raise NoModelAnswer("the model declined to answer")
        if not _is_complete(reply):
            if self._noted("broken") or reply.reason == "model_context_window_exceeded":
                raise _BudgetSpent("the model's reply was cut off")
            await self._add("note", reason="broken", content=prompts.BROKEN)
            return None
        text, catalogue = clean(_text_of(reply)), await self.context.catalogue()

        def check() -> list[str]:
            names = [name for name in names_in(text, catalogue) if name not in TOOLS]
            evidence = self.spec.facts or evidence_in(self.steps, names)
            return ungrounded_names(names, evidence, catalogue, self.run.question)

        if wrong := await asyncio.to_thread(check):
            if self._noted("names"):
                raise NoModelAnswer("the model named things that it had not looked up")
            await self._add("note", reason="names", content=prompts.wrong_names(wrong))
        elif (objection := self.spec.review(text)) and not self._noted(objection.kind):
            await self._add("note", reason=objection.kind, content=objection.text)
        else:
            return text
        return None

    async def _ask(self) -> None:
        context, settings = self.context, self.context.settings.assistant
        if not settings.allows(self.run.kind):
            raise NoModelAnswer("the settings let nothing go to a model unasked")
        replies = sum(step.kind == "reply" for step in self.steps)
        sent_back = sum(step.kind == "note" and step.reason != "last" for step in self.steps)
        if replies >= settings.steps + sent_back:
            raise _BudgetSpent("the steps for one run were used up")
        midnight = context.clock().replace(hour=0, minute=0, second=0, microsecond=0)
        if await runs.tokens_since(context.store, midnight) >= settings.tokens_a_day:
            raise _BudgetSpent("today's tokens are used up")
        left = self._seconds_left()
        endpoint = await models.choose_model(context, context.environ, self.steps)
        setup = json.loads(self.steps[0].setup or "{}")
        if not setup:
            raise NoModelAnswer("the run had already ended")
        late = left < settings.time.total_seconds() / 4
        last = replies + 1 >= settings.steps or late or self._noted("last")
        if last and setup["tools"] and not self._noted("last"):
            await self._add("note", reason="last", content=prompts.LAST)
        so_far = describe_tools_used(self.steps)
        await self.say(f"Looking into it. So far: {so_far}…" if so_far else "Looking into it…")
        who, began = {"model": endpoint.model.name, "endpoint": endpoint.id}, monotonic()
        try:
            async with asyncio.timeout(left):
                messages = _messages_from_steps(self.steps, endpoint.id)
                reply = await request(endpoint, context.environ, setup, messages, last=last)
        except TimeoutError:
            await self._add("fault", began, reason="time", content=_OUT_OF_TIME, **who)
            raise _BudgetSpent(_OUT_OF_TIME) from None
        except ModelError as fault:
            await models.start_cooldown(context, endpoint, fault)
            await self._add("fault", began, reason=fault.kind, content=str(fault), **who)
            return
        await self._add(
            "reply",
            began,
            content=json.dumps(reply.content),
            reason=reply.stop_reason,
            input_tokens=reply.usage.input_tokens or 0,
            output_tokens=reply.usage.output_tokens or 0,
            cache_read_tokens=reply.usage.cache_read_input_tokens or 0,
            cache_write_tokens=reply.usage.cache_creation_input_tokens or 0,
            **who,
        )
        await runs.end_cooldown(context.store, endpoint.id)

    def _waiting_call(self) -> tuple[int, ContentBlock] | None:
        """Return the last reply's first call that has no result yet, and its place among them."""
        reply = next((step for step in reversed(self.steps) if step.kind == "reply"), None)
        if not reply or not _is_complete(reply):
            return None
        done = sum(step.kind == "tool" for step in self.steps[reply.number :])
        calls = _calls_of(reply)
        return (done, calls[done]) if done < len(calls) else None

    async def _call(self, place: int, call: ContentBlock) -> None:
        began, seconds = monotonic(), min(TOOL_TIMEOUT_SECONDS, self._seconds_left())
        fields: dict[str, Any]
        try:
            if place >= CALLS_IN_A_REPLY:
                raise BadInput(f"Not run: call at most {CALLS_IN_A_REPLY} tools at a time.")
            if not self._offers(call.name):
                raise BadInput(f"You have no tool {shorten(call.name, 60)}.")
            if not isinstance(call.input, dict):
                raise BadInput("The arguments must be an object.")
            result = await call_tool(self.context, call.name, call.input, seconds=seconds)
            fields = {
                "content": result.model_dump_json(exclude={"touched"}, exclude_none=True),
                "summary": result.summary,
                "touched": [f"{node.kind}:{node.name}" for node in result.touched],
            }
        except UnknownService as error:
            fields = {"content": str(error), "failed": True, "unknown": error.name}
        except BadInput as error:
            fields = {"content": str(error), "failed": True}
        except StoreDown:
            raise
        except Exception:  # Its text may hold anything, so it goes to the log and not the model.
            log.exception("a tool failed", tool=call.name)
            fields = {"content": "The tool failed.", "failed": True}
        arguments = json.dumps(call.input)
        await self._add("tool", began, tool=call.name, call=call.id, arguments=arguments, **fields)

    def _offers(self, name: str) -> bool:
        may_write = self.run.may_write and not self.context.settings.shadow
        # What people said goes to a model only when someone asks. A dig's steps are kept and shown.
        if name == "read_messages" and self.run.kind != "question":
            return False
        return self.spec.facts is None and name in TOOLS and (may_write or not TOOLS[name].writes)

    def _seconds_left(self) -> float:
        used = sum(step.seconds for step in self.steps)
        if (left := self.context.settings.assistant.time.total_seconds() - used) <= 0:
            raise _BudgetSpent(_OUT_OF_TIME)
        return left

    def _noted(self, reason: str) -> bool:
        return any(step.kind == "note" and step.reason == reason for step in self.steps)

    async def _add(self, kind: str, began: float | None = None, **fields: Any) -> None:
        place = {"run": self.run.id, "number": len(self.steps), "at": self.context.clock()}
        seconds = monotonic() - began if began else 0.0
        step = Step.model_validate({"kind": kind, "seconds": seconds, **place, **fields})
        self.steps.append(await runs.add_step(self.context.store, step))


def _text_of(reply: Step) -> str:
    return "".join(block.text for block in _blocks(reply) if block.type == "text").strip()


def _calls_of(reply: Step) -> list[ContentBlock]:
    return [block for block in _blocks(reply) if block.type == "tool_use"]


def _is_complete(reply: Step) -> bool:
    """Tell whether a reply is whole. One that is not is never acted on, shown or sent back."""
    said = reply.reason == "pause_turn" or bool(_text_of(reply) or _calls_of(reply))
    return said and reply.reason not in _BROKEN_STOP_REASONS


def _messages_from_steps(steps: Sequence[Step], endpoint: str) -> list[ModelJson]:
    """Rebuild the conversation to send to one model.

    Thinking is signed for the model that did it. So a model that takes over from another starts a
    conversation of its own, and is told in its first message what was found so far.
    """
    kept = [s for s in steps if s.kind != "fault" and (s.kind != "reply" or _is_complete(s))]
    start = len(kept)
    for place, step in reversed(list(enumerate(kept))):
        if step.kind == "reply":
            if step.endpoint != endpoint:
                break
            start = place
    sent: list[ModelJson] = [
        {"role": "user", "content": [_as_text_block(step) for step in kept[:start]]}
    ]
    for step in kept[start:]:
        if step.kind == "reply":
            sent.append({"role": "assistant", "content": json.loads(step.content)})
            continue
        if sent[-1]["role"] != "user":
            sent.append({"role": "user", "content": []})
        result = {"tool_use_id": step.call, "content": step.content, "is_error": step.failed}
        sent[-1]["content"].append(
            {"type": "tool_result", **result} if step.kind == "tool" else _as_text_block(step)
        )
    return sent


def _as_text_block(step: Step) -> ModelJson:
    text = step.content
    if step.kind == "reply":
        said = _text_of(step)
        text = f"Earlier you wrote: {json.dumps(said)}" if said else "Earlier you called tools."
    elif step.kind == "tool":
        text = f"{step.tool} with {step.arguments} gave this data: {step.content}"
    return {"type": "text", "text": text}


def _blocks(reply: Step) -> list[ContentBlock]:
    return [ContentBlock.model_validate(block) for block in json.loads(reply.content)]
