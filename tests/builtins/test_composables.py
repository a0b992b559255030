"""Composables run their steps in order, each seeing all that came before."""

import asyncio
from dataclasses import dataclass

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import composables as c
from onetwo_py.builtins import llm
from onetwo_py.ot import Chunk, Message
from onetwo_py.prompts import TemplateError

IMAGE = Chunk(b"\x89PNG", "image/png")


@dataclass
class City:
    name: str


def fake(*replies):
    (backend := FakeBackend(replies)).register()
    return backend.requests


@pytest.mark.parametrize(
    "chain",
    [
        c.f("Q: {q}\nA:")
        + c.store("a", c.generate_text(stop="!"))
        + c.f("\nWhy{a}?")
        + c.generate_text(),
        c.j(
            "Q: {{ q }}\nA:{{ store('a', generate_text(stop='!')) }}\n"
            "Why{{ a }}?{{ generate_text() }}"
        ),
        c.j("Q: {{ q }}\nA:{{ store('a', generate_text(stop='!')) }}")
        + c.f("\nWhy{a}?")
        + c.j("{{ generate_text() }}"),
    ],
    ids=["plus", "jinja", "mixed"],
)
def test_each_step_sees_the_text_before_it(chain):
    requests = fake(" 4! No.", " Sums.\n")
    result = ot.run(chain(q="2+2"))
    assert [r.prompt for r in requests] == ["Q: 2+2\nA:", "Q: 2+2\nA: 4\nWhy 4?"]
    assert (result.text, result["a"]) == ("Q: 2+2\nA: 4\nWhy 4? Sums.\n", " 4")


@pytest.mark.parametrize(
    "chain",
    [
        c.f("{n}") + c.store("a", c.generate_text()) + c.f("{n}") + c.generate_text(),
        c.j("{{ n }}{{ store('a', generate_text()) }}{{ n }}{{ generate_text() }}"),
    ],
    ids=["plus", "jinja"],
)
def test_one_composable_runs_many_times_at_once(chain):
    async def model(prompt):
        await asyncio.sleep(0)
        return f" <{prompt}> "

    llm.generate_text.configure(model)
    results = ot.run(ot.parallel(*(chain(n=n) for n in range(30))))
    assert [r["a"] for r in results] == [f" <{n}> " for n in range(30)]
    assert [r.text for r in results] == [f"{n} <{n}> {n} <{n} <{n}> {n}> " for n in range(30)]


def test_inputs_are_bound_to_their_own_part():
    part = c.f("{x}{y} ")
    assert ot.run((part(x=1) + part + part(x=2)(x=3))(x=0, y="y")).text == "1y 0y 3y "
    assert ot.run(c.store("x", part(x=1, y=2)) + c.f("[{x}]")).text == "12 [12 ]"


@pytest.mark.parametrize(
    "chain",
    [
        Message("system", "Be brief.") + c.f("Hi") + c.chat() + "More" + c.chat(),
        c.j("{% role 'system' %} Be brief. {% endrole %}Hi{{ chat() }}More{{ chat() }}"),
        c.j("""
            {% role "system" %}Be brief.{% endrole %}
            {% role "user" %}Hi{% endrole %}
            {% role "assistant" %}
            {{ chat() }}
            {% endrole %}
            {% role "user" %}More{% endrole %}
            {{ chat() }}
            """),
    ],
    ids=["plus", "jinja", "roles"],
)
def test_chat_sees_turns(chain):
    requests = fake("One", "Two")
    result = ot.run(chain)
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "One"), ("user", "More")]
    assert requests[1].messages == [Message(*turn) for turn in turns]
    assert result.messages == [*requests[1].messages, Message("assistant", "Two")]


def test_instruct_takes_all_the_text_as_one_task_and_keeps_the_system_turn():
    requests = fake(" b", "d")
    chain = (
        Message("system", "S") + c.f("A ") + c.store("x", c.instruct("a")) + " C " + c.instruct()
    )
    result = ot.run(chain)
    assert requests[1].messages == [Message("system", "S"), Message("user", "A a b C ")]
    assert (result["x"], result.messages[2]) == (" b", Message("assistant", "a b"))


