"""One turn: requests, calls, failures and limits."""

import asyncio
import random
import threading
from dataclasses import dataclass

import pytest

from onetwo_py import ot
from onetwo_py.agents import AgentBot, SimpleBot, ToolError, converse, respond_to_user, tool
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core import errors
from onetwo_py.core.content import Message, Reply, ToolCall, Usage
from tests.agents.helpers import LIMA, OSLO, assert_sendable, results, roles, script, weather

PATIENCE = 60


@pytest.fixture(params=["converse", "graph"])
def turn_of(request):
    """Both ways to take a turn, which must agree."""
    if request.param == "converse":
        return converse
    return lambda messages, tools=(), **settings: AgentBot(tools).turn(messages, **settings)


def choices(backend):
    return [request.options.get("tool_choice") for request in backend.requests]


def test_a_turn_runs_the_calls_and_sums_the_usage(turn_of):
    script(Reply(tool_calls=[OSLO, LIMA], usage=Usage(10, 2)), Reply("Cold", usage=Usage(20, 1)))
    given = [Message("user", "Weather?")]
    turn = ot.run(turn_of(given, tools=[weather]))
    assert (turn.text, turn.value, turn.stop_reason) == ("Cold", "Cold", "stop")
    assert turn.tool_results == [weather("Oslo"), weather("Lima")]
    assert (turn.usage, turn.usage.requests) == (Usage(30, 3), 2)
    assert roles(turn.history) == ["user", "assistant", "tool", "tool", "assistant"]
    assert turn.history == given + turn.new_messages


def test_calls_run_at_once_and_their_results_keep_the_order(turn_of):
    count = 64  # More than asyncio's pool of threads.
    together = threading.Barrier(count + 1, timeout=PATIENCE)

    def blocking(n: int):
        together.wait()
        return n

    async def awaited():
        await asyncio.to_thread(together.wait)
        return "last to start"

    script([*(ToolCall("blocking", {"n": n}) for n in range(count)), ToolCall("awaited")], "Done")
    turn = ot.run(turn_of("Go", tools=[awaited, blocking]))
    assert turn.tool_results == [*range(count), "last to start"]
    assert_sendable(turn.history)


def test_a_sync_tool_can_run_builtins_on_the_runs_backend_and_trace():
    def consult(question: str):
        answer = ot.run(llm.instruct(question))
        llm.chat.configure(lambda messages: "leaked")
        return answer

    backend = FakeBackend([ToolCall("consult", {"question": "Why?"}), "Because", "Done"])
    work = ot.with_backend(converse("Go", tools=[consult]), backend)
    turn, trace = ot.run(work, enable_tracing=True)
    span = next(span for span in trace.walk() if span.name == "consult")
    assert (span.inputs, span.output, len(span.requests)) == ({"question": "Why?"}, "Because", 1)
    assert (turn.text, turn.usage.requests) == ("Done", 3)


def test_a_bot_is_a_tool_whose_words_are_not_streamed():
    expert = SimpleBot("Knows fish.", backend=FakeBackend(["A cod"]))
    backend = script(ToolCall("expert", {"request": "Name one"}), "It says cod")
    pieces = ot.stream(converse("Go", tools=[tool(expert, name="expert")]))
    assert "".join(pieces) == "It says cod"
    assert pieces.result.tool_results == ["A cod"]
    assert backend.requests[0].tools[0].description == "Knows fish."


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (ToolCall("note", '{"text": "cut of'), "one whole JSON object"),
        (ToolCall("note", "null"), "one whole JSON object"),
        (ToolCall("note", '["a"]'), "one whole JSON object"),
        (ToolCall("note", {}), "text: Field required"),
        (ToolCall("note", {"text": "a", "colour": 1}), "colour"),
        (ToolCall("nite", {"text": "a"}), "no tool named 'nite'. The tools are: note"),
    ],
)
def test_a_bad_call_is_not_run_and_the_model_is_told_why(turn_of, call, reason):
    noted = []

    def note(text: str):
        noted.append(text)

    backend = script(call, ToolCall("note", {"text": "right"}), "Done")
    turn = ot.run(turn_of("Go", tools=[note]))
    [told] = results(backend.requests[1].messages)
    assert told.is_error and reason in told.content
    assert noted == ["right"]
    assert isinstance(turn.tool_results[0], ot.Failure)
    assert_sendable(turn.history)
    script(call)
    with pytest.raises(ToolError, match=reason):
        ot.run(turn_of("Go", tools=[note], on_tool_error="raise"))


@pytest.mark.parametrize("error", [KeyError("x"), TimeoutError("its own"), ToolError("No stock.")])
def test_an_exception_goes_back_to_the_model_unless_told_to_raise(turn_of, error):
    def broken():
        raise error

    script([ToolCall("broken"), OSLO], "Sorry", ToolCall("broken"))
    turn = ot.run(turn_of("Go", tools=[broken, weather]))
    assert str(error) in results(turn.history)[0].content
    assert (turn.tool_results[0].error, turn.tool_results[1]) == (error, weather("Oslo"))
    with pytest.raises(type(error)) as raised:
        ot.run(turn_of("Go", tools=[broken], on_tool_error="raise"))
    assert raised.value is error


