"""How the servers that speak OpenAI's protocol differ."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from onetwo_py.core.errors import NotConfiguredError, suggest


@dataclass(frozen=True, slots=True)
class Server:
    """A kind of server. The defaults assume only what nearly all of them do.

    >>> OpenAIBackend(model, base_url=url, server=Server(cap_field="max_completion_tokens"))
    """

    name: str = "generic"
    api: str = "chat"
    """The API to use unless told."""
    lacks: frozenset[str] = frozenset()
    """Options that it refuses or ignores."""
    cap_field: str = "max_tokens"
    """What Chat Completions calls `max_tokens`."""
    max_stops: int = 4
    """How many stop sequences to send. All of them are applied locally as well."""
    max_temperature: float | None = None
    """Above this, it would lower the temperature without saying so."""
    strict: bool = False
    """Whether OpenAI's own rules hold: strict tools, an object at a schema's root, a least cap."""
    prefix_fields: Mapping[str, Any] | None = None
    """The fields that make it continue an assistant's turn, or `None` if nothing does."""
    repeats_prefix: bool = False
    """Whether a reply that is not streamed opens with that turn."""
    scores: bool | None = None
    """Whether Completions echoes log-probabilities. `None` finds out with `api="completions"`."""
    counts_tokens: bool = False
    chat_fields: Mapping[str, Any] = field(default_factory=dict)
    """Added to each chat request."""
    embed_batch_size: int = 32


# Current models refuse `stop`, and the list of them changes, so none is sent.
_OPENAI = Server(
    "openai",
    api="responses",
    lacks=frozenset({"top_k"}),
    cap_field="max_completion_tokens",
    max_stops=0,
    strict=True,
    scores=False,
    counts_tokens=True,
    embed_batch_size=2048,
)
_SERVERS = [
    Server(),
    _OPENAI,
    replace(_OPENAI, name="azure", api="chat", counts_tokens=False),
    Server(
        "vllm",
        prefix_fields={"continue_final_message": True, "add_generation_prompt": False},
        scores=True,
        embed_batch_size=256,
    ),
    Server("llama.cpp", prefix_fields={}, repeats_prefix=True, scores=False),
    Server("ollama", lacks=frozenset({"tool_choice", "top_k"}), scores=False),
    Server(
        "anthropic",
        lacks=frozenset({"schema", "logprobs", "seed", "reasoning_effort", "top_k"}),
        max_stops=0,
        max_temperature=1,
        scores=False,
    ),
    Server("openrouter", scores=False, chat_fields={"provider": {"require_parameters": True}}),
]
_BY_NAME = {server.name: server for server in _SERVERS}
_BY_DOMAIN = {
    ".api.openai.com": "openai",
    ".openai.azure.com": "azure",
    ".cognitiveservices.azure.com": "azure",
    ".api.anthropic.com": "anthropic",
    ".openrouter.ai": "openrouter",
    ":11434": "ollama",
}


def find_server(given: Server | str | None, endpoint: str) -> Server:
    """The server that was given or named, else the one that the address gives away."""
    if isinstance(given, Server):
        return given
    address = f".{urlsplit(endpoint).netloc}"
    known = (name for domain, name in _BY_DOMAIN.items() if address.endswith(domain))
    name = given.lower() if given else next(known, "generic")
    if name not in _BY_NAME:
        raise NotConfiguredError(f"{given!r} is no known kind of server. {suggest(name, _BY_NAME)}")
    return _BY_NAME[name]
