"""A sheet's Markdown as a flat list of nodes: headings, text, images, blocks and notes.

Lines are counted from 0. The text has "\\n" for line ends, and ends with one.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from onetwo_py.core.content import Role
from onetwo_py.core.errors import OneTwoError
from onetwo_py.core.extras import require
from onetwo_py.core.files import in_bulk

NOTE_START, NOTE_END = "<!-- onetwo ", " -->"
RECORDS = ("thinking", "call", "result", "part")
"""The blocks that stand for a part of a message."""
INERT = (*RECORDS, "verbatim")
"""The blocks that are only ever read. Any other is a chunk, which runs."""

_MAX_NESTING = 100
_ROLE = r"[*_]*(system|user|llm|assistant)[*_:]*"
_TITLE = re.compile(_ROLE, re.IGNORECASE | re.ASCII)
_BLOCK = re.compile(r"[ \t]*\{([A-Za-z][\w-]*)(?=[\s,}])(.*)")
_IMAGE = re.compile(r"!\[[^\[\]]*\]\(")
_INERT_FENCE = re.compile(rf"^(`{{3,}})(\{{(?:{'|'.join(INERT)})\}})?$", re.MULTILINE)

LOOKS_LIVE = re.compile(
    rf"""^[^\S\n]*\#+[^\S\n]+{_ROLE}(?:[^\S\n]|\#)*$
    | ^[^\S\n]*{_ROLE}[^\S\n]*\n[ \t]*[-=]+[ \t]*$
    | (?:```|~~~)[ \t]*\{{[A-Za-z]
    | {_IMAGE.pattern}
    | {re.escape(NOTE_START)}""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
"""Finds all that would be more than text, inside a fence or outside one."""


class SheetError(OneTwoError, ValueError):
    """A sheet cannot be sent as it is. `.line`, counted from 1, says where."""

    def __init__(self, problem: str, line: int | None = None, path: object = None) -> None:
        places = [str(path or ""), f"line {line}" if line else ""]
        where = ", ".join(filter(None, places))
        super().__init__(f"{where}: {problem}" if where else problem)
        self.problem, self.line = problem, line


@dataclass(frozen=True, slots=True)
class Heading:
    """The start of a turn."""

    line: int
    role: Role


@dataclass(frozen=True, slots=True)
class Text:
    """Markdown that is sent as it is."""

    line: int
    text: str


@dataclass(frozen=True, slots=True)
class Image:
    """`![](target)`."""

    line: int
    target: str


@dataclass(frozen=True, slots=True)
class Block:
    """A fence that opens with `{kind}`. `rest` is what follows the kind on that line."""

    line: int
    end: int
    kind: str
    rest: str
    body: str


@dataclass(frozen=True, slots=True)
class Note:
    """A comment, with the JSON `data` that Markdown cannot carry."""

    line: int
    data: str


Node = Heading | Text | Image | Block | Note


def parse(text: str, first: int = 0) -> Iterator[Node]:
    """The nodes of `text`, from the line `first` on."""
    lines = text.split("\n")[:-1]
    done = first

    def text_until(line: int) -> Iterator[Text]:
        if line > done:
            yield Text(done, "\n".join(lines[done:line]) + "\n")

    for token in _tokens(lines, first):
        start, end = token.map
        if token.level >= _MAX_NESTING - 1:
            raise SheetError("Lists and quotes nest too deeply here. Flatten them.", start + 1)
        if nodes := _nodes_of(token, lines):
            yield from text_until(start)
            yield from nodes
            done = end
    yield from text_until(len(lines))


def headings(text: str) -> list[Heading]:
    """The turns of any text, even one that is half edited."""
    return [
        Heading(token.map[0], role)
        for token in _tokens(text.split("\n")[:-1])
        if token.type == "heading_open" and (role := _role_of(token))
    ]


def notes_matching(text: str, pattern: re.Pattern[str]) -> dict[int, re.Match[str]]:
    """The notes that match `pattern`, by line."""
    lines = text.split("\n")[:-1] if pattern.search(text) else []
    notes = [token.map[0] for token in _tokens(lines) if token.type == "note"]
    return {line: found for line in notes if (found := pattern.match(lines[line]))}


def paragraphs(text: str) -> list[tuple[int, int, bool]]:
    """Where each outermost block starts and ends, and whether it is open or nests too deeply."""
    lines = [*text.split("\n"), "", "# End"]
    size = len(lines) - 2
    found: list[tuple[int, int, bool]] = []
    for token in _tokens(lines):
        start, end = token.map
        if token.level == 0 and start < size:
            found.append((start, min(end, size), end == len(lines)))
        elif token.level >= _MAX_NESTING - 1:
            found[-1] = (*found[-1][:2], True)
    return found


def trim(text: str) -> tuple[str, str, str]:
    """The blank lines that open `text`, the rest, and the blank lines that close it."""
    start = len(text) - len(text.lstrip(" \t\n"))
    if start == len(text):
        return text, "", ""
    start = text.rfind("\n", 0, start) + 1
    end = text.find("\n", len(text.rstrip(" \t\n")))
    return (
        (text[:start], text[start:], "") if end < 0 else (text[:start], text[start:end], text[end:])
    )


def _nodes_of(token: Any, lines: list[str]) -> list[Node]:
    start, end = token.map
    if token.type == "heading_open" and (role := _role_of(token)):
        return [Heading(start, role)]
    if token.type == "note":
        return [Note(start, token.content)]
    if token.type == "fence":
        quoted = ">" in lines[start].partition(token.markup)[0]
        block = None if quoted else _BLOCK.match(token.info)
        if block or token.level == 0:
            _check_closed(token, inert=bool(block) and block[1] in INERT)  # type: ignore[index]
        if block:
            return [Block(start, end, block[1].lower(), block[2].strip(), token.content)]
    if token.type == "inline" and "![" in token.content:
        return list(_with_images("\n".join(lines[start:end]) + "\n", start))
    return []


def _role_of(heading: Any) -> Role | None:
    if heading.level or not (title := _TITLE.fullmatch(heading.content)):
        return None
    name: Any = title[1].lower()
    return "assistant" if name == "llm" else name


def _check_closed(fence: Any, *, inert: bool) -> None:
    """Refuses an open fence, also where a model's text in a later block happens to close it."""
    start, end = fence.map
    inner = ""
    for mark, kind in _INERT_FENCE.findall(fence.content):
        if mark == inner and not kind:
            inner = ""
        elif kind and not inner and not (inert and fence.markup.startswith(mark + "`")):
            inner = mark
    if inner or fence.content.count("\n") > end - start - 2:
        raise SheetError(f"This fence is not closed. End it with {fence.markup}", start + 1)


def _with_images(text: str, line: int) -> Iterator[Node]:
    found: list[tuple[int, int, str]] = []
    parser = _parser()
    parser.inline.parse(text, parser, {"source": text, "images": found}, [])
    done = 0
    for start, end, target in found:
        yield Text(line, text[done:start])
        line += text.count("\n", done, start)
        yield Image(line, target)
        line += text.count("\n", start, end)
        done = end
    yield Text(line, text[done:])


def _tokens(lines: list[str], first: int = 0) -> Iterator[Any]:
    """The tokens that have a place. A heading's carries its title."""
    tokens: list[Any] = []
    parser = _parser()
    with in_bulk():
        parser.block.parse("\n" * first + "\n".join(lines[first:]) + "\n", parser, {}, tokens)
    stream = iter(tokens)
    for token in stream:
        if token.type == "heading_open":
            title = next(stream)
            token.content = title.content
            yield from (token, title)
        elif token.map:
            yield token


@functools.cache
def _parser() -> Any:
    markdown_it = require("markdown_it", "full")
    parser = markdown_it.MarkdownIt("commonmark", {"maxNesting": _MAX_NESTING})
    # Prompts use tags such as <document> freely, and a reply must not define a link for the user.
    parser.disable(["html_block", "reference", "emphasis", "link"])
    parser.validateLink, parser.normalizeLink = bool, str

    def note(state: Any, line: int, _: int, silent: bool) -> bool:
        if not state.src.startswith(NOTE_START, state.bMarks[line]):
            return False
        written = state.src[state.bMarks[line] : state.eMarks[line]].rstrip()
        if not written.endswith(NOTE_END) or state.src[state.bMarks[line] - 1] != "\n":
            return False
        if not silent:
            token = state.push("note", "", 0)
            token.map, token.content = [line, line + 1], written[len(NOTE_START) : -len(NOTE_END)]
            state.line = line + 1
        return True

    def image(state: Any, silent: bool) -> bool:
        start = state.pos
        if not (_IMAGE.match(state.src, start) and markdown_it.rules_inline.image(state, silent)):
            return False
        if not silent and state.src is state.env["source"]:
            state.env["images"].append((start, state.pos, state.tokens[-1].attrs["src"]))
        return True

    parser.block.ruler.before("heading", "note", note, {"alt": ["paragraph", "blockquote"]})
    parser.inline.ruler.at("image", image)
    return parser
