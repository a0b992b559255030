"""Text as the words that keyword search matches, whatever their case, accents or script."""

from __future__ import annotations

import re
import unicodedata

_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0655\u0640\u00ad]")
_STANDALONE = "\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"  # Han and Hangul.
_UNSPACED = f"{_STANDALONE}\u3005\u3040-\u30ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_RUN, _CHARACTER = re.compile(f"[{_UNSPACED}]+"), re.compile(f"[{_STANDALONE}]")
_STRESSED = re.compile(r"""\b[A-Z]{2,}\b|[`"\u201c]\w+[`"\u201d]|(?<!\w)'\w+'""")
_FILLER = """a about am an and any are as at be been but by can could did do does for from had has
have how i if in into is it its me my of on or our please s should so some t that the their them
then there these they this those to us was we were what when where which who why will with would
you your"""
_FILLERS = frozenset(_FILLER.split())


class _Plain(dict[int, str]):
    """A table for `str.translate`, filled as characters turn up: signs become spaces."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        plain = self[code] = character if unicodedata.category(character)[0] in "LNM" else " "
        return plain


_PLAIN = _Plain({ord(a): b for a, b in zip("_øłđ\u0131æœ", [*"_oldi", "ae", "oe"], strict=True)})


def words_of(text: str) -> list[str]:
    """The words of `text`. A name such as `max_size` counts whole and in parts."""
    if text.isascii():
        plain = text.lower().translate(_PLAIN)
    else:
        bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
        plain = _RUN.sub(_pairs, unicodedata.normalize("NFC", bare).translate(_PLAIN))
    if "_" not in plain:
        return plain.split()
    names = [word for word in plain.split() if "_" in word and word.strip("_")]
    return plain.replace("_", " ").split() + names


def _pairs(found: re.Match[str]) -> str:
    """Scripts that have no spaces are matched by each two neighbouring characters."""
    run = found[0]
    pairs = [run[i : i + 2] for i in range(len(run) - 1)]
    return f" {' '.join([*pairs, *_CHARACTER.findall(run)]) or run} "


def query_words(query: str) -> list[str]:
    """The words worth looking up. English fillers count if quoted, in capitals, or alone."""
    words = list(dict.fromkeys(words_of(query)))
    stressed = [] if query.isupper() else _STRESSED.findall(query)
    fillers = _FILLERS.difference(words_of(" ".join(stressed))) if stressed else _FILLERS
    return [word for word in words if word not in fillers] or words
