"""Graphs: their checks, their runs and their pictures."""

import asyncio
import pickle
import random
from xml.etree import ElementTree

import pytest

from onetwo_py import ot
from onetwo_py.agents import END, Graph, GraphError
from onetwo_py.core.errors import StepLimitError


def logging(names, **labels):
    """Nodes that add their name to the state, and give the label named for them."""
    return {name: lambda log, name=name: log.append(name) or labels.get(name) for name in names}


def test_labels_choose_the_edge():
    async def judge(log):
        return len(log) >= 3

    graph = Graph(
        {**logging("a"), "judge": judge}, {"a": "judge", "judge": {False: "a", True: END}}
    )
    state, trace = ot.run(graph([]), enable_tracing=True)
    assert state == ["a", "a", "a"]
    assert [span.name for span in trace.children] == ["a", "judge"] * 3


def test_branches_run_at_once_and_meet_once():
    async def meet(log):
        await asyncio.wait_for(both.wait(), 60)

    both = asyncio.Barrier(2)
    nodes = {**logging(["fork", "slow", "join"], fork=["l", "r"]), "l": meet, "r": meet}
    edges = {"fork": {"l": "l", "r": "r"}, "l": "slow", "slow": "join", "r": "join", "join": END}
    assert ot.run(Graph(nodes, edges)([])) == ["fork", "slow", "join"]


def test_a_graph_is_a_node_and_replace_leaves_the_original():
    inner = Graph(logging("xy"), {"x": "y", "y": END})
    outer = Graph(logging("a"), {"a": END})
    assert ot.run(outer.replace({"inner": inner}, {"a": "inner", "inner": END})([])) == list("axy")
    assert ot.run(outer([])) == ["a"]


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ({"one": "twoo", "two": END}, "Did you mean 'two'"),
        ({"one": "two", "two": None}, "constant END"),
        ({"one": "two", "two": END, "three": END}, "no node 'three'"),
        ({"one": "two"}, "No edge leaves 'two'"),
        ({"one": END, "two": END}, "No path leads to 'two'"),
        ({"one": {1: "two", 2: END}, "two": "two"}, "from 'two' to END"),
    ],
)
def test_wiring_is_checked_when_it_is_built(edges, message):
    with pytest.raises(GraphError, match=message):
        Graph(logging(["one", "two"]), edges)


@pytest.mark.parametrize("label", ["maybe", None, [], {}])
def test_a_label_with_no_edge_is_an_error(label):
    with pytest.raises(GraphError, match="its edges are labelled 'yes'"):
        ot.run(Graph(logging("a", a=label), {"a": {"yes": END}})([]))


def test_steps_are_counted_for_each_run():
    graph = Graph(logging("a", a="on"), {"a": {"on": "a", "off": END}}, max_steps=3)
    for log in ([], []):
        with pytest.raises(StepLimitError, match="max_steps=3"):
            ot.run(graph(log))
        assert len(log) == 3


def test_a_graph_survives_pickling():
    graph = Graph({"count": len}, {"count": {0: END, 1: "count"}})
    assert pickle.loads(pickle.dumps(graph)).to_mermaid() == graph.to_mermaid()


def test_mermaid_keeps_names_as_text():
    graph = Graph(logging(["end", 'a"]\n<b>']), {"end": {"x|y": 'a"]\n<b>'}, 'a"]\n<b>': END})
    assert [line.strip() for line in graph.to_mermaid().splitlines()] == [
        "flowchart LR",
        'n0["end"]',
        'n1["a#34;#93;#10;#60;b#62;"]',
        'n2(["end"])',
        'n0 -->|"x#124;y"| n1',
        "n1 --> n2",
        "style n0 stroke-width:3px",
    ]


def test_any_graph_draws_each_node_in_a_place_of_its_own():
    for seed in range(100):
        rng = random.Random(seed)
        names = [f"<script>&'{n}" for n in range(rng.randint(1, 9))]
        edges = {
            name: {"on": after, **{f"\0{n}": rng.choice(names) for n in range(rng.randint(0, 3))}}
            for name, after in zip(names, [*names[1:], END], strict=True)
        }
        picture = ElementTree.fromstring(Graph(logging(names), edges)._repr_svg_())
        drawn = [item for item in picture if item.text in (*names, "end")]
        assert len({(item.get("x"), item.get("y")) for item in drawn}) == len(names) + 1
        assert all(0 < float(item.get("x")) < float(picture.get("width")) for item in drawn)
        assert {item.tag.partition("}")[2] for item in picture} == {"rect", "path", "text"}
