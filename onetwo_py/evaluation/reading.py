"""Reading an answer as words, or as a number."""

from __future__ import annotations

import math
import re
import unicodedata
from numbers import Integral, Real

_MAX_DIGITS = 1000
_MINUS = "\N{MINUS SIGN}"
_ARTICLES = frozenset({"a", "an", "the"})

_DECIMAL = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
_SIGN = r"(?:(?<![\w)%-])-[$€£]?)?"  # The hyphen of "10-12" is no sign.
_NUMBER = re.compile(rf"({_SIGN})({_DECIMAL}(?:[eE][-+]?\d+)?)(?:/({_DECIMAL}))?")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_ANSWER = re.compile(r"\banswer\b[\s*]{0,9}(?:is\b|[:=])|####|\\boxed", re.IGNORECASE)
_TOKEN = re.compile(rf"({_SIGN}(?:{_DECIMAL})|(?<=[a-z])[+#]{{1,2}}(?![\w+#]))")


class _Spacing(dict[int, str]):
    """A table for `str.translate` that leaves spaces between words, and nothing else."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if character in "'’.":
            spaced = ""
        elif unicodedata.category(character)[0] in "PS":
            spaced = " "
        elif "\u3040" <= character <= "\u9fff":  # Chinese and Japanese put no space between words.
            spaced = f" {character} "
        else:
            spaced = character
        self[code] = spaced
        return spaced


_spacing = _Spacing()


def words(text: object) -> list[str]:
    """The words of `normalise`."""
    folded = unicodedata.normalize("NFKC", str(text)).replace(_MINUS, "-").casefold()
    found: list[str] = []
    for index, piece in enumerate(_TOKEN.split(folded)):
        found += [piece.replace(",", "")] if index % 2 else piece.translate(_spacing).split()
    # A last "a" is no article, as in "vitamin A"; and an answer may be all punctuation.
    return [word for word in found[:-1] if word not in _ARTICLES] + found[-1:] or folded.split()


def normalise(text: object) -> str:
    """`text` without case, punctuation or English articles. Numbers keep their sign and point.

    >>> normalise("The U.S. Navy!")
    'us navy'
    """
    return " ".join(words(text))


def number_in(answer: object) -> int | float | None:
    """The number after the last "answer is", "Answer:", "####" or "\\boxed", else the last one.

    >>> number_in("3 boxes of 400 make $1,200.")
    1200
    """
    if isinstance(answer, Real):
        return int(answer) if isinstance(answer, Integral) else _finite(float(answer))
    text = _LATEX_FRACTION.sub(r"\1/\2", str(answer).replace("{,}", ",").replace(_MINUS, "-"))
    found = None
    if marks := list(_ANSWER.finditer(text)):
        line = text[marks[-1].end() :].lstrip().partition("\n")[0]
        found = _NUMBER.search(line.rpartition("=")[2]) or _NUMBER.search(line)
    found = found or next(reversed(list(_NUMBER.finditer(text))), None)
    if found is None:
        return None
    sign = -1 if found[1] else 1
    digits, divisor = found[2].replace(",", ""), float((found[3] or "1").replace(",", ""))
    if digits.isdecimal() and not found[3] and len(digits) <= _MAX_DIGITS:
        return sign * int(digits)
    return _finite(sign * float(digits) / divisor) if divisor else None


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
