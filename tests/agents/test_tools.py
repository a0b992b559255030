"""From a function to what the model sees, and from its value to what the model is told."""

from __future__ import annotations

import datetime
import enum
import functools
import json
import pickle
from dataclasses import dataclass, field
from typing import Annotated, Optional

import pytest
from pydantic import BaseModel, Field

from onetwo_py import ot
from onetwo_py.agents import Chat, ToolRegistry, converse, run_calls, tool
from onetwo_py.core.content import Chunk, ToolCall
from tests.agents.helpers import OSLO, assert_sendable, roles, script, weather


class Unit(enum.Enum):
    CELSIUS = "celsius"
    KELVIN = "kelvin"


class Place(BaseModel):
    title: str
    height: int = 0


@dataclass
class Account:
    user: str
    password: str = field(repr=False)


def survey(
    title: Annotated[str, "What to call it"],
    place: Place,
    unit: Unit = Unit.CELSIUS,
    days: Annotated[Optional[int], Field(description="How long", ge=1)] = None,  # noqa: UP045
):
    """Surveys a place.

    It takes a while.
    """
    return title, place, unit, days


def result_of(fn, **arguments):
    return ot.run(run_calls([ToolCall("f", arguments)], tools=[tool(fn, name="f")]))[0]


def test_the_schema_is_faithful_to_postponed_hints():
    spec = tool(survey).spec
    properties = spec.parameters["properties"]
    assert spec.description == "Surveys a place.\n\nIt takes a while."
    assert spec.parameters["required"] == ["title", "place"]
    assert properties["title"] == {"type": "string", "description": "What to call it"}
    assert properties["days"]["description"] == "How long"
    assert {"type": "null"} in properties["days"]["anyOf"]
    assert spec.parameters["$defs"]["Unit"]["enum"] == ["celsius", "kelvin"]
    assert list(spec.parameters["$defs"]["Place"]["properties"]) == ["title", "height"]


def test_the_function_gets_real_enums_and_models():
    arguments = {"title": "t", "place": {"title": "K2"}, "unit": "kelvin", "days": "2"}
    script(ToolCall("survey", arguments), "Done")
    turn = ot.run(converse("Go", tools=[survey]))
    assert turn.tool_results == [("t", Place(title="K2"), Unit.KELVIN, 2)]


def test_a_decorated_function_stays_callable():
    registry = ToolRegistry()

    @registry.tool(name="plus", timeout=2)
    def add(a: int, b: int = 1):
        """Adds."""
        return a + b

    assert (add(2), add.__name__, add.__doc__) == (3, "add", "Adds.")
    assert registry["plus"] is add
    assert (tool(add, timeout=9).name, add.timeout) == ("plus", 2)
    with pytest.raises(KeyError, match="Did you mean 'plus'"):
        registry["pluss"]


def test_a_decorated_method_is_bound_to_each_instance():
    class Counter:
        total = 0

        @tool(name="bump")
        def add(self, by: int):
            self.total += by

    one, other = Counter(), Counter()
    assert list(one.add.spec.parameters["properties"]) == ["by"]
    ot.run(run_calls([ToolCall("bump", {"by": 2})], tools=[one.add]))
    assert (one.total, other.total) == (2, 0)


def test_any_callable_is_a_tool():
    class Doubler:
        async def __call__(self, x: int):
            return 2 * x

    @ot.make_executable
    async def lazy(x: int):
        return 2 * x

    def by_position(x: int, /, *rest: int):
        return 2 * x + sum(rest)

    def times(x: int, by: int):
        return x * by

    for fn in (Doubler(), lazy, by_position, functools.partial(times, by=2), lambda x: 2 * x):
        assert result_of(fn, x=4).content == "8"


def test_mistakes_are_errors_at_registration():
    def lost(x: Missing): ...  # noqa: F821

    with pytest.raises(TypeError, match="Missing"):
        tool(lost)
    with pytest.raises(ValueError, match="Two tools are named 'weather'"):
        ToolRegistry([weather]).tool(survey, name="weather")
    with pytest.raises(ValueError, match="cannot be named 'the weather'"):
        tool(weather, name="the weather")
    with pytest.raises(ValueError, match="timeout"):
        tool(weather, timeout=0)
    with pytest.raises(TypeError, match="use name="):
        tool("weather")
    with pytest.raises(TypeError, match=r"tools=\[f\]"):
        converse("Hi", tools=weather)


def test_the_same_tool_twice_is_one():
    assert len(ToolRegistry([weather, tool(weather)])) == 1


def test_a_tool_survives_pickling():
    copy = pickle.loads(pickle.dumps(tool(weather, name="sky", timeout=3)))
    assert (copy.name, copy.timeout, copy("Oslo")) == ("sky", 3, weather("Oslo"))


@pytest.mark.parametrize(
    ("value", "told"),
    [
        ('"ø"\n', '"ø"\n'),
        (None, "null"),
        ({"ø": (1, 2.5)}, '{"ø": [1, 2.5]}'),
        (Place(title="K2"), '{"title": "K2", "height": 0}'),
        (Account("ada", "hunter2"), '{"user": "ada"}'),
        ([Unit.KELVIN, datetime.date(2020, 1, 2)], '["kelvin", "2020-01-02"]'),
        ({"b", "c", "a"}, '["a", "b", "c"]'),
        ([{"page": 1}, Chunk(b"x", "image/png")], '{"page": 1}\n<image/png, 1 bytes>'),
        ({(1, 2): 3}, "{(1, 2): 3}"),
    ],
)
def test_values_are_written_for_the_model(value, told):
    assert result_of(lambda: value).content == told


def test_generators_arrays_and_tables_are_written_whole():
    import numpy
    import pandas

    def counted():
        yield from range(3)

    async def awaited():
        yield 1

    assert [result_of(fn).content for fn in (counted, awaited)] == ["[0, 1, 2]", "[1]"]
    assert json.loads(result_of(lambda: numpy.arange(2000)).content) == list(range(2000))
    assert "\n250,250\n" in result_of(lambda: pandas.DataFrame({"n": range(500)})).content


def test_show_writes_the_value_and_the_caller_still_gets_it_raw():
    backend = script(OSLO, "Cold")
    turn = ot.run(converse("Hi", tools=[tool(weather, show=lambda w: f"{w['celsius']}°")]))
    assert backend.requests[1].messages[-1].text == "3°"
    assert turn.tool_results == [weather("Oslo")]


def test_an_image_reaches_the_model_after_the_results():
    image = Chunk(b"\x89PNG", "image/png")
    backend = script([ToolCall("photo"), OSLO], "A cat")
    ot.run(converse("Look", tools=[tool(lambda: "Here: " + image, name="photo"), weather]))
    sent = backend.requests[1].messages
    assert roles(sent) == ["user", "assistant", "tool", "tool", "user"]
    assert image in sent[-1].parts
    assert_sendable(sent)


def test_a_tool_cannot_change_its_call_in_the_history():
    script(ToolCall("drain", {"items": [1, 2]}), "Done")
    turn = ot.run(converse("Go", tools=[tool(lambda items: items.clear(), name="drain")]))
    assert turn.history[1].tool_calls[0].arguments == {"items": [1, 2]}


def test_a_call_whose_value_cannot_be_shown_is_not_reported_as_failed():
    script(OSLO)
    chat = Chat(tools=[tool(weather, show=lambda value: value["typo"])])
    with pytest.raises(KeyError):
        ot.run(chat("Go"))
    [told] = chat.history[-1].tool_results
    assert not told.is_error and "succeeded" in told.content
