"""Templates beside bare Jinja and DSPy, and composables beside the same steps by hand."""

import asyncio
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import compare, race  # isort: skip

import dspy
import jinja2

from onetwo_py.builtins import composables as c
from onetwo_py.builtins import llm
from onetwo_py.ot import Message
from onetwo_py.prompts import Prompt, prompt

SHORT = "Answer in {{ language }}: {{ question }}"
SHOTS = """\
{% role "system" %}Answer briefly.{% endrole %}
{% for q, a in examples %}
{% role "user" %}{{ q }}{% endrole %}
{% role "assistant" %}{{ a }}{% endrole %}
{% endfor %}
{{ question }}"""


@prompt
def short(language, question):
    """Answer in {{ language }}: {{ question }}"""


@dataclass(frozen=True)
class Short(Prompt):
    language: str
    question: str


@dataclass(frozen=True)
class Shots(Prompt):
    examples: list
    question: str


def versus(what, ours, peer, theirs, calls, target=None):
    def times(fn):
        return lambda: [fn() for _ in range(calls)]

    mine, other = race(times(ours), times(theirs), per=calls)
    compare(what, mine, peer, other, target=target)


def templates(folder):
    (folder / "Short.md").write_text(SHORT)
    (folder / "Shots.md").write_text(SHOTS)
    env = jinja2.Environment(loader=jinja2.FileSystemLoader(folder))
    bare = env.from_string(SHORT)
    for size, question in (("a line", "Why?"), ("1 MB", "word " * 200_000)):
        values = {"language": "French", "question": question}
        assert short(**values).text == Short(**values).render(folder) == bare.render(values)
        calls = 5000 if size == "a line" else 50
        versus(
            f"`@prompt`, {size}",
            lambda values=values: short(**values),
            "bare Jinja (the floor)",
            lambda values=values: Message("user", bare.render(values)),
            calls,
        )
        versus(
            f"`Prompt` from a file, {size}",
            lambda values=values: Short(**values).to_messages(folder),
            "bare Jinja (the floor)",
            lambda values=values: Message("user", env.get_template("Short.md").render(values)),
            calls,
        )

    adapter, signature = dspy.ChatAdapter(), dspy.Signature("question -> answer")
    for count in (5, 500):
        pairs = [(f"What is {n} + 1?", str(n + 1)) for n in range(count)]
        demos = [{"question": q, "answer": a} for q, a in pairs]
        versus(
            f"A template of {count} few-shot pairs, as turns",
            lambda pairs=pairs: Shots(pairs, "Why?").to_messages(folder),
            "DSPy's adapter",
            lambda demos=demos: adapter.format(signature, demos, {"question": "Why?"}),
            2500 // count,
            target=2,
        )


def composables():
    llm.generate_text.configure(lambda prompt: " Yes.")
    for count in (3, 300):

        async def by_hand(count=count):
            text = ""
            for _ in range(count):
                text += "Q: Why?\nA:"
                text += await llm.generate_text(text)
            return text

        joined = c.f("")
        for _ in range(count):
            joined += c.f("Q: {q}\nA:") + c.store("a", c.generate_text())
        inline = c.j(
            "{% for _ in range(n) %}Q: {{ q }}\nA:{{ store('a', generate_text()) }}{% endfor %}"
        )

        def many(make, runs=3000 // count):
            async def repeat():
                return [str(await make()) for _ in range(runs)][-1]

            return lambda: asyncio.run(repeat())

        makers = by_hand, lambda e=joined: e(q="Why?"), lambda e=inline, n=count: e(q="Why?", n=n)
        assert len({many(make, 1)() for make in makers}) == 1
        floor, *ours = race(*map(many, makers), per=3000)
        for how, seconds in zip(("`+`", "`c.j`"), ours, strict=True):
            compare(f"A step of {count}, with {how}", seconds, "by hand (the floor)", floor)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        templates(Path(name))
    composables()
