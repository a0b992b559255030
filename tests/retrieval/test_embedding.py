"""Vector and hybrid search: exact, paid for once, and never across two embedders."""

import random
import subprocess
import sys

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BackendError, ContextLengthError, NotConfiguredError
from onetwo_py.retrieval import Document, EmbedderError, Index

np = pytest.importorskip("numpy")


@pytest.fixture
def backend():
    (fake := FakeBackend()).register()
    return fake


def embedded(backend):
    texts = [text for request in backend.requests for text in request.input]
    backend.requests.clear()
    return texts


def found(index, query, k=5, **settings):
    return [hit.text for hit in ot.run(index.search(query, k, **settings))]


def test_vector_search_is_exact_through_additions_and_removals():
    rng, vectors = random.Random(0), np.random.default_rng(0).standard_normal((900, 8))
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    llm.embed.configure(lambda text: vectors[int(text)].tolist())
    index, held = Index(embed=True), set()
    for fresh, removals in [(range(600), 0), (range(600, 700), 0), (range(700, 800), 40)]:
        ot.run(index.add(Document(str(n), id=n, metadata={"odd": n % 2}) for n in fresh))
        gone = rng.sample(sorted(held), removals)
        index.remove(map(str, gone))
        held = (held | set(fresh)) - set(gone)
        for query in rng.sample(range(900), 5):
            best = sorted(held, key=lambda n, query=query: -units[n] @ units[query])
            assert found(index, str(query), mode="vector") == [str(n) for n in best[:5]]
            odd = found(index, str(query), mode="vector", where={"odd": 1})
            assert odd == [str(n) for n in best if n % 2][:5]


def test_hybrid_finds_both_meanings_and_exact_words():
    llm.embed.configure(lambda text: [float("car" in text or "auto" in text), 0.2])
    ot.run((index := Index(embed=True)).add(["soup", "an automobile", "bread", "fault E417"]))
    assert found(index, "car E417", mode="keyword") == ["fault E417"]
    assert found(index, "car E417", 2, mode="vector") == ["an automobile", "soup"]
    assert set(found(index, "car E417", 2)) == {"an automobile", "fault E417"}


def test_only_new_passages_are_paid_for(backend, tmp_path):
    (file := tmp_path / "a.md").write_text("# One\ntea\n# Two\nmilk")
    ot.run(Index(tmp_path / "i.db", embed=True).add(file))
    assert (len(backend.requests), len(embedded(backend))) == (1, 2)
    ot.run((index := Index(tmp_path / "i.db")).add(file))
    assert embedded(backend) == []
    file.write_text("# One\ntea\n# Two\nsugar")
    ot.run(index.add(file))
    assert embedded(backend) == ["Two\n# Two\nsugar"]
    ot.run(index.add(file.rename(tmp_path / "b.md")))
    assert embedded(backend) == []


@pytest.mark.parametrize("act", [lambda i: i.search("tea"), lambda i: i.add("milk")])
def test_reopening_with_another_embedder_is_refused(act, backend, tmp_path):
    ot.run(Index(tmp_path / "i.db", embed=True).add("tea"))
    (other := FakeBackend()).embed_model = "other"
    other.register()
    with pytest.raises(EmbedderError, match=r"embedded with 'fake'.*now 'other'"):
        ot.run(act(index := Index(tmp_path / "i.db", embed=True)))
    assert (other.requests, len(index)) == ([], 1)
    assert found(Index(tmp_path / "i.db", embed=False), "tea") == ["tea"]


@pytest.mark.parametrize("other", [[0.0, 1.0], [1.0, 0.0, 0.0]])
def test_embedders_of_one_name_are_told_apart_by_their_vectors(other):
    llm.embed.configure(lambda text: [1.0, 0.0])
    ot.run((index := Index(embed=True)).add("tea"))
    llm.embed.configure(lambda text: other)
    with pytest.raises(EmbedderError):
        found(index, "tea")
    llm.embed.configure(lambda text: [2.0, 0.0])
    assert found(index, "tea") == ["tea"]


