"""`messages` and the thread tools agree with what real graphs saw."""

import operator
from typing import Annotated, TypedDict

import pytest
from deepagents import create_deep_agent
from deepagents.backends import StateBackend
from deepagents.middleware import SummarizationMiddleware as DeepSummarization
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages
from langgraph.types import Command, Overwrite

from eventstore_projections import messages
from eventstore_projections.langgraph import EventLogSaver
from eventstore_projections.threads import Threads
from support.agents import Scripted, refund
from support.cli import run, run_json
from support.graphs import TranscriptState, add_batches, chain, chat, config, delta_state, say

ROLES = {"human": "user", "ai": "assistant", "tool": "tool", "system": "system"}
DURABILITIES = ["sync", "async", "exit"]


@pytest.fixture
def saver(store):
    return EventLogSaver(store)


def ask(agent, text, **options):
    return agent.invoke({"messages": [{"role": "user", "content": text}]}, config(), **options)


def gist(message):
    calls = [call["id"] for call in getattr(message, "tool_calls", ())]
    return ROLES[message.type], message.text, calls


def row_gist(row):
    return row.role, row.text, [call["id"] for call in row.tool_calls]


def tokens(rows):
    return sum(row.input_tokens + row.output_tokens for row in rows)


def check_states(agent, store, channels=("messages",)):
    """At every checkpoint, the thread tools show what the graph reads."""
    for snapshot in agent.get_state_history(config()):
        state = Threads(store).state("t", snapshot.config["configurable"]["checkpoint_id"])
        assert state.unreduced == []
        shown = [(it["type"], it["content"]) for it in state.values.get("messages", [])]
        assert shown == [(it.type, it.content) for it in snapshot.values.get("messages", [])]
        assert state.values.get("files", {}) == snapshot.values.get("files", {})


@pytest.mark.parametrize("durability", DURABILITIES)
def test_what_was_summarized_away_is_listed_and_marked(saver, store, durability):
    model = Scripted(script=[("refund", {"amount": 5}), *(f"answer {n}" for n in range(5))])
    summarize = SummarizationMiddleware(
        Scripted(script=["the gist"]), trigger=("messages", 6), keep=("messages", 2)
    )
    agent = create_agent(model, [refund], middleware=[summarize], checkpointer=saver)
    seen = {}
    for _ in range(5):
        seen |= {it.id: gist(it) for it in ask(agent, "yes", durability=durability)["messages"]}
    rows, now = [*messages(store)], agent.get_state(config()).values["messages"]
    assert {row.id: row_gist(row) for row in rows} == seen and len(rows) == len(seen)
    assert {row.id for row in rows if row.is_current} == {it.id for it in now}
    assert {row.status for row in rows} == {"current", "removed"}
    assert [row.text for row in rows if row.role == "assistant"] == [it.text for it in model.said]
    assert tokens(rows) == model.tokens
    if durability != "exit":
        assert [row.node for row in rows[:4]] == ["__start__", "model", "tools", "model"]
    check_states(agent, store)


EDIT = {"type": "edit", "edited_action": {"name": "refund", "args": {"amount": 5000}}}


@pytest.mark.parametrize("decision", [{"type": "approve"}, {"type": "reject"}, EDIT])
@pytest.mark.parametrize("is_deep", [False, True])
def test_an_approved_call_is_listed_once(saver, store, decision, is_deep):
    model, asks = Scripted(script=[("refund", {"amount": 5}), "Done."]), {"refund": True}
    if is_deep:
        agent = create_deep_agent(model, [refund], interrupt_on=asks, checkpointer=saver)
    else:
        approval = HumanInTheLoopMiddleware(asks)
        agent = create_agent(model, [refund], middleware=[approval], checkpointer=saver)
    ask(agent, "Refund me")
    assert [row.role for row in messages(store) if row.is_current] == ["user", "assistant"]
    now = agent.invoke(Command(resume={"decisions": [decision]}), config())["messages"]
    rows = [*messages(store)]
    assert [*map(row_gist, rows)] == [*map(gist, now)] and all(row.is_current for row in rows)
    assert (
        rows[1].tool_calls[0]["arguments"]
        == f'{{"amount": {now[1].tool_calls[0]["args"]["amount"]}}}'
    )
    assert rows[2].is_error == (decision["type"] != "approve")
    assert tokens(rows) == model.tokens
    check_states(agent, store)


