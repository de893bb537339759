"""Recordings as Pydantic AI's durable execution engine."""

import asyncio
from itertools import count

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, FunctionToolset, ModelRetry, RunContext, UserError
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as ScriptedModel

from eventstore_projections import CallInDoubtError, DivergenceError, messages, recorded, search
from eventstore_projections.pydantic_ai import RecordingDurability


class Engine:
    name = "eventstore"

    def __init__(self, recordings):
        self.recordings, self.ids, self.programs = recordings, map(str, count()), {}

    def durability(self):
        return RecordingDurability()

    async def run(self, agent, prompt):
        self.programs[id := next(self.ids)] = agent, prompt
        return await self._run(self.recordings.aio.record(id), id, agent, prompt)

    async def recover(self, run, *, after=None):
        if after is None:
            return await self._run(
                self.recordings.aio.record(run.id), run.id, *self.programs[run.id]
            )
        returned = [it for it in self.recordings.get(run.id).calls if it.status == "returned"]
        block = self.recordings.aio.fork(
            run.id, id := next(self.ids), before=returned[after].number
        )
        return await self._run(block, id, *self.programs[run.id])

    async def _run(self, block, id, agent, prompt):
        try:
            async with block:
                output = (await agent.run(prompt)).output
        except Exception as error:
            output = error

        def names(status):
            calls = (it for it in self.recordings.get(id).calls if it.status == status)
            return [it.function.removeprefix(f"{agent.name}__") for it in calls]

        return EngineRun(id, output, names("returned"), failed=names("failed"))


@pytest.fixture
def anyio_backend():
    return "asyncio"


class TestConformance(DurableEngineSuite):
    @pytest.fixture
    def engine(self, recordings, monkeypatch):
        monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")
        return Engine(recordings)


class Support:
    """An agent whose model looks up two orders at once, asks for a refund, and answers."""

    def __init__(self, instructions="Be brief.", **options):
        self.ran, self.failing = [], {}
        model = FunctionModel(self.respond, model_name="scripted")
        capabilities = [RecordingDurability()]
        self.agent = Agent(
            model, name="support", instructions=instructions, capabilities=capabilities, **options
        )

        @self.agent.tool_plain
        async def look_up(order: int) -> dict:
            await asyncio.sleep(0.02 / order)
            self.note(f"look_up {order}")
            return {"order": order, "timestamp": "a user's own field"}

        @self.agent.tool
        @recorded(once=True, omit="ctx")
        def refund(ctx: RunContext, order: int) -> str:
            self.note("refund")
            return "refunded"

    def note(self, name):
        self.ran.append(name)
        if error := self.failing.pop(name, None):
            raise error

    def respond(self, messages, info):
        self.note(f"model {len(messages)}")
        parts = {
            1: [ToolCallPart("look_up", {"order": n}) for n in (1, 2)],
            3: [ToolCallPart("refund", {"order": 1})],
        }
        return ModelResponse(parts=parts.get(len(messages), [TextPart("Done.")]))

    def __call__(self, prompt="Refund me."):
        return asyncio.run(self.agent.run(prompt)).output


EVERYTHING = ["model 1", "look_up 2", "look_up 1", "model 3", "refund", "model 5"]


def test_outside_a_recording_the_agent_runs_as_ever(store):
    assert (support := Support())() == "Done."
    assert sorted(support.ran) == sorted(EVERYTHING) and store.head == 0


def test_an_agent_resumes_replays_and_forks(recordings, store):
    support = Support(model_settings={"extra_headers": {"Authorization": "hunter2"}})
    support.failing["model 5"] = ModelHTTPError(503, "scripted", {"why": "busy"})
    for block in (recordings.record, recordings.replay):
        with pytest.raises(ModelHTTPError, match="503") as caught, block("r"):
            support()
        assert (caught.value.status_code, caught.value.body) == (503, {"why": "busy"})
    for block in (recordings.record, recordings.replay):
        with block("r"):
            assert support() == "Done."
    assert sorted(support.ran) == sorted([*EVERYTHING, "model 5"])
    assert not [*search(store, "hunter2")] and [*search(store, "a user's own field")]
    said = [(row.role, row.text) for row in messages(store, recording="r") if row.role != "system"]
    assert [role for role, _ in said] == (
        ["user", "assistant", "tool", "tool", "assistant", "tool", "assistant"]
    )
    assert "usage" not in recordings.get("r").calls[-1].arguments["messages"][1]
    assert all(
        row.input_tokens for row in messages(store, recording="r") if row.role == "assistant"
    )
    support.ran.clear()
    with recordings.fork("r", "f", before=recordings.get("r").calls[-1].number):
        support()
    assert support.ran == ["model 5"]


@pytest.mark.parametrize("mode", ["record", "replay"])
def test_a_changed_prompt_is_shown(recordings, mode, impatient):
    with recordings.record("r"):
        Support()()
    changed = Support("Be kind.")
    with pytest.raises(DivergenceError) as caught, getattr(recordings, mode)("r"):
        changed()
    assert "was 'Be brief.', and is 'Be kind.'" in str(caught.value)
    assert changed.ran == []


def test_a_tool_can_be_one_that_runs_once(recordings):
    support = Support()
    support.failing["refund"] = TimeoutError()
    with pytest.raises(TimeoutError), recordings.record("r"):
        support()
    with pytest.raises(CallInDoubtError) as caught, recordings.record("r"):
        support()
    recordings.resolve("r", caught.value.number, result="refunded")
    with recordings.record("r"):
        assert support() == "Done."
    assert support.ran.count("refund") == 1


class Verdict(BaseModel):
    reasons: set[str]


def test_streams_images_retries_and_a_second_turn_replay(recordings):
    ran, handled = [], []

    async def handle(ctx, events):
        handled.extend([event async for event in events])

    durability = RecordingDurability(event_stream_handler=handle)
    agent = Agent(ScriptedModel(), name="a", output_type=Verdict, capabilities=[durability])

    @agent.tool_plain
    def check(verdict: Verdict, tags: set[str]) -> str:
        ran.append("check")
        if len(ran) == 1:
            raise ModelRetry("Once more.")
        return "fine"

    async def program():
        image = BinaryContent(b"\x89PNG\xff", media_type="image/png")
        first = await agent.run(["Look.", image])
        async with agent.run_stream("Again.", message_history=first.all_messages()) as second:
            return first.output, await second.get_output(), len(second.new_messages())

    with recordings.record("r"):
        live = asyncio.run(program())
    events = len(handled)
    with recordings.replay("r"):
        assert asyncio.run(program()) == live
    assert len(ran) == 2 and len(handled) == events > 0


def test_an_answer_that_was_sent_back_replays(recordings):
    answers = iter(["rude", "kind"])
    model = FunctionModel(lambda *_: ModelResponse(parts=[TextPart(next(answers))]))
    agent = Agent(model, name="a", capabilities=[RecordingDurability()])

    @agent.output_validator
    def check(text: str) -> str:
        if text == "rude":
            raise ModelRetry("Be kind.")
        return text

    for block in (recordings.record, recordings.replay):
        with block("r"):
            assert asyncio.run(agent.run("Hello.")).output == "kind"


def test_a_toolset_that_would_not_be_recorded_is_refused(recordings):
    toolset = FunctionToolset([lambda: pytest.fail("ran")], id="late")
    with recordings.record("r"), pytest.raises(UserError, match="eventstore"):
        asyncio.run(Support().agent.run("Hello.", toolsets=[toolset]))
