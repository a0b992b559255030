"""Tools and schemas by prompting: what a model is shown, and how its calls are read."""

import json
import random
from dataclasses import dataclass
from typing import Literal

import pytest

from onetwo_py import ot
from onetwo_py.builtins import llm
from onetwo_py.core.content import Message, ToolCall, ToolResult

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"name": "clock"}, {"name": "weather", "description": "Météo.", "parameters": CITY}]


def shown(messages, **options):
    return ot.preview(llm.chat(messages, **options))[0].prompt


def read(text):
    with llm.generate_text.override(lambda prompt: text):
        return ot.run(llm.chat.reply("Go.", tools=TOOLS))


def calls_in(text):
    return [(call.name, call.arguments) for call in read(text).tool_calls]


def test_tools_are_offered_after_the_users_own_system_text():
    prompt = shown([Message("system", "Be brief."), Message("user", "Go.")], tools=TOOLS)
    assert prompt.startswith("System: Be brief.\n\n") and prompt.endswith("User: Go.\nAssistant:")
    offer = json.loads(prompt.partition("<tools>")[2].partition("</tools>")[0])
    assert offer[1] == TOOLS[1] and "Météo" in prompt


def test_the_form_is_rehearsed_with_the_tool_that_is_forced():
    rehearsed = 'Assistant: <tool_call>{"name": "weather", "arguments": {"city": "..."}}</'
    assert rehearsed in shown("Go.", tools=TOOLS, tool_choice="weather")
    assert "Assistant: <tool_call>" not in shown([Message("system", "Go.")], tools=TOOLS)


def test_no_tool_is_offered_when_none_may_be_called():
    assert shown("Go.", tools=TOOLS, tool_choice="none") == shown("Go.")


def test_the_results_of_one_reply_make_one_turn():
    history = [
        Message("user", "Go."),
        Message("assistant", [ToolCall("clock", id="a"), ToolCall("weather", id="b")]),
        Message("tool", ToolResult("a", "Noon", "clock")),
        Message("tool", ToolResult("b", "No city", "weather", is_error=True)),
    ]
    assert "User: Result of clock: Noon\nError from weather: No city\nCorrect" in shown(history)
    assert "Result of clock: Noon\nNow answer" in shown(history[:3])


@dataclass
class Node:
    kind: Literal["leaf", "fork"]
    sizes: dict[str, float]
    pairs: list[tuple[str, bool]]
    parent: "Node | None"


def test_a_schema_comes_with_a_sketch_of_its_values():
    assert (
        '{"kind": "leaf" or "fork", "sizes": {"<key>": <number>, ...}, '
        '"pairs": [["<string>", <boolean>], ...], "parent": null or <Node>}'
    ) in shown("Go.", schema=Node)


def test_a_sketch_spells_out_a_shared_part_once():
    parts = {
        f"L{n}": {"properties": dict.fromkeys("ab", {"$ref": f"#/$defs/L{n + 1}"})}  # noqa: RUF024
        for n in range(40)
    }
    assert len(shown("Go.", schema={"$ref": "#/$defs/L0", "$defs": parts})) < 10_000


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>[{"name": "weather", "arguments": {"city": "Oslo"}}]</tool_call>',
        '<tool_call>\r\n{"name": "weather", "arguments": {"city": "Oslo"}}\r\n</tool_call>',
        '<tool_call>{"name": "weather", "parameters": {"city": "Oslo"}}</tool_call>',
        '<tool_call>{"name": "weather", "arguments": "{\\"city\\": \\"Oslo\\"}"}',
    ],
)
def test_a_call_is_read_as_models_write_it(text):
    assert calls_in(text) == [("weather", {"city": "Oslo"})]


@pytest.mark.parametrize(
    "inside",
    [
        '{"name": "weather", "arguments": {"city": "Os',
        '{"name": "weather", "city": "Oslo"}',
        '{"name": "weather", "arguments": null}',
        '{"name": "weather", "arguments": {}} {"name": "clock"}',
        '[{"name": "weather"}, 7]',
        '{"name": "weather", "arguments": ' + "[" * 100_000,
    ],
    ids=range(6),
)
def test_a_call_that_cannot_be_read_has_no_arguments_to_run_with(inside):
    ((name, arguments),) = calls_in(f"<tool_call>{inside}</tool_call>")
    assert name == "weather" and isinstance(arguments, str)


PIECES = ["<tool_call>", "</tool_call>", "<tool_", '{"name": "clock"}', '"name"', '"arguments"']
PIECES += [*'[]{}:,"\\ \n', "null", "é", "1e999", "words"]


def test_calls_survive_being_written_into_a_history_and_read_back():
    draw = random.Random(0)
    for _ in range(200):
        texts = ["".join(draw.choices(PIECES, k=6)) for _ in range(draw.randint(1, 3))]
        calls = [ToolCall("weather", {"city": text}) for text in texts]
        prompt = shown([Message("assistant", calls), Message("user", "Go.")])
        written = prompt.removeprefix("Assistant: ").removesuffix("\nUser: Go.\nAssistant:")
        assert calls_in(written) == [(call.name, call.arguments) for call in calls]


def test_any_text_is_read_alike_whole_and_streamed():
    draw = random.Random(1)
    for _ in range(1000):
        pieces = draw.choices(PIECES, k=draw.randint(0, 14))
        whole = read("".join(pieces))
        with llm.generate_text.override(lambda prompt, pieces=pieces: iter(pieces)):
            stream = ot.stream(llm.chat.reply("Go.", tools=TOOLS))
            assert "".join(stream) == whole.text, pieces
        assert stream.result.message == whole.message
        assert (
            whole.tool_calls
            or "[]" in "".join("".join(pieces).split())
            or (whole.text == "".join(pieces).strip())
        )
