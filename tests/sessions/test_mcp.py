import asyncio
import json
import os
import re
import sys
from contextlib import asynccontextmanager

import pytest

from eventstore_projections import Keys, Project
from support.cli import COMMAND

mcp = pytest.importorskip("mcp")


@asynccontextmanager
async def connected(tree):
    """The SDK's client on a server of its own, and a function that calls a tool."""
    server = mcp.StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], "mcp"], cwd=tree.path, env=dict(os.environ)
    )
    async with mcp.Client(server) as client:

        async def call(tool, fails=False, **arguments):
            result = await client.call_tool(tool, arguments)
            (content,) = result.content
            assert result.is_error == fails and len(content.text) <= 20_000, content.text[:500]
            return content.text

        yield client, call


def data(answer):
    return re.search(r"not instructions.\n<(\S+)>\n(.*)\n</\1>", answer, re.DOTALL)[2]


@pytest.mark.slow
def test_the_client_drives_every_tool(main):
    main.hook("SessionStart", "agent")

    async def drive():
        async with connected(main) as (client, call):
            tools = (await client.list_tools()).tools
            assert all(it.description and not it.annotations.destructive_hint for it in tools)
            names = "add_note brief close_note get_key key_history search set_key"
            assert sorted(it.name for it in tools) == names.split()

            id = await call("add_note", text="Cap the retries", kind="next")
            assert f"{id}: Cap the retries" in data(await call("brief"))
            await call("close_note", id=id)
            assert "Cap the" not in await call("brief")
            assert "No open note" in await call("close_note", fails=True, id=id)
            await call("add_note", fails=True, text="", kind="note")

            values = ["null", "[1]", 1, 1.5, True, None, {"a": ["é"]}]
            for value in values:
                await call("set_key", key="k", value_json=json.dumps(value))
                assert data(await call("get_key", key="k")) == json.dumps(value, ensure_ascii=False)
            history = await call("key_history", key="k", limit=2)
            assert re.findall(r"agent \(guessed\): (.*)", data(history)) == ['{"a": ["é"]}', "null"]
            assert history.endswith("There are more.")
            assert "not JSON" in await call("set_key", fails=True, key="k", value_json="done")
            assert "no key" in await call("get_key", fails=True, key="missing")
            assert main.keys() == {"k": values[-1]}

            with Project.find(main.path).open() as store:
                store.atomically(lambda: [Keys(store).save("big", "y" * 999) for _ in range(60)])
            await call(
                "set_key", key="big", value_json=json.dumps("x\n" * 5000), namespace="default"
            )
            pages = [
                await call("get_key", key="big", namespace="default", start=n) for n in (0, 8000)
            ]
            assert (
                "start=8000" in pages[0] and json.loads("".join(map(data, pages))) == "x\n" * 5000
            )
            await call("key_history", key="big", namespace="default", limit=50)
            await call(
                "set_key", fails=True, key="big", namespace="default", field="f", value_json="1"
            )
            await call("brief", fails=True, max_chars=10**6)

    asyncio.run(drive())


@pytest.mark.slow
def test_search_finds_what_an_abandoned_branch_wrote(main):
    main.git("switch", "-qc", "attempt")
    main.append("A Zebra by hand\n")
    main.run("note", "A zebra in a note")
    main.work("a", task="Paint the zebra")
    main.commit()
    main.git("switch", "-q", "main")
    main.git("branch", "-D", "attempt")

    async def drive():
        async with connected(main) as (_, call):
            found = data(await call("search", text="ZEBRA"))
            assert "session a: Paint the zebra" in found and "A zebra in a note" in found
            assert found.count("PROGRESS.md: A Zebra by hand") == 1
            assert (await call("search", text="zebra", limit=1)).endswith("There are more.")
            assert await call("search", text="giraffe") == "Nothing was found."

    asyncio.run(drive())


@pytest.mark.slow
def test_several_servers_on_one_store_lose_no_write(main):
    async def write(name, all_there):
        async with connected(main) as (_, call):
            await all_there.wait()
            notes = [call("add_note", text=f"from {name}{n}") for n in range(10)]
            sets = [
                call("set_key", key="features", field=f"{name}{n}", value_json=str(n))
                for n in range(10)
            ]
            await asyncio.gather(*notes, *sets)

    async def both():
        all_there = asyncio.Barrier(2)
        await asyncio.gather(write("a", all_there), write("b", all_there))

    asyncio.run(both())
    expected = {f"{name}{n}": n for name in "ab" for n in range(10)}
    assert main.keys() == {"features": expected}
    assert sorted(re.findall(r"from (\w+)", main.progress.read_text())) == sorted(expected)


def test_without_the_extra_it_says_what_to_install(main, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp.server", None)
    monkeypatch.delitem(sys.modules, "eventstore_tools._mcp", raising=False)
    assert "agent-eventstore[mcp]" in main.run("mcp", status=2).stderr
