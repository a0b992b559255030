import functools
import inspect
from unittest.mock import AsyncMock, Mock

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import NotConfiguredError, OptionError


async def coroutine(prompt):
    return "ok"


def generator(prompt):
    yield from "ok"


async def async_generator(prompt):
    for piece in "ok":
        yield piece


@pytest.mark.parametrize(
    "impl",
    [
        lambda anything: "ok",
        lambda prompt: ot.Reply("ok"),
        coroutine,
        generator,
        async_generator,
        functools.partial(lambda answer, prompt: answer, "ok"),
        Mock(return_value="ok"),
        AsyncMock(return_value="ok"),
        ot.make_executable(coroutine),
    ],
)
def test_any_callable_is_an_implementation(impl):
    llm.generate_text.configure(impl)
    e = llm.generate_text("x", temperature=0.5)
    assert ot.run(e) == ot.run(e, enable_tracing=True)[0] == "".join(ot.stream(e)) == "ok"
    assert ot.run(llm.generate_text.reply("x")).text == "ok"


def test_an_implementation_gets_a_str_and_the_options_that_are_set_and_that_it_takes():
    llm.generate_text.configure(mock := Mock(return_value="ok"))
    ot.run(llm.generate_text(prompt=ot.ChunkList(["a", "b"]), max_tokens=5, seed=None))
    mock.assert_called_once_with("ab", max_tokens=5)
    llm.generate_text.configure(lambda prompt, seed=0: str(seed))
    assert ot.run(llm.generate_text("x", max_tokens=5, seed=3)) == "3"


def test_the_call_beats_the_slot_which_beats_the_backend():
    llm.chat.update(seed=2, max_tokens=2)
    FakeBackend(seed=1, max_tokens=1, top_k=1).register()
    assert ot.preview(llm.instruct("x", seed=3))[0].options == {
        "seed": 3,
        "max_tokens": 2,
        "top_k": 1,
    }


def test_none_leaves_the_defaults_in_force():
    FakeBackend(max_tokens=1).register()
    llm.instruct.update(seed=2)
    (request,) = ot.preview(llm.instruct("x", max_tokens=None, seed=None))
    assert request.options == {"max_tokens": 1, "seed": 2}


def test_configure_override_and_reset():
    llm.generate_text.configure(lambda prompt, suffix: prompt + suffix, suffix="!")
    with llm.generate_text.override(str.upper):
        assert ot.run(llm.generate_text("a")) == "A"
    assert ot.run(llm.generate_text("a")) == "a!"
    llm.generate_text.reset()
    with pytest.raises(NotConfiguredError, match="Register one"):
        ot.run(llm.generate_text("a"))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: llm.instruct("x", temprature=0),
        lambda: llm.chat.update(temprature=0),
        lambda: llm.generate_text.configure(lambda prompt: "", temprature=0),
        lambda: FakeBackend(temprature=0),
    ],
)
def test_a_misspelt_option_is_refused_at_once(mistake):
    with pytest.raises(OptionError, match="Did you mean 'temperature'"):
        mistake()


@pytest.mark.parametrize(("option", "hint"), [("model", "ot.backend"), ("stream", "ot.stream")])
def test_another_librarys_option_gets_directions(option, hint):
    with pytest.raises(OptionError, match=hint):
        llm.instruct("x", **{option: True})


@pytest.mark.parametrize("bad", [{"max_tokens": 0}, {"temperature": "hot"}, {"stop": ""}])
def test_a_bad_value_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ot.preview(llm.generate_text("x", **bad))


def test_an_implementation_that_gives_no_text_is_named():
    llm.generate_text.configure(lambda prompt: None)
    with pytest.raises(TypeError, match="must give a str or a Reply"):
        ot.run(llm.generate_text("x"))


def test_a_history_that_grows_later_does_not_change_an_earlier_call():
    FakeBackend().register()
    history = ["one"]
    e = llm.chat(history)
    history.append("two")
    assert len(ot.preview(e)[0].messages) == 1


def test_users_declare_slots_of_their_own():
    @ot.builtin
    async def summarise(text, words=3):
        """Shortens text."""
        return await llm.generate_text(f"{words} words: {text}")

    llm.generate_text.configure(llm.echo_generate_text)
    assert ot.run(summarise("abc", 5)) == "5 words: abc"
    summarise.update(words=1)
    assert ot.run(summarise(text="abc")) == "1 words: abc"
    summarise.configure(lambda text: text[:1])
    assert ot.run(summarise("abc", words=2), enable_tracing=True)[1].children[0].output == "a"
    assert (summarise.__doc__, str(inspect.signature(summarise))) == (
        "Shortens text.",
        "(text, words=3)",
    )
