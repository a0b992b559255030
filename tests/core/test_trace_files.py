"""Saving and loading traces."""

import dataclasses
import gc
import json
import math
import random
import threading
from pathlib import Path

import pytest

from onetwo_py import ot
from onetwo_py.backends import Backend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import FormatError

SAMPLE = Path(__file__).parent.parent / "samples" / "trace-v1.json"


@pytest.fixture
def again(tmp_path):
    def save_and_load(trace):
        trace.save(tmp_path / "trace.json")
        return ot.Trace.load(tmp_path / "trace.json")

    return save_and_load


def test_the_version_1_sample_opens_and_round_trips(again):
    trace = ot.Trace.load(SAMPLE)
    first, tool, second = (span for span in trace.walk() if span.request or span.call_id)
    assert first.request.messages[0].source == "guide@5f3a9c1e"
    assert first.request.messages[1].parts[1].content.startswith(b"\x89PNG")
    assert first.request.body["tools"][0]["function"]["name"] == "weather"
    assert (len(first.retries), first.reply.tool_calls[0].id) == (1, tool.call_id)
    assert (second.reply.text, second.reply.cached) == ("Take a coat.", True)
    assert (trace.usage.spent_requests, trace.usage.replayed_requests) == (1, 1)
    loaded = again(trace)
    assert loaded == trace
    assert str(loaded) == str(trace)


def random_value(rng, pool, depth=3):
    def some():
        return [random_value(rng, pool, depth - 1) for _ in range(rng.choice([0, 1, 2, 9]))]

    scalars = [None, True, 1, 1.0, 0, False, -(2**70), math.inf, "", "$type", "\ud800", b"\0", "é"]
    match rng.randrange(8) if depth else 0:
        case 0 | 1:
            return rng.choice(scalars)
        case 2:
            return "\n".join(rng.choices(["a" * 200, "b" * 200, "\r"], k=rng.randrange(8, 14)))
        case 3:
            return tuple(some())
        case 4:
            return {rng.choice([*scalars, (1, "a")]): item for item in some()}
        case 5:
            return ot.Message("user", "Hi", source=rng.choice(["", "a@1"]))
    items = ["head", *rng.choice(pool)[1 : rng.randrange(7, 20)], *some()]
    if rng.random() < 0.3:  # Equal, or nearly, to an earlier list, yet not the same.
        items[rng.randrange(len(items))] = rng.choice(scalars)
    pool.append(items)
    return items


@pytest.mark.parametrize("seed", range(10))
def test_plain_data_comes_back_exactly(again, seed):
    rng, pool = random.Random(seed), [[1] * 12]
    trace = ot.Trace("t", output=[random_value(rng, pool, 2) for _ in range(40)])
    assert repr(again(trace).output) == repr(trace.output)  # Which tells 1 from 1.0 and True.


def test_other_objects_come_back_as_their_repr(again):
    @dataclasses.dataclass
    class Client:
        url: str
        key: str = dataclasses.field(repr=False)

    class Broken:
        def __repr__(self):
            raise RuntimeError

    loop = []
    loop.append(loop)
    values = {"client": Client("u", "sk-1"), "broken": Broken(), "lock": threading.Lock()}
    loaded = again(ot.Trace("t", values | {"loop": loop, "nan": math.nan})).inputs
    assert repr(loaded["client"]).endswith("Client(url='u')")
    assert (loaded["broken"], loaded["lock"]) == ("<Broken>", repr(values["lock"]))
    assert loaded["loop"] == ["..."] and math.isnan(loaded["nan"])


def test_a_deep_tree_needs_no_recursion(again):
    trace = ot.Trace("leaf")
    for _ in range(3000):
        trace = ot.Trace("level", children=[trace])
    assert len(list(again(trace).walk())) == 3001


class Wire(Backend):
    """Like hosted and local backends, it writes the whole history out for each request."""

    serves = frozenset({"chat"})

    def build(self, request):
        turns = [{"role": m.role, "content": m.text} for m in request.input]
        return request.built(body={"messages": turns}, formatted=f"{request.prompt}\nAssistant:")

    async def send(self, request):
        return f"Reply {len(request.input)}. " * 5


def chats(turns):
    async def chat(name):
        history = [ot.Message("system", "Be brief.")]
        for turn in range(turns):
            history.append(ot.Message("user", f"Question {turn} from {name}"))
            history.append((await llm.chat.reply(history)).message)

    both = ot.with_backend(ot.parallel(chat("a"), chat("b")), Wire("wire", max_concurrency=1))
    return ot.run(both, enable_tracing=True)[1]


@pytest.mark.parametrize("name", ["chat.json", "chat.html"])
def test_a_chats_file_grows_with_its_turns_and_not_their_square(tmp_path, name):
    sizes = []
    for turns in (40, 80, 160):
        chats(turns).save(tmp_path / name)
        sizes.append((tmp_path / name).stat().st_size)
    assert sizes[2] - sizes[1] < 2.15 * (sizes[1] - sizes[0])


def test_a_long_chat_round_trips(again):
    assert again(trace := chats(40)) == trace


def test_a_file_as_an_editor_saves_it_loads_the_same(tmp_path):
    text = json.dumps(json.loads(SAMPLE.read_bytes()), indent=1).replace("\n", "\r\n")
    (tmp_path / "T.JSON").write_bytes(text.encode("utf-8-sig"))
    assert ot.Trace.load(tmp_path / "T.JSON") == ot.Trace.load(SAMPLE)


def stored(*rows, version=1):
    return json.dumps({"format": "onetwo_py.trace", "version": version, "root": -1, "rows": rows})


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "is no trace"),
        ("[1]", "not a onetwo_py trace"),
        (stored(version=2), "Upgrade"),
        (stored(), "damaged"),
        (stored(["list"]), "damaged"),
        (stored(["os.system", "x"]), "damaged"),
        (stored(["Trace", {"name": [0]}]), "damaged"),
        (stored(["Trace", {"name": "t", "start": "soon"}]), "damaged"),
        (stored(["Trace", {"name": "t", "children": "abc"}]), "damaged"),
        (stored(["Trace", {"name": "t", "retries": 1}]), "damaged"),
        (
            stored(
                ["Request", {"builtin": "chat", "model": "m", "input": 1}],
                ["Trace", {"name": "t", "request": [0]}],
            ),
            "damaged",
        ),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(tmp_path, text, why):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(FormatError, match=why):
        ot.Trace.load(tmp_path / "t.json")


def test_the_ending_must_name_a_format(tmp_path):
    with pytest.raises(ValueError, match=r"\.html or \.json"):
        ot.Trace("t").save(tmp_path / "t.txt")
    ot.Trace("t").save(tmp_path / "T.HTML")
    with pytest.raises(FormatError, match="is a page"):
        ot.Trace.load(tmp_path / "T.HTML")


@pytest.mark.parametrize("collecting", [True, False])
def test_loading_leaves_the_garbage_collector_as_it_was(collecting, tmp_path):
    (path := tmp_path / "t.json").write_text("{")
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(FormatError):
            ot.Trace.load(path)
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