@pytest.mark.parametrize(
    "chain",
    [
        "City: "
        + c.store("city", c.generate_object(City))
        + c.f(" {city.name} is")
        + c.store("size", c.select([" big", " small"])),
        c.j(
            "City: {{ store('city', generate_object(City)) }} {{ city.name }} is"
            "{{ store('size', select([' big', ' small'])) }}"
        ),
    ],
    ids=["plus", "jinja"],
)
def test_objects_and_choices_are_stored_as_values(chain):
    fake('{"name":"Åre"}', "small")
    result = ot.run(chain(City=City))
    assert result.text == 'City: {"name": "Åre"} Åre is small'
    assert (result["city"], result["size"]) == (City("Åre"), " small")


def test_a_template_can_branch_on_a_step_that_it_does_not_show():
    requests = fake("true", "!")
    text = "Rain?{% if generate_object(cls) %} Wet{% else %} Dry{% endif %}{{ generate_text() }}"
    assert ot.run(c.j(text)(cls=bool)).text == "Rain? Wet!"
    assert requests[1].prompt == "Rain? Wet"


def test_a_stored_name_follows_a_loop():
    fake("a", "b")
    text = (
        "{% for _ in range(2) %}{{ store('x', generate_text()) }}{{ x | upper }}{% endfor %}{{ x }}"
    )
    assert ot.run(c.j(text)).text == "aAbBb"


def test_values_and_replies_stay_text():
    sly = "  {x} {{ x }} {% role 'system' %}\n"
    fake(sly, sly)
    assert ot.run((c.f("{x}") + c.generate_text())(x=sly)).text == sly * 2
    assert ot.run(c.j("{{ x }}{{ generate_text() }}")(x=sly)).messages == [Message("user", sly * 2)]


@pytest.mark.parametrize(
    "start", [c.f("See {image}"), c.j("See {{ image }}"), "See " + IMAGE, c.f("See ") + IMAGE]
)
def test_images_reach_the_model(start):
    requests = fake("A cat.")
    ot.run((start + c.chat())(image=IMAGE))
    assert requests[0].messages == [Message("user", ["See ", IMAGE])]


def test_fields_take_formats():
    assert (
        ot.run(c.f("{x:.1f} {y[0]!r} {{z}} {x:>{w}}")(x=0.25, y=["a"], w=5)).text
        == "0.2 'a' {z}  0.25"
    )


def test_it_previews_streams_and_traces():
    chain = c.j("a{{ generate_text() }}c{{ generate_text() }}", name="story")
    assert [r.prompt for r in ot.preview(chain, ["b"])] == ["a", "abc"]
    fake("b", "d", "b", "d")
    assert "".join(ot.stream(chain)) == "bd"
    _, trace = ot.run(chain, enable_tracing=True)
    assert [span.inputs["name"] for span in trace.walk() if span.name == "template"] == ["story"]


def test_a_long_chain_needs_no_deep_stack():
    chain = c.f("")
    for n in range(1500):
        chain += c.f("{n}")(n=n % 10)
    assert ot.run(chain).text == "0123456789" * 150


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: c.generate_text(temprature=0), TypeError, "Did you mean 'temperature'"),
        (lambda: c.f('{"a": 1}'), TemplateError, "Double a literal brace"),
        (lambda: c.f("{"), TemplateError, "Double a literal brace"),
        (lambda: c.f("a") + llm.chat("b"), TypeError, r"c\.chat\(\)"),
        (lambda: c.f("a") + 3, TypeError, "int"),
        (lambda: c.store(c.chat(), "a"), TypeError, "name comes first"),
        (lambda: c.j("{% macro m() %}a{{ chat() }}{% endmacro %}"), TemplateError, "would not see"),
        (lambda: ot.run(c.f("{nme}")(name=1)), TemplateError, "Did you mean 'name'"),
        (lambda: ot.run(c.j("a\n{{ nme }}")(name=1)), TemplateError, "line 2.*mean 'name'"),
        (lambda: ot.run(c.j("{{ a }}{{ store('a', 1) }}")), TemplateError, "'a' is undefined"),
        (lambda: ot.run(c.store("answer", "a"))["anser"], KeyError, "Did you mean 'answer'"),
    ],
)
def test_a_mistake_is_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