@pytest.mark.parametrize("durability", ["sync", "async"])  # with "exit", no sub-agent is stored
def test_a_deep_agent_with_files_and_a_subagent(saver, store, path, durability):
    helper = Scripted(script=[("refund", {"amount": 7}), "Paid."])
    model = Scripted(
        script=[
            [("write_file", {"file_path": f"/{name}.md", "content": "one"}) for name in "ab"],
            ("edit_file", {"file_path": "/a.md", "old_string": "one", "new_string": "two"}),
            ("task", {"description": "Pay Ana", "subagent_type": "clerk"}),
            "Done.",
        ]
    )
    clerk = {"name": "clerk", "description": "Pays.", "system_prompt": "Pay.", "tools": [refund]}
    agent = create_deep_agent(model, subagents=[clerk | {"model": helper}], checkpointer=saver)
    now = ask(agent, "Go", durability=durability)
    rows = [*messages(store)]
    assert [row_gist(row) for row in rows if row.is_current] == [*map(gist, now["messages"])]
    inner = [row for row in rows if row.status == "subagent"]
    assert [row.text for row in inner] == ["Pay Ana", "", "Refunded 7.", "Paid."]
    assert all(row.node.startswith("tools/") for row in inner)
    assert rows[-7].tool_calls[0]["name"] == "task" and rows[-6:-2] == inner
    assert tokens(rows) == model.tokens + helper.tokens
    check_states(agent, store)
    assert run_json(path, "thread", "show", "t")["values"]["files"] == now["files"]


@pytest.mark.slow
def test_a_deep_agents_summary_replaces_what_its_model_no_longer_sees(saver, store):
    model = Scripted(script=[f"answer {n}" for n in range(30)])
    summarize = DeepSummarization(
        Scripted(script=["the gist"]),
        backend=StateBackend(),
        trigger=("messages", 20),
        keep=("messages", 2),
    )
    agent = create_deep_agent(model, middleware=[summarize], checkpointer=saver)
    for turn in range(27):  # past its first snapshot
        now = ask(agent, f"question {turn}")["messages"]
    rows = [*messages(store)]
    assert [row_gist(row) for row in rows if "the gist" not in row.text] == [*map(gist, now)]
    last_seen = [*model.seen[-1][1:], model.said[-1]]
    assert sorted(row_gist(row) for row in rows if row.is_current) == sorted(map(gist, last_seen))
    assert tokens(rows) == model.tokens
    state = Threads(store).state("t")
    assert (state.unreduced, len(state.values["messages"])) == ([], 54)


@pytest.mark.parametrize("state", [MessagesState, delta_state(3), TranscriptState])
def test_a_fork_keeps_what_was_said_on_the_other_branch(saver, store, state):
    say(graph := chat(saver, state), "one " * 200)
    past = graph.get_state(config()).config
    say(graph, "two")
    graph.update_state(past, {"messages": [RemoveMessage("id-" + ("one " * 200)[:37])]})
    say(graph, "three")
    assert [(row.text[:7], row.status) for row in messages(store)] == [
        ("one one", "removed"),
        ("re: one", "current"),
        ("two", "abandoned"),
        ("re: two", "abandoned"),
        ("three", "current"),
        ("re: thr", "current"),
    ]
    steps = {step.offset: step.step for step in Threads(store).history("t")}
    assert all(steps[row.offset] == row.step for row in messages(store))


def test_an_edited_text_is_listed_as_both_and_costs_once(saver, store):
    model = Scripted(script=["Call 555-0100"])
    agent = create_agent(model, checkpointer=saver)
    answer = ask(agent, "Who?")["messages"][-1]
    agent.update_state(config(), {"messages": answer.model_copy(update={"content": "Call us"})})
    rows = [*messages(store)]
    assert [(row.text, row.is_current) for row in rows[1:]] == [
        ("Call 555-0100", False),
        ("Call us", True),
    ]
    assert tokens(rows) == model.tokens


