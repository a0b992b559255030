"""The shapes that several of OpenAI's APIs use: tools, schemas, media and log-probabilities."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from onetwo_py.backends.hosted import wire
from onetwo_py.backends.hosted.wire import Json
from onetwo_py.backends.openai.schemas import for_openai
from onetwo_py.backends.openai.servers import Server
from onetwo_py.core.content import Chunk, Message, TokenLogprob, ToolCall, ToolSpec
from onetwo_py.core.errors import UnsupportedError
from onetwo_py.core.request import Request


class OpenAIReader(wire.Reader):
    def __init__(self, request: Request, server: Server) -> None:
        super().__init__(request)
        self.provider = server.name


def function(tool: ToolSpec, *, strict: bool) -> Json:
    written: Json = {"name": tool.name, "description": tool.description}
    if not strict:
        return written | {"parameters": tool.parameters}
    translated = for_openai(tool.parameters)
    return written | {"parameters": translated["schema"], "strict": translated["strict"]}


def answer(schema: Mapping[str, Any]) -> Json:
    return {"name": "answer", **for_openai(schema)}


def is_object(schema: Mapping[str, Any]) -> bool:
    return bool(for_openai(schema)["schema"].get("type") == "object")


def arguments(call: ToolCall) -> str:
    """Always a JSON object, since servers that apply a chat template parse it."""
    return json.dumps(wire.arguments_of(call), ensure_ascii=False)


def chunks_with_media(message: Message) -> list[Chunk]:
    """The message's chunks, or none if they are all text."""
    chunks = [part for part in message.parts if isinstance(part, Chunk)]
    if all(chunk.is_text for chunk in chunks):
        return []
    if message.role != "user":
        raise UnsupportedError(f"Only a user's turn can hold media, not the {message.role}'s.")
    return chunks


def data_url(chunk: Chunk) -> str:
    return f"data:{chunk.content_type};base64,{wire.base64_of(chunk)}"


def pdf(chunk: Chunk) -> Json:
    if chunk.content_type != "application/pdf":
        raise UnsupportedError(f"This API takes images and PDFs, but not {chunk.content_type}.")
    return {"filename": "document.pdf", "file_data": data_url(chunk)}


def only_text(content: object, api: str) -> str:
    if not isinstance(content, str):
        raise UnsupportedError(
            f"The {api} API takes only text, but this holds media: {content!s:.80}"
        )
    return content


def logprobs(rows: Iterable[Json]) -> list[TokenLogprob]:
    return [TokenLogprob(row["token"], row["logprob"]) for row in rows]