def test_the_same_model_on_another_server_is_accepted(backend):
    ot.run((index := Index(embed=True)).add("tea"))
    (moved := FakeBackend()).endpoint = "elsewhere"
    moved.register()
    assert found(index, "tea") == ["tea"]


def test_a_keyword_index_gains_embeddings_only_when_asked(backend, tmp_path):
    for text in ("tea", "milk"):
        ot.run(Index(tmp_path / "i.db", embed=False).add(text))
        index = Index(tmp_path / "i.db", embed=True)
        with pytest.raises(NotConfiguredError, match=r"1 of.*index\.add\(\[\]\)"):
            found(index, "query")
        ot.run(index.add([]))
        assert found(index, text, 1, mode="vector") == [text]


def test_with_no_embedder_nothing_is_added():
    with pytest.raises(NotConfiguredError, match="embed_model"):
        ot.run((index := Index(embed=True)).add("tea"))
    assert len(index) == 0


@pytest.mark.parametrize("vector", [[], [float("nan")], "words", None, [[1.0]]])
def test_a_bad_vector_is_refused(vector):
    llm.embed.configure(lambda text: vector)
    with pytest.raises(ValueError, match="finite numbers"):
        ot.run(Index(embed=True).add("tea"))


def test_a_text_too_long_for_the_embedder_is_read_to_its_end():
    def embed(text):
        if len(text) > 60:
            raise ContextLengthError("Too long.")
        return [float("needle" in text), 0.1]

    llm.embed.configure(embed)
    long = "hay " * 50 + "needle"
    ot.run((index := Index(embed=True)).add(["hay", long]))
    assert found(index, long + " again", 1, mode="vector") == [long]


def test_a_failure_keeps_all_that_was_paid_for():
    asked, down = [], {"Two\n# Two\nmilk"}

    def embed(text):
        asked.append(text)
        if text in down:
            raise BackendError("Down.")
        return [1.0, len(text)]

    llm.embed.configure(embed)
    adding = (index := Index(embed=True)).add(["bread", "# One\ntea\n# Two\nmilk"])
    with pytest.raises(BackendError, match="Down"):
        ot.run(adding)
    assert found(index, "bread tea") == ["bread"]
    asked.clear()
    lacking = down.pop()
    ot.run(adding)
    assert (asked, len(index)) == ([lacking], 2)


def test_a_killed_add_loses_nothing_that_was_stored(tmp_path):
    program = """
import os, sys
from onetwo_py import ot, retrieval
from onetwo_py.builtins import llm
asked = []
def embed(text):
    asked.append(text)
    if len(asked) == int(sys.argv[1]):
        os._exit(9)
    return [1.0, len(text)]
llm.embed.configure(embed)
index = retrieval.Index("i.db", embed=True)
before = len(index)
ot.run(index.add("first"))
ot.run(index.add(f"text {n}" for n in range(700)))
print(before, len(index), len(asked))
"""
    killed, resumed = (
        subprocess.run([sys.executable, "-c", program, n], cwd=tmp_path, capture_output=True)
        for n in ("600", "0")
    )
    before, after, asked = map(int, resumed.stdout.split())
    assert (killed.returncode, before, after) == (9, 1, 701)
    assert asked < 200


def test_a_preview_shows_the_embeddings_and_stores_none(backend):
    requests = ot.preview((index := Index(embed=True)).add(["tea", "milk"]))
    assert [request.prompt for request in requests] == ["tea", "milk"]
    assert (len(index), index.embedder, backend.requests) == (0, None, [])


def test_a_trace_holds_only_real_requests(backend):
    _, trace = ot.run(Index(embed=True).add("tea"), enable_tracing=True)
    assert [span.name for span in trace.walk()] == ["run", "Index.add", "embed"]


@pytest.mark.model
def test_the_local_embedder_takes_any_default_chunk_and_finds_by_meaning():
    ot.backend("local").register()
    awkward = ["한국어 문장입니다 " * 40, "qzxjvk" * 150, "|--+" * 100]
    ot.run((index := Index(embed=True)).add(["The physician saw her.", "Knead dough.", *awkward]))
    assert found(index, "doctor", 1) == ["The physician saw her."]