def extend(old, batches):
    return old + [item for batch in batches for item in batch]


def last_three(old, new):
    return (old + new)[-3:]


@pytest.mark.parametrize("padding", [0, 300])
@pytest.mark.parametrize(
    "form", [lambda role, text: {"role": role, "content": text}, lambda *it: it]
)
@pytest.mark.parametrize(
    ("reducer", "current"),
    [
        (operator.add, 8),
        (last_three, 3),
        (DeltaChannel(extend, snapshot_frequency=3), 8),
        (DeltaChannel(add_batches, snapshot_frequency=3), 8),
    ],
)
def test_messages_without_ids_may_say_the_same_twice(saver, store, reducer, current, form, padding):
    state = TypedDict("State", {"messages": Annotated[list, reducer]})  # noqa: UP013
    replies, yes = iter("aabb"), "yes" + " " * padding
    graph = chain(saver, state, reply=lambda _: {"messages": [form("assistant", next(replies))]})
    for _ in range(4):
        graph.invoke({"messages": [form("user", yes)]}, config())
    rows = [*messages(store)]
    assert [row.text for row in rows] == [text for it in "aabb" for text in (yes, it)]
    assert [row.node for row in rows] == ["__start__", "reply"] * 4
    assert [row.is_current for row in rows] == [False] * (8 - current) + [True] * current


def test_a_subgraph_that_shares_a_list_without_ids_repeats_nothing(saver, store):
    class State(TypedDict):
        messages: list

    def answer(state):
        return {"messages": [*state["messages"], {"role": "assistant", "content": "ok"}]}

    graph = chain(saver, State, outer=answer, inner=chain(None, State, first=answer, second=answer))
    graph.invoke({"messages": [{"role": "user", "content": "hi"}]}, config())
    assert [(row.node, row.is_current) for row in messages(store)] == [
        (node, True) for node in ("__start__", "outer", "inner/first", "inner/second")
    ]


@pytest.mark.parametrize("id", [None, "given"])
def test_an_input_is_said_once_even_if_it_gets_its_id_later(saver, store, id):
    given = {"role": "user", "content": "hello " * 200, "id": id}
    first = empty_checkpoint() | {"channel_values": {"__start__": [given]}}
    at = saver.put(config(checkpoint_ns=""), first, {"source": "input"}, {})
    saver.put_writes(at, [("__root__", written := [given | {"id": "given"}])], "task")
    saver.put(at, empty_checkpoint() | {"channel_values": {"__root__": written}}, {}, {})
    assert [(row.id, row.is_current) for row in messages(store)] == [("given", True)]


def test_what_a_step_said_before_it_failed_is_listed(saver, store):
    def fail(_):
        raise RuntimeError

    builder = StateGraph(MessagesState).add_node("a", lambda _: {"messages": AIMessage("Paid")})
    builder.add_node("b", fail).add_edge(START, "a").add_edge(START, "b")
    with pytest.raises(RuntimeError):
        say(builder.compile(checkpointer=saver), "Pay", config() | {"max_concurrency": 1})
    assert [(row.text, row.node) for row in messages(store)] == [
        ("Pay", "__start__"),
        ("Paid", "a"),
    ]


def test_a_pruned_thread_lists_what_remains_and_an_encrypted_one_is_said(saver, store, path):
    for text in ("one", "two"):
        say(chat(saver), text)
    Threads(store).prune(keep_last=1)
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    say(chat(EventLogSaver(store, serde=serde), delta_state(50)), "three", "secret")
    with pytest.warns(UserWarning, match="encrypted"):
        assert [row.text for row in messages(store)] == ["one", "re: one", "two", "re: two"]
    assert "in 1 of the threads" in run(path, "messages").stderr
    assert Threads(store).state("secret").unreduced == ["messages"]


