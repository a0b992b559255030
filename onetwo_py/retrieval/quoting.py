"""Showing a model what a retriever found: as quoted passages, in a prompt or from a tool."""

from __future__ import annotations

import html
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import chain, zip_longest

from onetwo_py.core.executing import resolve
from onetwo_py.core.request import estimate_tokens
from onetwo_py.retrieval.chunking import weigh
from onetwo_py.retrieval.documents import Hit, Retriever

NOTHING_FOUND = "No passages were found."

_OWN_TAG = re.compile(r"<(?=\s{0,9}/?\s{0,9}passage)", re.IGNORECASE)


def check_retriever(retriever: object) -> None:
    if not callable(getattr(retriever, "search", None)):
        raise TypeError(
            f"Expected an Index, or anything with search(query, k), not {retriever!r:.80}."
        )


async def find(retriever: Retriever, queries: Sequence[str], k: int) -> list[Hit]:
    """`k` hits of any retriever, sync or async: those of each query in turn, with no text twice."""
    found = [await resolve(retriever.search(query, k=k)) for query in dict.fromkeys(queries)]
    hits: dict[str, Hit] = {}
    for hit in filter(None, chain.from_iterable(zip_longest(*found))):
        if not isinstance(hit, Hit):
            raise TypeError(f"A retriever gives Hit(text, score, source), not {hit!r:.80}.")
        hits.setdefault(hit.text, hit)
    return list(hits.values())[:k]


def within(hits: Sequence[Hit], tokens: int) -> list[Hit]:
    """The best hits that fit whole in `tokens`, in their documents' order.

    That order does not turn on scores, so the same passages always make the same prompt.
    """
    kept, left = [], float(tokens)
    for hit in hits:
        quoted = quote([hit])
        if (cost := max(weigh(quoted), estimate_tokens(quoted))) <= left:
            kept.append(hit)
            left -= cost
    if hits and not kept:
        raise ValueError(f"No passage fits in max_context_tokens={tokens}. Raise it.")
    return sorted(kept, key=lambda h: (h.source, h.page or 0, h.lines or (0, 0), h.text))


def quote(hits: Iterable[Hit]) -> str:
    """The hits as numbered passages. No text or name can close its own quotation."""
    quoted = []
    for number, hit in enumerate(hits, 1):
        fields = {"source": hit.source and hit.citation, "section": hit.heading}
        marks = "".join(f' {name}="{_attribute(text)}"' for name, text in fields.items() if text)
        text = _OWN_TAG.sub("&lt;", hit.text)
        quoted.append(f'<passage number="{number}"{marks}>\n{text}\n</passage>')
    return "\n\n".join(quoted) or NOTHING_FOUND


def _attribute(text: str) -> str:
    return html.escape(" ".join(text.replace(" > ", " / ").split()))


def as_tool(
    retriever: Retriever,
    *,
    name: str = "search_documents",
    description: str = "Searches the documents, and gives the passages that best match the query.",
    k: int = 5,
) -> Callable[[str], Awaitable[str]]:
    """A tool with which a model searches `retriever`. Say in `description` what it holds.

    >>> chat = Chat(tools=[as_tool(index, description="Searches the staff handbook.")])
    """
    check_retriever(retriever)

    async def search(query: str) -> str:
        return quote(await find(retriever, [query], k))

    search.__name__ = search.__qualname__ = name
    search.__doc__ = description
    return search
