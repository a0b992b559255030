import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import echo_generate_text, llm


def names(trace):
    return [trace.name, *map(names, trace.children)]


def test_a_trace_shows_every_layer_and_the_one_request():
    llm.generate_text.configure(echo_generate_text)
    answer, trace = ot.run(llm.instruct("Hi"), enable_tracing=True)
    assert names(trace) == ["run", ["instruct", ["chat", ["generate_text"]]]]
    assert [request.prompt for request in trace.requests] == [answer] == [trace.output]
    assert "└─ instruct(" in str(trace)


def test_functions_methods_and_executables_become_spans():
    class Solver:
        @ot.trace
        def clean(self, text):
            return text.strip()

        @ot.trace(name="lazy")
        @ot.make_executable
        async def ask(self, text):
            return await llm.generate_text(self.clean(text))

    @ot.trace
    async def solve(text):
        return await Solver().ask(text)

    llm.generate_text.configure(str.upper)
    _, trace = ot.run(solve(" a "), enable_tracing=True)
    assert names(trace) == ["run", ["solve", ["lazy", ["Solver.clean"], ["generate_text"]]]]
    lazy = trace.children[0].children[0]
    assert (lazy.inputs, lazy.output) == ({"text": " a "}, "A")
    assert trace.start <= lazy.start <= lazy.end <= trace.end


def test_a_failed_run_carries_its_trace():
    FakeBackend([KeyError("boom")]).register()
    with pytest.raises(KeyError) as caught:
        ot.run(llm.chat("Hi"), enable_tracing=True)
    assert caught.value.trace.children[0].error == "KeyError: 'boom'"
    assert len(caught.value.trace.requests) == 1


def test_a_function_that_wraps_a_backend_is_no_second_request():
    FakeBackend([ot.Reply("ok", usage=ot.Usage(3, 4))]).register()
    llm.chat.configure(lambda messages: llm.generate_text.reply(messages[-1].text))
    _, trace = ot.run(llm.chat("Hi"), enable_tracing=True, budget=ot.Budget(requests=1))
    assert [request.model for request in trace.requests] == ["fake"]
    assert (trace.usage.requests, trace.usage.total_tokens) == (1, 7)