@pytest.mark.parametrize(
    "write",
    [
        "bare text",
        ("user", "a pair"),
        [HumanMessage("edited", id="id-one")],
        [RemoveMessage("id-one")],
        [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("afresh")],
        Overwrite([HumanMessage("instead")]),
    ],
)
def test_each_sort_of_write_is_reduced_as_the_graph_does(saver, store, write):
    state = create_deep_agent(Scripted(script=[""])).builder.state_schema
    graph = chain(saver, state, a=lambda _: {"messages": write}, b=lambda _: {"messages": "more"})
    say(graph, "one")
    check_states(graph, store)


def test_the_pairs_of_a_mapping_are_not_reduced_as_messages(saver, store):
    state = TypedDict("State", {"tags": Annotated[list, DeltaChannel(extend)]})  # noqa: UP013
    chain(saver, state, tag=lambda _: {"tags": [["user", "ana"]]}).invoke({}, config())
    assert Threads(store).state("t").values == {"tags": [["user", "ana"]]}
    assert [*messages(store)] == []


@pytest.mark.parametrize(
    ("reducer", "write"),
    [
        (lambda old, batches: [sum(old + extend([], batches))], lambda n: [n]),
        (lambda old, batches: extend(old, batches)[-1:], lambda n: [AIMessage(f"{n}", id=f"{n}")]),
    ],
    ids=["of another shape", "of messages, as a snapshot shows"],
)
def test_another_reducer_is_flagged_wherever_it_is_shown(saver, store, path, reducer, write):
    channel = DeltaChannel(reducer, snapshot_frequency=3)
    state = TypedDict("State", {"own": Annotated[list, channel]})  # noqa: UP013
    graph = chain(saver, state, **{f"n{n}": lambda _, n=n: {"own": write(n)} for n in range(4)})
    graph.invoke({}, config(), durability="sync")
    threads = Threads(store)
    before = threads.history("t")[1].checkpoint_id
    assert (threads.state("t").unreduced, threads.state("t", before).unreduced) == (["own"], [])
    assert threads.changes("t", "own")[0].is_unreduced
    with pytest.warns(UserWarning, match="without the graph's reducer"):
        threads.diff("t", before)
    for words in (["show", "t"], ["diff", "t", before], ["changes", "t", "own"]):
        for form in ([], ["--json"]):
            assert "graph's reducer: own" in run(path, "thread", *words, *form).stderr


@pytest.mark.parametrize("saved", ["with ids", "as it is", "nothing"])
def test_an_entrypoint_has_its_question_before_its_tasks_and_its_answer(store, saver, saved):
    model = Scripted(script=[("refund", {"amount": 5}), "Paid", "Anything else?"])

    @task
    def think(history):
        return model.invoke(history)

    @task
    def act(call):
        return refund.invoke(call)

    @entrypoint(checkpointer=saver)
    def agent(question, *, previous):
        join = add_messages if saved == "with ids" else operator.add
        history = join(previous or [], question)
        while (reply := think(history).result()).tool_calls:
            history = join(history, [reply, act(reply.tool_calls[0]).result()])
        return entrypoint.final(value=reply, save=saved != "nothing" and join(history, [reply]))

    for _ in range(2):
        agent.invoke([{"role": "user", "content": "yes"}], config())
    rows = [*messages(store)]
    assert [row.text for row in rows] == ["yes", "", "Refunded 5.", "Paid", "yes", "Anything else?"]
    assert sum(row.input_tokens + row.output_tokens for row in rows) == model.tokens
    assert [row.is_current for row in rows] == [saved != "nothing"] * 5 + [True]


def test_an_entrypoint_that_is_sent_the_whole_chat_or_fails(store, saver):
    @entrypoint(checkpointer=saver)
    def agent(history):
        return [*history, {"role": "assistant", "content": {"yes": "ok"}[history[-1]["content"]]}]

    history = []
    for _ in range(2):
        history = agent.invoke([*history, {"role": "user", "content": "yes"}], config())
    with pytest.raises(KeyError):
        agent.invoke([*history, {"role": "user", "content": "no"}], config())
    assert [row.text for row in messages(store)] == ["yes", "ok", "yes", "ok", "no"]
