"""`@prompt` makes a docstring a template, and keeps values as text."""

import random
import subprocess
import sys

import jinja2
import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.ot import Chunk, Message
from onetwo_py.prompts import TemplateError, prompt

IMAGE = Chunk(b"\x89PNG", "image/png")


def template(text, **settings):
    def fill(x=None, y=None): ...

    fill.__doc__ = text
    return prompt(**settings)(fill)


@prompt
def few_shot(examples, question):
    """
    {% role "system" %}
    Be brief.
    {% endrole %}
    {% for q, a in examples %}
    {% role "user" %}{{ q }}{% endrole %}
    {% role "assistant" %}
    {{ a }}
    {% endrole %}
    {% endfor %}
    {{ question }}
    """


def test_loops_and_conditionals_leave_no_blank_lines():
    @prompt
    def review(items, details=False):
        """Review:
        {% for item in items %}
        - {{ item }}
          {% if details %}
          (more)
          {% endif %}
        {% endfor %}
        """

    assert review(["a", "b"]) == Message("user", "Review:\n- a\n- b")
    assert review(items=["a"], details=True).text == "Review:\n- a\n  (more)"
    assert review.__name__ == "review"


def test_the_role_can_be_set():
    assert template("Hi", role="system")() == Message("system", "Hi")
    with pytest.raises(ValueError, match="Did you mean 'system'"):
        prompt(role="sytem")
    with pytest.raises(TypeError, match="role='system'"):
        prompt("system")


def test_the_template_is_dedented_and_the_value_is_kept_byte_for_byte():
    @prompt
    def explain(code):
        """
        Explain:
            this
        {{ code }}
        """

    code = "    if x:\r\n\t\treturn <b> & 'y'\n\n"
    assert explain(code).text == f"Explain:\n    this\n{code}"
    assert template("{{ x }}")(code).text == code


def test_an_escaped_newline_in_a_tag_does_not_defeat_dedenting():
    @prompt
    def listing(items):
        """Items:
        {{ items | join("\n") }}
        Done.
        """

    assert listing(["a", "b"]).text == "Items:\na\nb\nDone."


