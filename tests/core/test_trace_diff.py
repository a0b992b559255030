"""Which prompts and replies changed between two runs."""

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BackendError


def trace_of(e, answer=lambda request: "Yes"):
    gathered = ot.parallel(e, return_exceptions=True)
    return ot.run(ot.with_backend(gathered, FakeBackend(answer)), enable_tracing=True)[1]


def asking(*prompts):
    return trace_of(ot.map(llm.chat, prompts))


def test_the_same_requests_in_another_order_are_no_change():
    diff = asking("a", "b", "b").diff(asking("b", "a", "b"))
    assert not diff
    assert str(diff) == "No request or reply changed."


def test_a_changed_line_is_shown_with_its_neighbours():
    lines = [f"Line {n}" for n in range(20)]
    before = asking("\n".join(lines))
    lines[10] += " "
    [change] = before.diff(asking("\n".join(lines)))
    assert (change.request_changed, change.reply_changed) == (True, False)
    assert str(change).splitlines() == [
        "@ chat: request changed",
        *("  Line 8", "  Line 9", "- Line 10", "+ Line 10·", "  Line 11", "  Line 12"),
    ]


def test_replies_and_errors_are_compared():
    yes = trace_of(llm.instruct("a"))
    [change] = yes.diff(trace_of(llm.instruct("a"), ["No"]))
    assert str(change) == "@ instruct > chat: reply changed\n- Yes\n+ No"
    assert "+ ✗ BackendError: Down" in str(
        yes.diff(trace_of(llm.chat("a"), [BackendError("Down")]))
    )


def test_added_and_removed_requests():
    [added], [removed] = asking("a").diff(asking("b", "a")), asking("b", "a").diff(asking("a"))
    assert added.before is removed.after is None
    assert added.after.request.prompt == removed.before.request.prompt == "[user]\nb"


@pytest.mark.parametrize(
    "call",
    [
        lambda n: llm.chat("a", temperature=n),
        lambda n: llm.chat("a", schema={"title": str(n)}),
        lambda n: llm.chat("a", tools=[ot.ToolSpec("t", f"Does {n}", {})]),
        lambda n: llm.chat(["a", ot.Chunk(bytes([n]), "image/png")]),
        lambda n: llm.generate_text("a" + " " * n),
    ],
)
def test_all_that_the_model_is_told_counts(call):
    assert [c.request_changed for c in trace_of(call(0)).diff(trace_of(call(1)))] == [True]


def test_a_templates_name_is_not_sent_and_so_no_change():
    before, after = (asking([ot.Message("user", "a", source)]) for source in ("t@1", "t@2"))
    assert not before.diff(after)


def test_when_every_prompt_changes_each_is_paired_with_its_own_item():
    def run(template, cities):
        @ot.trace
        async def visit(city):
            return await llm.chat(template.format(city))

        return trace_of(ot.map(visit, cities))

    diff = run("See {}", ["Oslo", "Lima"]).diff(run("Visit {}", ["Rome", "Lima", "Oslo"]))
    pairs = [[s and s.request.messages[0].text for s in (c.before, c.after)] for c in diff]
    assert pairs == [[None, "Visit Rome"], ["See Lima", "Visit Lima"], ["See Oslo", "Visit Oslo"]]


def test_a_saved_trace_equals_its_run_and_a_path_is_refused(tmp_path):
    (trace := asking("a")).save(tmp_path / "t.json")
    assert not ot.Trace.load(tmp_path / "t.json").diff(trace)
    with pytest.raises(TypeError, match=r"Trace\.load"):
        trace.diff("t.json")
