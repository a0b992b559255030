"""What a trace records of a value stays put, and recording it never breaks a run."""

import collections
import dataclasses
import threading
import types

import numpy as np
import pydantic
import pytest

from onetwo_py import ot
from onetwo_py.builtins import llm


@dataclasses.dataclass(frozen=True, slots=True)
class Job:
    items: list
    lock: object = dataclasses.field(default_factory=threading.Lock)


class Order(pydantic.BaseModel):
    items: list


Pair = collections.namedtuple("Pair", "items other")


def traced(fn, value):
    async def main():
        return ot.trace(fn)(value)

    result, trace = ot.run(main(), enable_tracing=True)
    return result, trace.children[0]


@pytest.mark.parametrize(
    ("value", "items_of"),
    [
        ([1], lambda v: v),
        ({1}, lambda v: v),
        (collections.deque([1]), lambda v: v),
        ({"a": [[1]]}, lambda v: v["a"][0]),
        (collections.defaultdict(list, a=[1]), lambda v: v["a"]),
        (collections.OrderedDict(a=[1]), lambda v: v["a"]),
        (Pair([1], 2), lambda v: v.items),
        (Job([1]), lambda v: v.items),
        (Order(items=[1]), lambda v: v.items),
        (types.SimpleNamespace(items=[1]), lambda v: v.items),
    ],
)
def test_a_later_change_does_not_rewrite_the_record(value, items_of):
    _, span = traced(lambda given: given, value)
    items_of(value).clear()
    assert list(items_of(span.inputs["given"])) == list(items_of(span.output)) == [1]
    assert type(span.output) is type(value)


def test_sorting_the_scores_does_not_rewrite_the_reply():
    llm.score_text.configure(lambda prompt, targets: [-1.0, -2.0])
    scores, trace = ot.run(llm.score_text("a", ["b", "c"]), enable_tracing=True)
    scores.sort()
    assert trace.children[0].reply.value == [-1.0, -2.0]


def test_counters_and_arrays_are_copied_as_they_are():
    counts, array = collections.Counter(a=2), np.zeros(2)
    _, span = traced(lambda given: given, [counts, array])
    counts["a"] = array[0] = 9
    assert (span.output[0], list(span.output[1])) == ({"a": 2}, [0, 0])


class Awkward:
    def __getattribute__(self, name):
        if name == "__class__":
            return Awkward
        raise RuntimeError(name)

    def __repr__(self):
        raise RuntimeError


class AwkwardList(list):
    def __iter__(self):
        raise RuntimeError


def nested(depth, width):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


def holding_itself():
    value = {}
    value["self"] = [value]
    return value


@pytest.mark.parametrize(
    "make",
    [
        Awkward,
        AwkwardList,
        threading.Lock,
        holding_itself,
        lambda: nested(5000, 1),
        lambda: nested(45, 2),
        lambda: 10**5000,
        lambda: {Awkward(): Awkward},
        lambda: ot.Executable(print),
    ],
)
def test_no_value_breaks_a_run_or_its_views(make, tmp_path):
    value = make()
    result, span = traced(lambda given: [given], value)
    assert result[0] is value
    span.save(tmp_path / "t.json")
    assert ot.Trace.load(tmp_path / "t.json").name in str(span)
    assert "<iframe" in span._repr_html_()


def test_an_iterator_is_not_used_up():
    assert traced(lambda given: list(given), iter([1, 2]))[0] == [1, 2]


def test_a_copy_is_never_left_to_close_what_the_original_uses():
    closed = []

    @dataclasses.dataclass
    class Handle:
        def __del__(self):
            closed.append(True)

    traced(lambda given: None, handle := Handle())
    assert closed == [] and handle