def test_a_timeout_goes_back_and_the_abandoned_thread_sends_nothing_more():
    release, ended = threading.Event(), threading.Event()

    @tool(timeout=0.01)
    def stuck():
        release.wait(PATIENCE)
        try:
            ot.run(llm.instruct("Too late"))
        finally:
            ended.set()

    @tool(timeout=0.01)
    async def asleep():
        await asyncio.Event().wait()

    backend = script([ToolCall("stuck"), ToolCall("asleep")], "Sorry", "Never sent")
    turn = ot.run(converse("Go", tools=[stuck, asleep]))
    assert ["within 0.01 seconds" in r.content for r in results(turn.history)] == [True, True]
    release.set()
    assert ended.wait(PATIENCE)
    assert len(backend.requests) == 2


@pytest.mark.parametrize(
    "error",
    [
        errors.BudgetExceededError("spent"),
        errors.AuthError("bad key"),
        errors.CacheMissError("not recorded"),
        ExceptionGroup("tasks", [ValueError(), errors.QuotaError("no credit")]),
        asyncio.CancelledError(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_what_ends_the_run_is_never_fed_back(turn_of, error):
    def doomed():
        raise error

    backend = script([ToolCall("doomed"), OSLO], "Never sent")
    with pytest.raises(type(error)):
        ot.run(turn_of("Go", tools=[doomed, weather]))
    assert len(backend.requests) == 1


def test_approve_sees_each_validated_call_before_any_runs(turn_of):
    log = []

    def pay(amount: int):
        log.append(f"paid {amount}")

    async def approve(call):
        log.append(str(call))
        return {1: True, 50: False, 900: "Too much."}[call.arguments["amount"]]

    script([ToolCall("pay", {"amount": n}) for n in ("1", 50, 900)], "Done")
    turn = ot.run(turn_of("Go", tools=[pay], approve=approve, on_tool_error="raise"))
    assert log == ["pay(amount=1)", "pay(amount=50)", "pay(amount=900)", "paid 1"]
    assert [r.content for r in results(turn.history)][1:] == [
        "The user refused this call.",
        "The user refused this call. Too much.",
    ]


def test_an_approver_that_fails_or_says_nothing_runs_nothing():
    ran = []
    wipe = tool(lambda: ran.append(1), name="wipe")
    script(ToolCall("wipe"), "Done", ToolCall("wipe"))
    ot.run(converse("Go", tools=[wipe], approve=lambda call: None))
    with pytest.raises(ZeroDivisionError):
        ot.run(converse("Go", tools=[wipe], approve=lambda call: 1 / 0))
    assert ran == []


def test_a_choice_is_forced_once_and_the_last_request_forbids_calls(turn_of):
    backend = script(OSLO, LIMA, "Enough")
    turn = ot.run(turn_of("Go", tools=[weather], tool_choice=weather, max_llm_requests=3))
    assert choices(backend) == ["weather", None, "none"]
    assert (turn.text, turn.stop_reason) == ("Enough", "limit")


def test_calls_past_the_limit_are_not_run_and_the_history_can_be_continued(turn_of):
    script(OSLO, LIMA, "At last")
    with pytest.raises(errors.StepLimitError, match="max_llm_requests=2") as raised:
        ot.run(turn_of("Go", tools=[weather], max_llm_requests=2))
    history = raised.value.history
    assert [result.is_error for result in results(history)] == [False, True]
    assert_sendable(history)
    assert ot.run(turn_of(history, tools=[weather])).text == "At last"


def test_a_single_request_may_call(turn_of):
    backend = script(OSLO)
    turn = ot.run(turn_of("Go", tools=[weather], max_llm_requests=1))
    assert (turn.stop_reason, turn.tool_results) == ("limit", [weather("Oslo")])
    assert choices(backend) == [None]


def test_a_call_that_was_forbidden_is_not_run():
    backend = script(OSLO, "Words")
    turn = ot.run(converse("Go", tools=[weather], tool_choice="none"))
    assert "Not run" in results(turn.history)[0].content
    assert choices(backend) == ["none", "none"]


def test_an_answer_cut_at_the_callers_cap_says_so():
    script(Reply("Once upon", finish_reason="length"))
    assert ot.run(converse("Go", max_tokens=2)).stop_reason == "length"


def test_a_failed_request_carries_the_tools_that_ran(turn_of):
    script(OSLO, errors.BackendError("down"))
    with pytest.raises(errors.BackendError) as raised:
        ot.run(turn_of("Go", tools=[weather]))
    assert roles(raised.value.history) == ["user", "assistant", "tool"]


@dataclass
class Advice:
    coat: bool


def test_tools_and_a_typed_answer_work_together(turn_of):
    invalid, valid = (ToolCall("final_answer", {"coat": coat}) for coat in ("maybe", True))
    script(OSLO, invalid, valid)
    turn = ot.run(turn_of("Coat?", tools=[weather], response_format=Advice))
    assert (turn.value, turn.text, turn.usage.requests) == (Advice(True), '{"coat": true}', 3)
    assert roles(turn.history) == ["user", "assistant", "tool", "assistant"]


def test_repairs_count_against_the_limit():
    backend = script(OSLO, "no", "no", "no")
    with pytest.raises(errors.ParseError):
        ot.run(converse("Coat?", tools=[weather], response_format=Advice, max_llm_requests=3))
    assert len(backend.requests) == 3


def test_a_terminal_tool_ends_the_turn_after_the_other_calls(turn_of):
    bye = ToolCall("respond_to_user", {"response": "Bye"})
    script([bye, OSLO, bye])
    pieces = ot.stream(turn_of("Go", tools=[weather, respond_to_user]))
    assert list(pieces) == ["Bye"]
    turn = pieces.result
    assert (turn.value, turn.stop_reason) == ("Bye", "tool")
    assert [result.is_error for result in results(turn.history)] == [False, False, True]
    assert turn.history[-1] == Message("assistant", "Bye")


def test_an_answer_written_beside_a_failed_call_is_not_given(turn_of):
    save = tool(lambda: 1 / 0, name="save")
    script([ToolCall("save"), ToolCall("respond_to_user", {"response": "Saved!"})], "It failed")
    assert ot.run(turn_of("Go", tools=[save, respond_to_user])).value == "It failed"


def test_a_stream_gives_the_same_transcript(turn_of):
    replies = [Reply("Let me look.", tool_calls=[OSLO]), "It is cold."]
    script(*replies * 3)
    plain = ot.run(turn_of("Go", tools=[weather]))
    pieces = ot.stream(turn_of("Go", tools=[weather]))
    assert "".join(pieces) == "Let me look.\n\nIt is cold."
    assert pieces.result.history == plain.history
    kinds = [event.kind for event in ot.events(turn_of("Go", tools=[weather]))]
    assert [kind for kind in kinds if "tool" in kind] == ["tool_call", "tool_result"]


def test_a_model_that_only_completes_text_gets_tools_by_prompting(turn_of):
    def complete(prompt):
        call = '<tool_call>[{"name": "weather", "arguments": {"city": "Oslo"}}]</tool_call>'
        return "Cold" if '"celsius": 3' in prompt else call

    llm.generate_text.configure(complete)
    turn = ot.run(turn_of("Go", tools=[weather]))
    assert (turn.text, turn.tool_results) == ("Cold", [weather("Oslo")])


def test_a_preview_shows_each_round(turn_of):
    script()
    first, second = ot.preview(turn_of("Go", tools=[weather]), replies=[[OSLO, LIMA]])
    assert first.tools[0].name == "weather"
    assert len(results(second.messages)) == 2


def test_a_rerun_replays_each_calls_own_sample(turn_of, tmp_path):
    async def idea(slow: bool):
        await asyncio.sleep(0.01 * (slow ^ rerun))
        return await llm.instruct("Think")

    calls = [ToolCall("idea", {"slow": slow}) for slow in (True, False)]
    turns = []
    for rerun in (False, True):
        backend = script(*[] if rerun else [calls, "A", "B", "Done"], cache=tmp_path / "run.db")
        turns.append(ot.run(turn_of("Go", tools=[idea])))
        backend.cache.close()
    assert turns[0].history == turns[1].history
    assert turns[1].usage.spent_requests == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_llm_request": 2}, "Did you mean 'max_llm_requests'"),
        ({"max_llm_requests": 0}, "from 1 up"),
        ({"on_tool_error": "ignore"}, "'report' or 'raise'"),
        ({"approve": True}, "a function"),
        ({"tools": [weather], "tool_choice": "wether"}, "Did you mean 'weather'"),
        ({"tools": [respond_to_user], "response_format": int}, "both give the result"),
        ({"objects": {}}, "return_object_to_user"),
    ],
)
def test_wrong_settings_are_refused_before_any_request(settings, message):
    backend = script()
    with pytest.raises((TypeError, ValueError), match=message):
        ot.run(converse("Go", **settings))
    assert backend.requests == []


def test_whatever_the_model_does_the_history_can_be_sent(turn_of):
    tools = [weather, respond_to_user, tool(lambda: 1 / 0, name="broken")]
    calls = [OSLO, ToolCall("weather", "{"), ToolCall("broken"), ToolCall("missing")]
    calls.append(ToolCall("respond_to_user", {"response": "Bye"}))
    for seed in range(200):
        rng = random.Random(seed)
        replies = [rng.choices(calls, k=rng.randint(1, 4)) for _ in range(rng.randint(0, 4))]
        backend = script(*replies, rng.choice(["Done", errors.BackendError("down")]))
        limit = rng.randint(1, 5)
        work = turn_of(
            "Go", tools=tools, max_llm_requests=limit, approve=lambda _, r=rng: r.random() < 0.8
        )
        try:
            history = ot.run(work).history
        except (errors.BackendError, errors.StepLimitError) as error:
            history = error.history
        assert len(backend.requests) <= limit
        for messages in (history, *(request.messages for request in backend.requests)):
            assert_sendable(messages)
