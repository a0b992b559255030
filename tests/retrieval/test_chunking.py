"""Where passages begin and end."""

import random
from itertools import pairwise

import pytest

from onetwo_py.retrieval.chunking import split, weigh


def outline(text, **settings):
    return [(p.heading, p.text) for p in split(text, 200, 30, **settings)]


def test_markdown_headings_start_passages_but_not_inside_code():
    code = "## Use\n\n```sh\n# no heading\nrun\n```"
    text = f"# Guide\n\n## Install ##\n\nRun pip.\n\n{code}\n\n# C#\nBye."
    assert outline(text) == [
        ("Guide > Install", "# Guide\n\n## Install ##\n\nRun pip."),
        ("Guide > Use", code),
        ("C#", "# C#\nBye."),
    ]


def test_underlined_headings_rank_by_first_use():
    text = "*****\nBook\n*****\n\nHi.\n\nOne\n===\n\nA.\n\nSub\n~~~\n\nB.\n\nTwo\n===\n\nC."
    trails = ["Book", "Book > One", "Book > One > Sub", "Book > Two"]
    assert [heading for heading, _ in outline(text)] == trails


def test_front_matter_is_no_heading():
    text = "---\ntitle: Hello\n---\n\nText."
    assert outline(text) == [("", text)]


def test_a_comment_in_code_is_no_heading():
    assert outline("x = 1\n# note\ny = 2", headings=False) == [("", "x = 1\n# note\ny = 2")]


def test_paragraphs_stay_whole_when_they_fit():
    paragraphs = [f"Paragraph {n} opens. It goes on for a while. It ends." for n in range(12)]
    passages = [p.text for p in split("\n\n".join(paragraphs), 40, 0)]
    assert len(passages) > 1
    assert [part for text in passages for part in text.split("\n\n")] == paragraphs


@pytest.mark.parametrize("sentence", ["Sentence {} is right here. ", "这是第{}个句子。"])
def test_a_long_paragraph_is_cut_and_overlapped_at_sentences(sentence):
    sentences = [sentence.format(n) for n in range(40)]
    passages = [p.text for p in split("".join(sentences), 50, 15)]
    assert all(text.startswith(sentence[:2]) and text[-1] in ".。" for text in passages)
    for before, after in pairwise(passages):
        last = [s.strip() for s in sentences if s.strip() in before][-1]
        assert after.startswith(last)


@pytest.mark.parametrize("seed", range(60))
def test_any_text_is_covered_within_the_size_and_at_the_stated_lines(seed):
    rng = random.Random(seed)
    pieces = ["word ", "Next. ", "\n", "\n\n", "# Head\n", "```\n", "===\n", "中文。", "x" * 300]
    pieces += [" " * 400, "\t", "\u3000" * 30, "\n" * 50, "|-+", "\x0c", "😀", "\u00a0"]
    text = "".join(rng.choices(pieces, k=rng.randrange(120)))
    size = rng.choice([8, 20, 200])
    lines = text.split("\n")
    for overlap in (0, rng.randint(1, size // 2)):
        passages = list(split(text, size, overlap))
        for p in passages:
            assert p.text.strip() and weigh(p.text) <= size
            assert p.text in "\n".join(lines[p.first_line - 1 : p.last_line])
        ink = "".join("".join(p.text for p in passages).split())
        if overlap:
            rest = iter(ink)
            assert all(character in rest for character in "".join(text.split()))
        else:
            assert ink == "".join(text.split())
