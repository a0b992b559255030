"""Finding the passages of your documents that bear on a question."""

from onetwo_py.retrieval.adding import Added, LeftOutWarning
from onetwo_py.retrieval.documents import Document, Hit, Retriever
from onetwo_py.retrieval.embedding import EmbedderError
from onetwo_py.retrieval.index import Index
from onetwo_py.retrieval.quoting import as_tool, quote

__all__ = [
    "Added",
    "Document",
    "EmbedderError",
    "Hit",
    "Index",
    "LeftOutWarning",
    "Retriever",
    "as_tool",
    "quote",
]
