"""`generate_object` gives valid values by each method, and repairs what is not."""

import enum
import json
from dataclasses import dataclass, field
from typing import Literal, TypedDict

import pydantic
import pytest

from onetwo_py import ot
from onetwo_py.backends import Backend, FakeBackend
from onetwo_py.builtins import llm, structured
from onetwo_py.core.errors import ParseError, TruncatedError
from onetwo_py.ot import Message, Reply, ToolCall, Usage

METHODS = ["schema", "tool", "prompt"]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Person:
    name: str
    age: int

    def __post_init__(self):
        if self.age < 0:
            raise ValueError("Nobody is that young.")


@dataclass
class Node:
    children: list["Node"] = field(default_factory=list)


class Point(TypedDict):
    x: float


class Team(pydantic.BaseModel):
    lead: Person
    at: Node | None = None

    @pydantic.field_validator("lead")
    @classmethod
    def adult(cls, lead):
        if lead.age < 18:
            raise ValueError("The lead must be an adult.")
        return lead


ADA, ADA_JSON = Person("Ada", 36), {"name": "Ada", "age": 36}
GOOD = json.dumps(ADA_JSON)
CASES = [
    (Person, ADA_JSON, ADA),
    (Team, {"lead": ADA_JSON, "at": {}}, Team.model_construct(lead=ADA, at=Node())),
    (Node, {"children": [{"children": [{}]}]}, Node([Node([Node()])])),
    (list[Node], [{}], [Node()]),
    (Point, {"x": 0.5}, {"x": 0.5}),
    (Colour, "red", Colour.RED),
    (Literal["a", "b"], "b", "b"),
    (list[int], [], []),
    (bool, False, False),
    (int, 0, 0),
    (str, "", ""),
    (str, 'say "```"', 'say "```"'),
    (dict[str, int], {"value": 1}, {"value": 1}),
    (tuple[int, str], [1, "a"], (1, "a")),
    (Person | None, None, None),
    (Point | Person, ADA_JSON, ADA),
]


def fake(*replies, **settings):
    (backend := FakeBackend(replies, **settings)).register()
    return backend.requests


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("cls", "data", "expected"), CASES)
def test_each_type_by_each_method(cls, data, expected, method):
    def obey(request):
        if method == "prompt":
            assert "JSON schema" in request.prompt and not request.options
            return json.dumps(data)
        schema = request.schema or request.tools[0].parameters
        answer = {"value": data} if list(schema["properties"]) == ["value"] else data
        return (
            json.dumps(answer)
            if request.schema
            else ToolCall(request.options["tool_choice"], answer)
        )

    FakeBackend(obey).register()
    value = ot.run(llm.generate_object("?", cls, method=method, max_attempts=1))
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("cls", "text", "expected"),
    [
        (list[int], "[]", []),
        (bool, "false", False),
        (bool, "False", False),
        (Literal["yes", "no"], "no\n", "no"),
        (Colour, "<think>red?</think> blue", Colour.BLUE),
        (str, "42", "42"),
        (str, "See [1] and {}.", "See [1] and {}."),
    ],
)
def test_a_bare_answer_is_returned_as_such(cls, text, expected):
    fake(text)
    assert ot.run(llm.generate_object("?", cls)) == expected


@pytest.mark.parametrize(
    ("cls", "text"),
    [
        (str, '{"answer": "a"}'),
        (str, " "),
        (int, "3 or 4"),
        (int, "2.5"),
        (list[float], "[1e999]"),
        (float, "NaN"),
        (Node | None, '{"value": 3}'),
    ],
)
def test_a_near_miss_is_not_an_answer(cls, text):
    fake(text)
    with pytest.raises(ParseError):
        ot.run(llm.generate_object("?", cls, max_attempts=1))


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({"schema", "tools", "tool_choice"}, {"schema"}),
        ({"tools", "tool_choice"}, {"tools", "tool_choice"}),
        (set(), set()),
    ],
)
def test_the_best_way_is_taken(options, sent):
    class Model(Backend):
        serves, prompted = frozenset({"chat"}), frozenset({"tools", "schema"} - options)

        async def send(self, request):
            assert request.options.keys() == sent
            return GOOD

    Model.options = frozenset(options)
    Model("m").register()
    assert ot.run(llm.generate_object("?", Person)) == ADA