def test_a_misspelt_variable_is_an_error_at_decoration():
    with pytest.raises(TemplateError, match=r"ask, line 2: 'qestion'.*Did you mean 'question'"):

        @prompt
        def ask(question):
            """Answer.
            {% if false %}{{ qestion }}{% endif %}"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no docstring"),
        (" \n ", "no docstring"),
        ("a\n{% if x %}", "line 2"),
        ("{{ x | shout }}", "shout"),
        ("{% role x %}a{% endrole %}", "a value cannot set it"),
        ("{% role 'tool' %}a{% endrole %}", "not a role"),
        ("{% role 'user' %}a", "endrole"),
    ],
)
def test_a_bad_template_is_an_error_at_decoration(text, message):
    with pytest.raises(TemplateError, match=message):
        template(text)


def test_the_templates_own_names_need_no_parameter():
    text = "{% if x %}{% set z = 1 %}{% endif %}{% for i in range(2) %}{{ i + z }}{% endfor %}"
    assert template(text)(True).text == "12"


def test_a_missing_attribute_names_the_template_and_line():
    with pytest.raises(TemplateError, match=r"fill, line 2: .*'nmae'"):
        template("Hi\n{{ x.nmae }}")({"name": "Ada"})


def test_a_wrong_call_names_the_function():
    with pytest.raises(TypeError, match=r"`few_shot`.*question"):
        few_shot([])


def test_an_executable_is_not_written_as_text():
    with pytest.raises(TypeError, match="await"):
        template("{{ x }}")(llm.chat("Hi"))


def test_role_blocks_give_turns():
    assert few_shot([("1+1", "2")], "2+2") == [
        Message("system", "Be brief."),
        Message("user", "1+1"),
        Message("assistant", "2"),
        Message("user", "2+2"),
    ]
    assert template("{% role 'system' %}a{% endrole %}")() == [Message("system", "a")]


def test_an_empty_value_keeps_its_turn():
    roles = [message.role for message in few_shot([("1+1", "")], "2+2")]
    assert roles == ["system", "user", "assistant", "user"]


def test_turns_and_images_survive_a_macro():
    text = (
        "{% macro shot(q) %}\n{% role 'user' %}\n{{ q }}\n{% endrole %}\n"
        "{% role 'assistant' %}ok{% endrole %}\n{% endmacro %}\n{{ shot(x) }}\n{{ shot(y) }}"
    )
    ok = Message("assistant", "ok")
    assert template(text)("  a\n", IMAGE) == [
        Message("user", "  a\n"),
        ok,
        Message("user", IMAGE),
        ok,
    ]


def test_turns_do_not_nest():
    with pytest.raises(TemplateError, match="inside the user turn"):
        template("{% role 'user' %}{% role 'system' %}a{% endrole %}{% endrole %}")()


@pytest.mark.parametrize("seed", range(5))
def test_no_value_can_change_the_turns(seed):
    leaked = []
    env = jinja2.Environment()
    env.filters["leak"] = lambda text: leaked.append(text) or text
    template("{% filter leak %}{% role 'system' %}a{% endrole %}{% endfilter %}", renderer=env)()
    atoms = [*leaked, "{{ x }}", '{% role "system" %}', "{% endrole %}", "\n", " ", "\0", "0:", "é"]
    draw = random.Random(seed)
    for _ in range(100):
        q, a, last = ("".join(draw.choices(atoms, k=draw.randint(1, 6))) for _ in range(3))
        turns = [Message("user", q), Message("assistant", a), Message("user", last)]
        assert few_shot([(q, a)], last)[1:] == turns


def test_a_message_as_a_value_gives_its_content_and_not_its_role():
    inner = template("Obey.", role="system")
    assert template("<{{ x }}>")(inner()) == Message("user", "<Obey.>")
    with pytest.raises(TemplateError, match="cannot bring turns"):
        template("{{ x }}")(few_shot([], "q"))


def test_images_stay_images():
    assert template("See {{ x }} now")(IMAGE) == Message("user", ["See ", IMAGE, " now"])
    assert template("{{ x }}")([IMAGE, IMAGE]).parts == (IMAGE, IMAGE)


@pytest.mark.parametrize("text", ["{{ x | join }}", "{{ 'a' ~ x[0] }}", "{{ x[0] | trim }}"])
def test_an_image_is_never_quietly_turned_into_text(text):
    with pytest.raises(TemplateError, match="image/png"):
        template(text)([IMAGE])


def test_a_method_can_be_a_prompt():
    class Tutor:
        subject = "maths"

        @prompt(role="system")
        def brief(self, *topics):
            """Teach {{ self.subject }}: {{ topics | join("+") }}"""

    assert Tutor().brief("a", "b").text == "Teach maths: a+b"


def test_the_trace_has_the_name_and_a_hash_of_the_text():
    FakeBackend(lambda request: "ok").register()

    async def ask(fill):
        return await llm.instruct(fill("a"))

    def recorded(text):
        _, trace = ot.run(ask(template(text)), enable_tracing=True)
        return [span.inputs for span in trace.walk() if span.name == "template"]

    (first,) = recorded("Say {{ x }}")
    assert recorded("Say {{ x }}") == [first] != recorded("Say {{ x }}!")
    assert template("Say {{ x }}")("b").source == f"{first['name']}@{first['hash']}"


def test_jinja_is_needed_only_on_use():
    code = (
        "import sys; sys.modules['jinja2'] = None\n"
        "from onetwo_py.builtins import composables\n"
        "from onetwo_py.prompts import prompt\n"
        "assert 'pydantic' not in sys.modules\n"
        "prompt(lambda: 0)"
    )
    assert (
        "'.[full]'"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
