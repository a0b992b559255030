"""Cutting a text into passages, at headings, then paragraphs, sentences, lines and words."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator
from typing import NamedTuple

_LETTERS = string.ascii_letters.encode()
_BLANKS = string.whitespace.encode()
_LETTER_TOKENS, _BLANK_TOKENS = 0.27, 0.05
_MAX_TRAIL = 120

_HEADING = re.compile(
    r"""^(?:
      [ ]{0,3}(?P<fence>`{3,}(?=[^`\n]*$)|~{3,}(?=[ ]?[A-Za-z][^~\n]*$)).*
    | (?P<hashes>\#{1,6})[ \t]+(?P<title>\S.{0,200})
    | (?:(?<=\n\n)|\A)(?P<over>[-=~^*\#"+]{3,}\n[ ]*)?
      (?P<underlined>\S.{0,200})\n(?P<rule>[-=~^*\#"+])(?P=rule){2,}[ \t]*
    )$""",
    re.MULTILINE | re.VERBOSE,
)
_FRONT_MATTER = re.compile(r"---\n[\w-]+:.*?\n---$", re.MULTILINE | re.DOTALL)
_BODY = re.compile(r"^(?!\.\. _).*?\S", re.MULTILINE)  # A reStructuredText label is no text.
_PARAGRAPH = re.compile(r"\n[ \t]*\n")
_SENTENCE = re.compile(r"""[.!?][)"'\u201d’]*\s+(?![a-z\s])|[\u3002\uff01\uff1f\u0964]""")
_LINE, _WORD, _INK = re.compile(r"\n"), re.compile(r"\s"), re.compile(r"\S")


class Passage(NamedTuple):
    """A stretch of a document, exactly as it stands there."""

    text: str
    heading: str
    first_line: int
    last_line: int
    page: int | None = None

    @property
    def searched(self) -> str:
        """What is matched and embedded: the headings say what a passage is about."""
        return f"{self.heading}\n{self.text}" if self.heading else self.text


def weigh(text: str) -> float:
    """A high guess at the tokens in `text`. Embedders spend one on each sign, digit or CJK
    character, so tables and code weigh far more than their length suggests.
    """
    data = text.encode("ascii", "replace")
    others = data.translate(None, _LETTERS)
    signs = len(others.translate(None, _BLANKS))
    return (
        (len(data) - len(others)) * _LETTER_TOKENS + (len(others) - signs) * _BLANK_TOKENS + signs
    )


def split(
    text: str, size: int, overlap: int, *, headings: bool = True, page: int | None = None
) -> Iterator[Passage]:
    """Passages of at most `size` tokens, each repeating at most `overlap` of the one before."""
    line, counted = 1, 0
    for trail, section_start, section_end in _sections(text) if headings else [("", 0, len(text))]:
        for start, end in _spans(text, section_start, section_end, size, overlap):
            line, counted = line + text.count("\n", counted, start), start
            piece = text[start:end].rstrip()
            yield Passage(piece, trail, line, line + piece.count("\n"), page)


def _sections(text: str) -> Iterator[tuple[str, int, int]]:
    """Each section's headings, start and end. A heading with no text joins the next section."""
    above: list[tuple[int, str]] = []
    rules: dict[str, int] = {}  # reStructuredText ranks underlines by their first use.
    trail, start, body = "", 0, 0
    position = matter.end() if (matter := _FRONT_MATTER.match(text)) else 0
    while found := _HEADING.search(text, position):
        position = found.end()
        if fence := found["fence"]:
            closing = re.compile(rf"^ {{0,3}}{fence}+[ \t]*$", re.MULTILINE).search(text, position)
            position = closing.end() if closing else len(text)
            continue
        if _BODY.search(text, body, found.start()):
            yield trail, start, found.start()
            start = found.start()
        if found["hashes"]:
            level = len(found["hashes"])
            title = found["title"].rstrip().removesuffix(" " + found["hashes"])
        else:
            style = found["rule"] * (2 if found["over"] else 1)
            level, title = rules.setdefault(style, len(rules) + 1), found["underlined"].strip()
        above = [*(outer for outer in above if outer[0] < level), (level, title)]
        trail, body = _trail([title for _, title in above]), position
    yield trail, start, len(text)


def _trail(titles: list[str]) -> str:
    """The headings on one line, leaving out those in the middle if it would be long."""
    while len(trail := " > ".join(titles)) > _MAX_TRAIL and len(titles) > 2:
        del titles[1]
    return trail[:_MAX_TRAIL]


def _spans(text: str, start: int, stop: int, size: int, overlap: int) -> Iterator[tuple[int, int]]:
    while ink := _INK.search(text, start, stop):
        # A first line keeps its indentation, which code needs.
        indented = text.rfind("\n", max(start - 1, ink.start() - size, 0), ink.start()) + 1
        start = indented or ink.start()
        end = start + _fit(text[start : min(stop, start + size * 6)], size)
        if not _INK.search(text, end, stop):
            yield start, end
            return
        breaks = (_PARAGRAPH, _SENTENCE, _LINE, _WORD)
        for kind in breaks:
            if ends := [found.end() for found in kind.finditer(text, (start + end) // 2, end)]:
                end = ends[-1]
                break
        yield start, end
        tail = text[(start + end + 1) // 2 : end]
        earliest, inked = end - _fit(tail[::-1], overlap), end - len(tail) + len(tail.rstrip())
        # After a whole paragraph or sentence, only whole sentences are worth repeating.
        kinds = breaks[:2] if kind in breaks[:2] else breaks[1:]
        starts = (found.end() for k in kinds if (found := k.search(text, earliest, inked)))
        start = next(starts, earliest if not ends else end)


def _fit(text: str, tokens: int) -> int:
    """The length of a start of `text` that weighs nearly `tokens`, and no more."""
    length = len(text)
    while (weight := weigh(text[:length])) > tokens:
        length = min(length - 1, int(length * max(0.98 * tokens / weight, 0.7)))
    return length
