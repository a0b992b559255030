"""Keyword search: what it finds, in what order, and that a query is only ever text."""

import math
import pickle
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from onetwo_py import ot
from onetwo_py.retrieval import Document, Index


def indexed(*items, **settings):
    index = Index(**settings)
    ot.run(index.add(items))
    return index


def found(index, query, *args, **kwargs):
    return [hit.text for hit in ot.run(index.search(query, *args, **kwargs))]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Un café crème", "CAFE"),
        ("Un cafe creme", "crème"),
        ("Un cafe\u0301 noir", "café"),
        ("Die Straße ist lang", "STRASSE"),
        ("Łódź and Tromsø", "lodz"),
        ("İstanbul'da", "istanbul"),
        ("Η Ελλάδα", "ΕΛΛΑΔΑ"),  # noqa: RUF001
        ("Москва столица", "москва"),
        ("the ﬁnal oﬃce", "office"),
        ("北京是中国的首都。", "中国的首都是哪里"),
        ("我的猫很可爱", "猫"),
        ("東京タワーに行きました", "タワー"),
        ("ｶﾀｶﾅ", "カタカナ"),
        ("使用Python编程", "python"),
        ("서울은 한국의 수도입니다", "한국"),
        ("ภาษาไทยง่ายมาก", "ไทย"),
        ("भारत की राजधानी", "राजधानी"),
        ("She was running late", "runs"),
        ("set max_retry_count first", "retry"),
        ("call __init__ here", "init"),
        ("To be or not", "to be"),
        ("Ask IT about it", "who is in IT"),
    ],
)
def test_case_accents_endings_and_scripts_do_not_hide_a_word(text, query):
    assert found(indexed("Something else", "上海很大", "राज धान", text), query) == [text]


def test_a_whole_name_beats_its_parts():
    index = indexed("add a note", "call add_note on the error")
    assert found(index, "add_note")[0] == "call add_note on the error"


@pytest.mark.parametrize(
    "query",
    [
        '"fox',
        "fox AND",
        "NOT fox",
        "fox*",
        "text:fox",
        "NEAR(fox",
        "-fox",
        "fox'; DROP TABLE words",
    ],
)
def test_operators_are_plain_text(query):
    assert found(indexed("a quick fox", "foxglove"), query) == ["a quick fox"]


def test_no_query_fails():
    rng, index = random.Random(0), indexed("a quick fox", "中文 text\0 \ud800")
    pieces = [*"\"'*^:(){}-+_ \n\0\ud800\u0301中ー😀İ", "OR", "fox", "é" * 40_000]
    for _ in range(300):
        query = " ".join(rng.choices(pieces, k=rng.randrange(6)))
        assert ("a quick fox" in found(index, query)) == ("fox" in query)


@pytest.mark.parametrize("seed", range(4))
def test_ranking_is_exactly_bm25_through_additions_and_removals(seed):
    rng, index, texts = random.Random(seed), Index(), {}
    words = [f"w{n}" for n in range(60)]

    def some(most):
        return rng.choices(words, [1 / n for n in range(1, 61)], k=rng.randint(1, most))

    for _ in range(4):
        fresh = {str(rng.randrange(300)): some(25) for _ in range(80)}
        texts |= fresh
        ot.run(index.add(Document(" ".join(text), id=name) for name, text in fresh.items()))
        for name in rng.sample(sorted(texts), rng.choice([0, 5])):
            assert index.remove(name) == 1
            del texts[name]
        average = sum(map(len, texts.values())) / len(texts)
        having = Counter(word for text in texts.values() for word in set(text))
        for _ in range(15):
            query, scores = set(some(8)), Counter()
            among = rng.choice([sorted(texts), rng.sample(sorted(texts), 30)])
            for name in among:
                for word in query.intersection(text := texts[name]):
                    rarity = math.log(1 + (len(texts) - having[word] + 0.5) / (having[word] + 0.5))
                    damping = 1.2 * (0.25 + 0.75 * len(text) / average)
                    scores[name] += rarity * text.count(word) / (text.count(word) + damping)
            where = None if len(among) == len(texts) else {"id": among}
            hits = ot.run(index.search(" ".join(query), 4, where))
            assert [h.score for h in hits] == pytest.approx([s for _, s in scores.most_common(4)])
            assert [h.score for h in hits] == pytest.approx([scores[h.id] for h in hits])


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ({"lang": "en"}, "ab"),
        ({"lang": "en", "year": 2020.0}, "a"),
        ({"year": [2020, 2022]}, "ac"),
        ({"year": "2020"}, ""),
        ({"tags": "y"}, "a"),
        ({'odd"name.': None}, "c"),
        ({"source": "b.txt"}, "b"),
        ({"missing": 1}, ""),
        ({"lang": []}, ""),
    ],
)
def test_where_filters_before_the_best_are_taken(where, ids):
    index = indexed(
        *(f"tea tea {n}" for n in range(20)),
        Document("tea", id="a", metadata={"lang": "en", "year": 2020, "tags": ["x", "y"]}),
        Document("tea", id="b", source="b.txt", metadata={"lang": "en", "year": 2021}),
        Document("tea", id="c", metadata={"lang": "fr", "year": 2022, 'odd"name.': None}),
    )
    assert "".join(hit.id for hit in ot.run(index.search("tea", 2, where))) == ids


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Index().search(["a"]), "A query is a str"),
        (lambda: Index().search("a", 0), "at least 1"),
        (lambda: Index().search("a", where="lang = 'en'"), "is a dict"),
        (lambda: ot.run(Index().search("a", where={"n": {"$gt": 1}})), "a value or a list"),
        (lambda: Index().search("a", mode="keywords"), "Did you mean 'keyword'"),
        (lambda: Index().search("a", mode="vector"), "embed=True"),
        (lambda: Index().add([{"text": "a"}]), "a str, a Document or a Path"),
        (lambda: Index(chunk_tokens=20, overlap_tokens=11), "at most half"),
        (lambda: Index(embed="some-model"), "True or False"),
        (lambda: Document("a", metadata={"when": object()}), "JSON values"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_threads_share_an_index():
    index = Index()

    def work(n):
        ot.run(index.add(f"word{n} shared"))
        return found(index, f"word{n}")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(40))) == [[f"word{n} shared"] for n in range(40)]


@pytest.mark.parametrize("name", [None, "index.db"])
def test_an_index_can_be_sent_to_another_process(name, tmp_path):
    index = indexed("a quick fox", path=name and tmp_path / name)
    assert found(pickle.loads(pickle.dumps(index)), "fox") == ["a quick fox"]


def test_a_search_is_a_span():
    hits, trace = ot.run(indexed("a quick fox").search("fox"), enable_tracing=True)
    assert [(span.name, span.output) for span in trace.children] == [("Index.search", hits)]
