"""The Embeddings API."""

from __future__ import annotations

import base64
import struct
from typing import Any

from onetwo_py.backends.hosted import wire
from onetwo_py.backends.hosted.wire import Json
from onetwo_py.backends.openai import shared
from onetwo_py.backends.openai.servers import Server
from onetwo_py.core.request import Request


def write(request: Request, server: Server) -> Json:
    texts = [shared.only_text(content, "Embeddings") for content in request.input]
    return {"model": request.model, "input": texts, "encoding_format": "base64"}


def _vector(encoded: Any) -> list[float]:
    if isinstance(encoded, list):  # Some servers ignore the format.
        return [float(value) for value in encoded]
    data = base64.b64decode(encoded, validate=True)
    if len(data) % 4:
        raise ValueError(encoded)
    return list(struct.unpack(f"<{len(data) // 4}f", data))


class VectorReader(shared.OpenAIReader, wire.ValueReader):
    def value(self, response: Json) -> list[list[float]]:
        rows = sorted(response["data"], key=lambda row: row.get("index") or 0)
        return [_vector(row["embedding"]) for row in rows]
