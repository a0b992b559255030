"""The real answer is found among thinking, fences and prose, and nothing is guessed."""

import json
import random
from contextlib import suppress

import pytest

from onetwo_py.builtins.extraction import Malformed, find_json

ATOMS = [
    "```",
    "```json\n",
    "{",
    "}",
    "[",
    "]",
    '"',
    "\\",
    "\n",
    "<think>",
    "</think>",
    "é",
    "a",
    "1",
    ":",
    ",",
    " ",
]
SETTINGS = [
    "@",
    "\ufeff@\r\n",
    "```json\n@\n```",
    "```JSON\r\n@\r\n```",
    "```\n@",
    '<think>Maybe ```json\n{"decoy": 1}\n```</think>\n```json\n@\n```',
    '<think>{"decoy": [</think>@',
    'Maybe\n{"decoy": 1}\n</think>\n@',
    'Like {"decoy": 1} or [2]:\n```json\n@\n```\nSee [1].',
    "As in [1] and {that}:\n@\nDone [sic].",
    "It is @, I think.",
    "@\nAgain:\n@",
]


def draw_value(draw, depth):
    kind = draw.randrange(0 if depth else 2, 2 if depth == 3 else 4)
    text = "".join(draw.choices(ATOMS, k=draw.randrange(5)))
    if kind < 2:
        items = [draw_value(draw, depth - 1) for _ in range(draw.randrange(3))]
        return items if kind else {f"{text}{n}": item for n, item in enumerate(items)}
    return text if kind == 2 else draw.choice([None, True, False, -1, 0.5])


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_value_comes_back_with_its_strings_untouched(setting):
    draw = random.Random(setting)
    for _ in range(200):
        value = draw_value(draw, 3)
        source = json.dumps(value, ensure_ascii=False, indent=draw.choice([None, 2]))
        assert find_json(setting.replace("@", source)) == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("So:\n```json\nfalse\n```", False),
        ('```\n"a```b"\n```', "a```b"),
        ("```3```", 3),
        ('{"a": "b\nc"}', {"a": "b\nc"}),
    ],
)
def test_scalars_and_raw_line_breaks_are_read(text, value):
    assert find_json(text) == value


@pytest.mark.parametrize(
    "text",
    [
        "",
        '<think>{"decoy": 1}',
        '<think>{"decoy": 1}</think>No idea.',
        '{"outer": {"inner": 1}, oops}',
        '{outer: {"inner": 1}}',
        '{"outer": [{"inner": 1}',
        '{"a": 1}\n{"a": 2}',
        '{"a": 1}, {"a": 2}',
        '{"a": 1}, "b": 2}',
        "[1, 2], 3]",
        "See [1]: [1, 2,",
        "[" * 100_000,
        "[1] " * 20_000 + "[2]",
        "```" * 50_000,
        "9" * 10_000,
    ],
    ids=lambda text: text[:30],
)
def test_nothing_is_guessed(text):
    with pytest.raises(Malformed):
        find_json(text)


@pytest.mark.parametrize("seed", range(3))
def test_noise_gives_a_value_or_a_reason(seed):
    draw, found = random.Random(seed), 0
    for _ in range(3000):
        with suppress(Malformed):
            json.dumps(
                find_json("".join(draw.choices(ATOMS, k=draw.randrange(12)))), allow_nan=False
            )
            found += 1
    assert 0 < found < 3000
