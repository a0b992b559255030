"""Requests in Gemini's JSON."""

from __future__ import annotations

from onetwo_py.backends.gemini.schemas import for_gemini
from onetwo_py.backends.hosted import wire
from onetwo_py.backends.hosted.wire import Answered, Json
from onetwo_py.core.content import Chunk, Message, Thinking, ToolCall, ToolResult, ToolSpec
from onetwo_py.core.request import Request

PROVIDER = "gemini"

_FIELDS = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "max_tokens": "maxOutputTokens",
}
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_MAX_STOPS = 5
# Stands in for the signature of a call that another model made.
_UNSIGNED = "skip_thought_signature_validator"


def generate(request: Request) -> Json:
    options = request.options
    system, turns = _conversation(request.messages)
    if not turns or turns[-1]["role"] != "user":
        raise ValueError(
            "Gemini answers a user's turn. End the messages with one that is not empty."
        )
    config = wire.renamed(options, _FIELDS)
    body: Json = {"contents": turns, "generationConfig": config}
    if system:
        body["systemInstruction"] = {"parts": system}
    if "stop" in options:
        config["stopSequences"] = options["stop"][:_MAX_STOPS]
    if options.get("logprobs"):
        config["responseLogprobs"] = True
    if effort := options.get("reasoning_effort"):
        off = effort == "none"
        config["thinkingConfig"] = (
            {"thinkingBudget": 0} if off else {"thinkingLevel": effort.upper()}
        )
    if (schema := request.schema) is not None:
        config |= {"responseMimeType": "application/json", "responseJsonSchema": for_gemini(schema)}
    if tools := request.tools:
        body["tools"] = [{"functionDeclarations": [_declaration(tool) for tool in tools]}]
    if choice := options.get("tool_choice"):
        named = {"mode": "ANY", "allowedFunctionNames": [choice]}
        calling = {"mode": _MODES[choice]} if choice in _MODES else named
        body["toolConfig"] = {"functionCallingConfig": calling}
    return body


def count(request: Request) -> Json:
    return {"contents": contents(request)}


def embed(request: Request) -> Json:
    """A request for each input: given together, they would fuse into one vector."""
    model = f"models/{request.model.removeprefix('models/')}"
    return {"requests": [{"model": model, "content": content} for content in contents(request)]}


def contents(request: Request) -> list[Json]:
    return [{"role": "user", "parts": _parts(message, ())} for message in request.messages]


def _declaration(tool: ToolSpec) -> Json:
    parameters = for_gemini(tool.parameters)
    return {"name": tool.name, "description": tool.description, "parametersJsonSchema": parameters}


def _conversation(messages: list[Message]) -> tuple[list[Json], list[Json]]:
    """The system instruction's parts, and the turns. There is no system role among turns."""
    system: list[Json] = []
    turns: list[Json] = []
    for message, answered in wire.turns(messages):
        text = message.content
        parts = [{"text": text}] if text and type(text) is str else _parts(message, answered)
        if message.role == "system":
            system += parts
        elif parts:
            turns.append({"role": "user" if message.role == "user" else "model", "parts": parts})
        if answered:
            turns.append({"role": "user", "parts": [_result(*pair) for pair in answered]})
    return system, turns


def _parts(message: Message, answered: Answered) -> list[Json]:
    parts: list[Json] = []
    unsigned = {"thoughtSignature": _UNSIGNED} if answered else {}
    for part in message.parts:
        if isinstance(part, ToolResult):
            raise ValueError(f"A ToolResult belongs in a tool's turn, not the {message.role}'s.")
        signature = wire.own(part, PROVIDER).get("signature")
        signed = {"thoughtSignature": signature} if signature else {}
        if isinstance(part, ToolCall):
            call = {**_named(part), "args": wire.arguments_of(part)}
            parts.append({"functionCall": call, **(signed or unsigned)})
            unsigned = {}  # Of parallel calls, only the first is signed.
        elif isinstance(part, Thinking):
            parts += [{"text": part.text, "thought": True, **signed}] if signed else []
        elif part.content or signed:
            parts.append(_chunk(part) | signed)
    return parts


def _chunk(chunk: Chunk) -> Json:
    if chunk.is_text:
        return {"text": chunk.content}
    return {"inlineData": {"mimeType": chunk.content_type, "data": wire.base64_of(chunk)}}


def _named(call: ToolCall) -> Json:
    """The call's name, and its id only if Gemini gave it."""
    given = wire.own(call, PROVIDER).get("id")
    return {"name": call.name, "id": given} if given else {"name": call.name}


def _result(call: ToolCall, result: ToolResult) -> Json:
    response = {"error" if result.is_error else "output": result.content}
    return {"functionResponse": {**_named(call), "response": response}}