@pytest.mark.parametrize("slot", [llm.chat, llm.generate_text])
def test_a_plain_function_is_shown_the_schema(slot):
    slot.configure(lambda prompt: GOOD if '"age"' in str(prompt) else "What?")
    assert ot.run(llm.generate_object("?", Person, max_attempts=1)) == ADA


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ('{"lead": {"name": "Ada",}}', "malformed"),
        ('{"lead": {"name": "Ada"}}', "lead.age: Field required"),
        ('{"lead": {"name": "Ada", "age": -1}}', "Nobody is that young."),
        ('{"lead": {"name": "Ada", "age": 9}}', "The lead must be an adult."),
    ],
)
def test_the_model_is_told_why_and_the_callers_history_is_untouched(bad, reason, method):
    texts = [bad, json.dumps({"lead": ADA_JSON})]
    requests = fake(*(ToolCall("final_answer", t) if method == "tool" else t for t in texts))
    history = [Message("user", "?")]
    assert ot.run(llm.generate_object(history, Team, method=method)).lead == ADA
    *_, said, told = requests[1].messages
    assert reason in told.text
    assert [c.id for c in said.tool_calls] == [r.call_id for r in told.tool_results]
    assert history == [Message("user", "?")]


def test_the_error_shows_every_attempt():
    requests = fake("", "No.", '{"name": 1}')
    with pytest.raises(ParseError, match=r"(?s)valid Person.*2: No\..*3: .*age: Field") as caught:
        ot.run(llm.generate_object("?", Person))
    assert [said for said, _ in caught.value.attempts] == ["", "No.", '{"name": 1}']
    assert all(message.text for message in requests[2].messages)


def test_a_server_that_ignores_the_schema_is_then_shown_it():
    FakeBackend(lambda request: GOOD if '"age"' in request.prompt else "Ada, 36.").register()
    assert ot.run(llm.generate_object("?", Person)) == ADA


def test_half_a_surrogate_pair_gets_a_reason_that_can_be_sent():
    requests = fake('"\\ud800"', "1")
    assert ot.run(llm.generate_object("?", int)) == 1
    assert b"\\ud800" in requests[1].messages[-1].text.encode()


def test_a_bug_in_a_validator_is_not_sent_to_the_model():
    @dataclass
    class Buggy:
        def __post_init__(self):
            raise KeyError("oops")

    fake("{}")
    with pytest.raises(KeyError):
        ot.run(llm.generate_object("?", Buggy))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cap", [{}, {"max_tokens": 5}])
def test_half_an_object_is_not_repaired(method, cap):
    requests = fake(Reply('{"name": "A', finish_reason="length"), GOOD)
    with pytest.raises(TruncatedError) as caught:
        ot.run(llm.generate_object("?", Person, method=method, **cap))
    assert (caught.value.text, len(requests)) == ('{"name": "A', 1)


def test_all_attempts_count_and_a_replay_is_shown_apart(tmp_path):
    def usage(*texts):
        cache = ot.Cache(tmp_path / "cache.db")
        fake(*(Reply(text, usage=Usage(10, 1)) for text in texts), cache=cache)
        value, trace = ot.run(llm.generate_object("?", Person, temperature=0), enable_tracing=True)
        cache.close()
        assert value == ADA
        return str(trace.usage)

    assert usage("No.", "No.", GOOD) == "3 requests, 33 tokens spent"
    assert usage() == "0 requests, 0 tokens spent; 3 requests, 33 tokens replayed"


@pytest.mark.parametrize(
    ("option", "message"),
    [({"max_attempts": 0}, "from 1 up"), ({"method": "tools"}, "mean 'tool'")],
)
def test_a_bad_setting_is_refused(option, message):
    with pytest.raises(ValueError, match=message):
        ot.run(llm.generate_object("?", int, **option))


def look_up(name: str):
    """Finds a person."""


def test_tools_and_a_typed_answer_work_together_and_leave_no_debris():
    call, answer = (
        ToolCall("look_up", {"name": "Ada"}, "1"),
        ToolCall("final_answer", ADA_JSON, "2"),
    )
    requests = fake([call, answer], ToolCall("final_answer", {}), answer)
    first = ot.run(structured.ask("?", Person, tools=[look_up]))
    assert first.reply.message == Message("assistant", call)
    assert [tool.name for tool in requests[0].tools] == ["look_up", "final_answer"]

    stream = ot.stream(structured.ask("?", Person, tools=[look_up], tool_choice="none"))
    assert "".join(stream) == GOOD
    last = stream.result
    assert (last.value, last.reply.message) == (ADA, Message("assistant", GOOD))
    assert last.attempts == last.reply.usage.requests == 2
    assert requests[1].options["tool_choice"] == "final_answer"


def test_a_users_tool_may_have_the_answer_tools_name():
    def final_answer(): ...

    fake(ToolCall("final_answer", {}, "1"))
    assert ot.run(structured.ask("?", int, tools=[final_answer])).reply.tool_calls
