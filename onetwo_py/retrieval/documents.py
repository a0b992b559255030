"""What goes into a retriever, and what comes out."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol


def digest(text: str | bytes) -> bytes:
    """What stands for `text` when asking whether it has been seen."""
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return hashlib.sha256(data).digest()[:16]


@dataclass(frozen=True, slots=True, init=False)
class Document:
    """A text to index. Adding another with the same `id` replaces it.

    With no `id`, one is made from the other fields, so only an exact copy counts as the same.

    >>> Document("Refunds take five days.", id="faq-7", source="FAQ", metadata={"lang": "en"})
    """

    text: str
    id: str
    source: str
    metadata: Mapping[str, Any] = field(hash=False)

    def __init__(
        self,
        text: str,
        *,
        id: str | int | None = None,
        source: str | os.PathLike[str] = "",
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(text, str):
            raise TypeError(f"A Document holds a str, not {text!r:.80}. Add a file by its Path.")
        try:
            fields = json.dumps(dict(metadata), sort_keys=True) if metadata else ""
        except (TypeError, ValueError) as error:
            raise TypeError(f"metadata must be a dict of JSON values: {error}.") from None
        source = os.fspath(source)
        assign = object.__setattr__
        assign(self, "text", text)
        assign(self, "id", digest(f"{source}\0{fields}\0{text}").hex() if id is None else str(id))
        assign(self, "source", source)
        assign(self, "metadata", json.loads(fields) if fields else {})

    @property
    def is_unnamed(self) -> bool:
        """Whether its id was made from its other fields."""
        return self.id == Document(self.text, source=self.source, metadata=self.metadata).id


@dataclass(frozen=True, slots=True)
class Hit:
    """A passage that a search found. A higher `score` is better, within one search.

    Its place is the `page` of a PDF, or else its first and last `lines`; both count from 1.
    `heading` has the headings above it, and `id` and `metadata` are its document's.
    """

    text: str
    score: float = 0.0
    source: str = ""
    lines: tuple[int, int] | None = None
    page: int | None = None
    heading: str = ""
    id: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def citation(self) -> str:
        """Where to look, as in "guide.md, lines 3-9" or "manual.pdf, page 2"."""
        name = self.source or self.id
        if self.page is not None:
            return f"{name}, page {self.page}"
        if self.lines is None:
            return name
        first, last = self.lines
        return f"{name}, line {first}" if first == last else f"{name}, lines {first}-{last}"

    def __str__(self) -> str:
        return f"{self.citation}\n{self.text}" if self.citation else self.text


class Retriever(Protocol):
    """Whatever finds passages: an `Index`, or a few lines around a vector database."""

    def search(self, query: str, /, k: int) -> Awaitable[Sequence[Hit]] | Sequence[Hit]:
        """At most `k` hits, best first. It may be sync or async."""
