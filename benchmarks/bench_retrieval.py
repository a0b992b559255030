"""Search and indexing beside rank_bm25, bm25s and numpy, and the recall of each kind of search.

The corpus is Python's documentation, from Debian's python3-doc; past its 25,000 chunks it repeats.
Name `speed` or `recall` to run one part. Recall needs the `local` extra. It embeds the tutorial,
the FAQ and the HOWTOs, or with `--whole` everything, and keeps that index under ~/.cache.
The questions, in retrieval_questions.tsv, are model-labelled.
"""

import random
import re
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from benchmarks.harness import compare, duration, race, report
from onetwo_py import ot
from onetwo_py.builtins import llm
from onetwo_py.retrieval import Document, Index
from onetwo_py.retrieval.chunking import split
from onetwo_py.retrieval.words import query_words

DOCS = Path("/usr/share/doc/python3-doc/html/_sources")
LINES = Path(__file__).with_name("retrieval_questions.tsv").read_text("utf-8").splitlines()
LABELLED = [line.split("\t") for line in LINES if not line.startswith("#")]
QUESTIONS = [question for question, _, _ in LABELLED]
SIZES, DIMENSIONS = (10_000, 100_000), 384


def timed(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def corpus():
    files = sorted(DOCS.rglob("*.txt"))
    texts = [p.searched for file in files for p in split(file.read_text("utf-8"), 200, 30)]
    random.Random(0).shuffle(texts)
    return texts


def build(path, texts, **settings):
    with Index(path, chunk_tokens=400, **settings) as index:
        ot.run(index.add(Document(text, id=n, source="one.py") for n, text in enumerate(texts)))
        assert index.chunk_count == len(texts)


def keywords(path, texts, stream):
    import bm25s
    from rank_bm25 import BM25Okapi

    def tokens(text):
        return re.findall(r"\w+", text.lower())

    def ours(queries, index=None):
        index = Index(path) if index is None else index
        return lambda: [ot.run(index.search(query)) for query in queries]

    def sparse(queries):
        return lambda: [
            fast.retrieve(bm25s.tokenize(query, show_progress=False), k=5, show_progress=False)
            for query in queries
        ]

    size = f"{len(texts):,} chunks"
    built, fast = timed(lambda: build(path, texts)), bm25s.BM25()
    theirs = timed(
        lambda: fast.index(bm25s.tokenize(texts, show_progress=False), show_progress=False)
    )
    compare(f"Indexing into a file, {size}", built, "bm25s, in memory", theirs)

    okapi, few = BM25Okapi([tokens(text) for text in texts]), QUESTIONS[:: len(texts) // 10_000]
    plain, filtered = (
        timed(lambda f=f: [okapi.get_top_n(f(query), texts, 5) for query in few]) / len(few)
        for f in (tokens, query_words)
    )
    # Each round opens the file afresh, so nothing is remembered from the round before.
    cold, warm, peer = race(
        lambda: ours(QUESTIONS)(), ours(QUESTIONS), sparse(QUESTIONS), per=len(QUESTIONS), rounds=2
    )
    what = f"Keyword search, the first {len(QUESTIONS)} after opening, {size}"
    compare(what, cold, "rank_bm25", plain, target=10)
    compare(what, cold, "rank_bm25 with our stop words", filtered)
    compare(what, cold, "bm25s", peer)
    compare(f"Keyword search, words seen before, {size}", warm, "bm25s", peer)
    mine, peer = (timed(run(stream)) / len(stream) for run in (ours, sparse))
    compare(f"Keyword search, {len(stream):,} different queries, {size}", mine, "bm25s", peer)
    return built / len(texts)


def vectors(path, count):
    import numpy as np

    matrix = np.random.default_rng(0).standard_normal((count, DIMENSIONS), dtype="f4")
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    asked = {f"q{n}": matrix[n].tolist() for n in range(20)}
    llm.embed.configure(lambda text: asked.get(text) or matrix[int(text)])
    built = timed(lambda: build(path, [str(n) for n in range(count)], embed=True))
    index = Index(path)
    assert ot.run(index.search("q7", mode="vector"))[0].text == "7"
    mine, bare = race(
        lambda: [ot.run(index.search(query, mode="vector")) for query in asked],
        lambda: [matrix @ matrix[n] for n in range(len(asked))],
        per=len(asked),
    )
    what = f"Vector search to whole hits, {count:,} chunks of {DIMENSIONS}"
    compare(what, mine, "the bare product", bare, target=1 / 1.5)
    return built / count


def speed():
    texts = corpus()
    sentences = (re.search(r"[A-Z][a-z]+( [a-z]+){5,9}", text) for text in texts)
    stream = list(dict.fromkeys(found[0] for found in sentences if found))[:1000]
    with tempfile.TemporaryDirectory() as folder:
        costs = {
            "keywords": [
                keywords(Path(folder, f"k{n}"), list(islice(cycle(texts), n)), stream)
                for n in SIZES
            ],
            "vectors": [vectors(Path(folder, f"v{n}"), n) for n in SIZES],
        }
    for kind, (small, large) in costs.items():
        found = f"{duration(small)} at {SIZES[0]:,}; {duration(large)} at {SIZES[1]:,}"
        report(f"Indexing a chunk, {kind}", found, "within 1.5x", large <= 1.5 * small)


def recall(whole):
    ot.backend("local").register()
    name = "whole" if whole else "guides"
    index = Index(Path.home() / ".cache" / "onetwo_py" / f"bench-{name}.db", embed=True)
    ot.run(index.add(DOCS if whole else [DOCS / part for part in ("tutorial", "faq", "howto")]))

    def answers(hit, file, words):
        return f"/{file}.rst" in hit.source and words in " ".join(hit.text.split())

    places = {}
    for mode in ("keyword", "vector", "hybrid"):
        results = ot.run(ot.map(lambda q, mode=mode: index.search(q, 10, mode=mode), QUESTIONS))
        places[mode] = [
            next((n for n, hit in enumerate(hits, 1) if answers(hit, file, words)), 99)
            for hits, (_, file, words) in zip(results, LABELLED, strict=True)
        ]
    for k in (1, 5, 10):
        found = {mode: sum(n <= k for n in ranks) for mode, ranks in places.items()}
        report(
            f"{len(LABELLED)} questions, answered in the top {k} of {index.chunk_count:,} chunks",
            "; ".join(f"{mode} {count}" for mode, count in found.items()),
            "hybrid no worse",
            found["hybrid"] == max(found.values()),
        )


if __name__ == "__main__":
    if not DOCS.is_dir():
        sys.exit("This needs Python's documentation: apt-get install python3-doc")
    if "recall" not in sys.argv:
        speed()
    if "speed" not in sys.argv:
        recall("--whole" in sys.argv)
