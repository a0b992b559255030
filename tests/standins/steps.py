"""What a stand-in can be told to do, and the toy model behind it."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Fail:
    """An error in the provider's format. With `http=200` it hides in a successful response."""

    status: int
    message: str = "The stand-in was told to fail."
    code: str | None = None
    retry_after: float | None = None
    headers: dict = field(default_factory=dict)
    http: int | None = None


@dataclass(frozen=True)
class Raw:
    """These very bytes. A list is sent one item to a chunk."""

    body: bytes | list[bytes]
    content_type: str = "application/json"
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Say:
    """A reply. `calls` holds (name, arguments) pairs; a `str` of arguments goes out as it is.

    `finish` is "stop", "length", "blocked", "refusal" or a reason in the provider's own words.
    With `cut`, a stream breaks off after that many pieces of text: it closes cleanly, or does
    `then` (RESET, STALL or a Fail). `pace` is the pause between a stream's events.
    """

    text: str = ""
    thinking: str = ""
    calls: Sequence[tuple] = ()
    finish: str = "stop"
    delay: float = 0
    pace: float = 0
    cut: int | None = None
    then: object = None


RESET = Fail(0, code="reset")
STALL = Fail(0, code="stall")
QUOTA = Fail(429, "You exceeded your current quota.", "quota", retry_after=1)
OVERFLOW = Fail(400, code="overflow")
BLOCKED = Fail(400, "Your prompt was flagged as violating the usage policy.", "blocked")
HTML = Raw(b"<!DOCTYPE html>\n<html><body>Sign in to the guest network</body></html>", "text/html")


class RejectedError(Exception):
    """Raised by a check to answer with an error."""


def check(condition, message, status=400, code=None):
    if not condition:
        raise RejectedError(Fail(status, message, code))


def check_fields(value, allowed, required="", nullable=()):
    check(isinstance(value, dict), f"Expected an object, got {value!r}.")
    for name, item in value.items():
        check(name in allowed.split() + required.split(), f"Unknown parameter: '{name}'.")
        check(item is not None or name in nullable, f"Invalid type for '{name}': got null.")
    for name in required.split():
        check(name in value, f"Missing required parameter: '{name}'.")


def tokens(text):
    return re.findall(r" ?\w+| ?[^\w\s]|\s", text)


def logprob(token):
    return -len(token) / 10


def vector(text):
    """A bag of words in 32 dimensions, so that texts which share words lie close."""
    counts = [0.5] + [0.0] * 31
    for word in re.findall(r"\w+", text.lower()):
        counts[1 + zlib.crc32(word.encode()) % 31] += 1
    return counts


def limited(say, stop, max_tokens):
    """The reply as a server ends it: at a stop, or at a cap that thinking counts against."""
    for sequence in [stop] if isinstance(stop, str) else stop or ():
        say = replace(say, text=say.text.partition(sequence)[0])
    if max_tokens is not None:
        room = max(0, max_tokens - len(tokens(say.thinking)))
        if len(pieces := tokens(say.text)) > room:
            return replace(say, text="".join(pieces[:room]), calls=(), finish="length")
    return say
