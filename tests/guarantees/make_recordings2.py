"""Writes recordings2/: what tasks, threads, cleanup and Pydantic AI add to a recording's events,
and a conversation that went on after retention had dropped it.

    PYTHONPATH=tests python tests/guarantees/make_recordings2.py

That file stands for what users have. Once a release has written it, never make it again.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import eventstore
from eventstore_projections import Recordings, Retention, recorded
from eventstore_projections.claude_agent_sdk import EventLogSessionStore
from eventstore_projections.pydantic_ai import RecordingDurability
from support.transcripts import asked

FOLDER = Path(__file__).with_name("recordings2")
KEY = {"project_key": "p", "session_id": "c"}


class Programs:
    def __init__(self, *failing):
        self.failing, self.ran = failing, []

    @recorded
    def do(self, name):
        return self._run(name)

    def _run(self, name):
        self.ran.append(name)
        if name in self.failing:
            raise ConnectionError(name)
        return name

    @recorded
    async def ask(self, name, seconds=0):
        await asyncio.sleep(seconds)
        return self._run(name)

    @recorded
    async def stream(self):
        yield self._run("item")

    @recorded(omit="timeout")
    async def just_late(self, timeout):
        timeout.reschedule(0)
        return self._run("just late")

    @recorded
    def in_a_pool(self):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self.do, "pooled").result()

    async def _tasks(self):
        got = [await self.ask(item) async for item in self.stream()]
        tasks = [asyncio.create_task(self.ask(*it)) for it in (("slow", 0.2), ("quick", 0))]
        got += [await next_one for next_one in asyncio.as_completed(tasks)]
        with suppress(TimeoutError):
            async with asyncio.timeout(0.1) as timeout:
                got.append(await self.just_late(timeout))
        return [*got, await self.ask("last")]

    def tasks(self):
        return asyncio.run(self._tasks())

    def cleanup(self):
        try:
            return [self.in_a_pool(), self.do("work")]
        except ConnectionError:
            self.do("undo")
            raise

    def agent(self):
        def respond(messages, info):
            call = ToolCallPart("look_up", {"order": 4711}, "c1")
            return ModelResponse([call if len(messages) == 1 else TextPart(self._run("Late."))])

        def look_up(order: int) -> str:
            return self._run("look_up")

        model, capabilities = FunctionModel(respond, model_name="scripted"), [RecordingDurability()]
        agent = Agent(
            model, name="shop", instructions="Be brief.", tools=[look_up], capabilities=capabilities
        )
        return asyncio.run(agent.run("Where is it?", model_settings={"seed": 1})).output


def main():
    FOLDER.mkdir()
    with eventstore.open() as store, open(FOLDER / "export.jsonl", "wb") as file:
        transcripts = EventLogSessionStore(store)
        asyncio.run(transcripts.append(KEY, [asked("a", None, "Dropped"), asked("b", "a", "Too")]))
        next(store.subscribe(consumer="slow"))  # so retention has to keep some of the events
        store.checkpoint()
        Retention(conversations_idle_for=0).prune(store)
        asyncio.run(transcripts.append(KEY, [asked("a", None, "Again")]))

        recordings = Recordings(store)
        with recordings.record("agent"):
            Programs().agent()
        with recordings.record("tasks"):
            Programs().tasks()
        with recordings.fork("tasks", "tasks fork", before=2):
            Programs().tasks()
        with suppress(ConnectionError), recordings.record("cleanup"):
            Programs("work").cleanup()
        recordings.resolve("cleanup", 3, result="resolved")
        with recordings.fork("cleanup", "cleanup fork", before=5):
            Programs().cleanup()
        store.export(file)
    (FOLDER / ".gitattributes").write_text("* -text\n")


if __name__ == "__main__":
    main()
