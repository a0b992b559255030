"""Any type passes each provider's schema rules, and what those rules allow comes back valid."""

import dataclasses
import datetime
import enum
import json
import random
from typing import Annotated, Any, Literal, NotRequired

import pydantic
import pytest
from jsonschema import Draft202012Validator
from typing_extensions import TypeAliasType, TypedDict

from onetwo_py import ot
from onetwo_py.builtins import llm


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    size: Size = pydantic.Field(Size.SMALL, description="How big.")


class Tree(pydantic.BaseModel):
    children: list["Tree"]
    twin: "Tree | None"


Nested = TypeAliasType("Nested", "int | list[Nested]")
LEAF = {"children": [], "twin": None}
SIMPLE = [
    (int, 3),
    (float, 0.5),
    (bool, False),
    (str, "é"),
    (Any, {"a": [1]}),
    (Size, "l"),
    (Literal["only"], "only"),
    (Literal[True], True),
    (Literal[1, "a", None], None),
    (datetime.date, "2026-02-03"),
    (pydantic.AnyUrl, "https://example.com/"),
    (Annotated[int, pydantic.Field(gt=0, examples=[4])], 3),
    (Annotated[str, pydantic.Field(min_length=2, pattern="^a")], "ab"),
    (Annotated[Cat | Dog, pydantic.Field(discriminator="kind")], {"kind": "dog", "size": "l"}),
    (dict[Annotated[str, pydantic.Field(pattern="^a")], int], {"ab": 1}),
    (set[int], [1]),
    (Tree, {"children": [LEAF], "twin": LEAF}),
    (Nested, [1, [2]]),
]


def generated(rng, depth):
    """A random type, and a value of it as JSON data."""
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(SIMPLE)
    inner, value = generated(rng, depth - 1)
    form = rng.choice(["list", "optional", "dict", "tuple", *["dataclass", "model", "typed"] * 2])
    if form == "list":
        return list[inner], [value]
    if form == "optional":
        return inner | None, rng.choice([value, None])
    if form == "dict":
        return dict[str, inner], {"key": value}
    if form == "tuple":
        return tuple[int, inner], [1, value]
    # Fields may be named like the keywords of a schema.
    first, second = rng.sample(["title", "type", "default", "items", "properties", "pattern"], 2)
    other, default = rng.choice([(int, 5), (str | None, None), (int, None), (Size, Size.SMALL)])
    data = {first: value, second: {Size: "l", int: 1}.get(other, "x")}
    name = f"Record{rng.randrange(10**9)}"
    if form == "dataclass":
        return dataclasses.make_dataclass(name, [(first, inner), (second, other, default)]), data
    if form == "model":
        return pydantic.create_model(name, **{first: inner, second: (other, default)}), data
    return TypedDict(name, {first: inner, second: NotRequired[other]}), data


def wire_schema(body):
    """The answer's schema as it was sent, and whether it is strict."""
    if "generationConfig" in body:
        return body["generationConfig"]["responseJsonSchema"], False
    sent = body["text"]["format"] if "text" in body else body["response_format"]["json_schema"]
    return sent["schema"], sent["strict"]


def allowed_by(schema, root, rng):
    """A value that a model held to a strict `schema` could write."""
    if "$ref" in schema:
        return allowed_by(root["$defs"][schema["$ref"].split("/")[-1]], root, rng)
    if "anyOf" in schema:
        return allowed_by(rng.choice(schema["anyOf"]), root, rng)
    if "const" in schema or "enum" in schema:
        return schema["const"] if "const" in schema else rng.choice(schema["enum"])
    if schema["type"] == "object":
        return {name: allowed_by(each, root, rng) for name, each in schema["properties"].items()}
    if schema["type"] == "array":
        return [allowed_by(schema["items"], root, rng)] if rng.random() < 0.3 else []
    text = "2026-02-03" if schema.get("format") == "date" else "https://example.com/"
    return {"string": text, "integer": 1, "number": 1.5, "boolean": True, "null": None}[
        schema["type"]
    ]


@pytest.mark.parametrize("seed", range(3))
def test_generated_types_round_trip(chat_server, seed):
    rng, strict_ones = random.Random(seed), 0
    for _ in range(30):
        inner, value = generated(rng, 3)
        cls = pydantic.create_model("Answer", answer=inner)
        call = llm.generate_object("Hi", cls, max_attempts=1)
        chat_server.script(json.dumps({"answer": value}))
        assert ot.run(call) == cls.model_validate({"answer": value})
        schema, strict = wire_schema(chat_server.bodies[-1])
        Draft202012Validator(schema).validate({"answer": value})
        if strict:
            strict_ones += 1
            chat_server.script(json.dumps(allowed_by(schema, schema, rng)))
            assert isinstance(ot.run(call), cls)
        ot.run(llm.chat("Hi", tools=[ot.ToolSpec("tool", "", cls.model_json_schema())]))
    assert strict_ones >= 3 or chat_server.api == "gemini"


def sent(cls_or_schema):
    return wire_schema(ot.preview(llm.chat("Hi", schema=cls_or_schema))[0].body)


def test_a_default_is_required_in_strict_mode_and_told_to_the_model(openai):
    schema, strict = sent(Dog)
    assert (strict, schema["required"]) == (True, ["kind", "size"])
    assert schema["properties"]["size"]["description"] == 'How big. (default: "s")'


def nested(depth):
    inner = {"type": "string"} if depth == 1 else nested(depth - 1)
    return {"type": "object", "properties": {"a": inner}, "required": ["a"]}


def holding(schema, required=True):
    return {"type": "object", "properties": {"a": schema}, "required": ["a"] * required}


@pytest.mark.parametrize(
    "schema",
    [
        nested(11),
        holding({"type": "integer", "enum": list(range(1001))}),
        holding({"type": "object", "additionalProperties": {"type": "integer"}}),
        holding({"type": "string", "pattern": "^(?!x)"}),
        holding({"oneOf": [{"type": "integer"}, {"type": "number"}]}),
        holding({"type": "string"}, required=False),
        holding(True),
    ],
)
def test_what_strict_mode_cannot_express_is_sent_unchanged(openai, schema):
    ot.run(llm.chat("Hi", schema=schema))
    assert wire_schema(openai.bodies[0]) == (schema, False)
    assert sent(nested(10))[1]


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_a_root_that_is_no_object_is_asked_for_in_the_prompt(openai, api):
    openai.backend(api=api).register()
    _, trace = ot.run(llm.chat("Hi", schema={"type": "array"}), enable_tracing=True)
    assert '"array"' in trace.requests[0].prompt
    assert trace.requests[0].body == openai.bodies[0]


def test_gemini_is_told_in_words_what_it_cannot_enforce(gemini):
    schema, _ = sent(holding({"type": "string", "pattern": "^a", "description": "A word."}))
    assert schema["properties"]["a"] == {"type": "string", "description": 'A word. (pattern: "^a")'}
    tree = sent(Tree)[0]["$defs"]["Tree"]
    assert (tree["required"], "always include" in tree["description"]) == ([], True)


def test_a_schema_is_never_changed_and_a_changed_one_is_noticed(chat_server):
    schema = holding({"type": "string", "default": "x"}, required=False)
    before = json.dumps(schema)
    first = sent(schema)
    assert json.dumps(schema) == before
    schema["properties"]["b"] = {"type": "integer"}
    assert sent(schema) != first
