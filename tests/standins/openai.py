"""A stand-in for OpenAI and for two compatible servers: routing, errors and the small endpoints."""

import base64
import json
import struct

from . import openai_chat, openai_responses
from .server import Piece, StandIn
from .steps import Raw, check, check_fields, limited, logprob, tokens, vector

_OVERFLOW = {
    "openai": ("Your input exceeds the context window of this model.", "context_length_exceeded"),
    "vllm": ("This model's maximum context length is 4096 tokens. Reduce the messages.", 400),
    "llama.cpp": ("request (5000 tokens) exceeds the available context size (4096 tokens)", 400),
}
_CODES = {"quota": "insufficient_quota", "blocked": "invalid_prompt"}


class OpenAIStandIn(StandIn):
    def __init__(self, kind="openai", **settings):
        super().__init__(**settings)
        self.kind = kind

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    def backend(self, model=None, **settings):
        from onetwo_py.backends import OpenAIBackend

        ours = {"base_url": self.url, "api_key": self.key, "embed_model": self.embed_model}
        return OpenAIBackend(model or self.model, **{**ours, "server": self.kind, **settings})

    def route(self, received):
        body, headers = received.body, received.headers
        key = headers.get("api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        check(key == self.key, f"Incorrect API key provided: {key}.", 401, "invalid_api_key")
        model = body.get("model", "no-such")
        missing = f"The model `{model}` does not exist or you do not have access to it."
        check(not model.startswith("no-such"), missing, 404, "model_not_found")
        routes = {
            "/responses/input_tokens": openai_responses.count,
            "/responses": openai_responses.route,
            "/chat/completions": openai_chat.route,
            "/completions": _complete,
            "/embeddings": _embed,
        }
        path = received.path.partition("?")[0]
        found = [route for suffix, route in routes.items() if path.endswith(suffix)]
        check(found and path.startswith(("/v1/", "/openai/")), f"Invalid URL (POST {path})", 404)
        return found[0](body, self.kind)

    def error(self, fail, received):
        message, code = fail.message, _CODES.get(fail.code, fail.code)
        if code == "overflow":
            message, code = _OVERFLOW[self.kind]
        elif code is None and fail.status == 429:
            code = "rate_limit_exceeded"
        elif code is None and fail.http:
            code = fail.status  # How gateways report a failure once they have answered 200.
        kind = "server_error" if fail.status >= 500 else "invalid_request_error"
        error = {"message": message, "type": kind, "param": None, "code": code}
        headers = {"x-request-id": "req_standin", **fail.headers}
        if fail.retry_after is not None:
            headers["retry-after-ms"] = round(fail.retry_after * 1000)
        body = json.dumps({"error": error}).encode()
        return Raw(body, status=fail.http or fail.status, headers=headers)

    def error_event(self, fail, received):
        event = super().error_event(fail, received)
        if not received.path.endswith("/responses"):
            return event
        error = {"code": event["error"]["code"] or "server_error", "message": fail.message}
        return {"type": "response.failed", "response": {"status": "failed", "error": error}}


def _embed(body, kind):
    check_fields(body, "encoding_format dimensions user", "model input")
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    check(0 < len(texts) <= 2048, "'input' must hold from 1 to 2048 items.")
    check(all(texts), "'input' cannot hold an empty string.")
    sizes = [len(tokens(text)) for text in texts]
    check(max(sizes) <= 8192, "This model's maximum context length is 8192 tokens.")
    check(
        sum(sizes) <= 300_000, "At most 300000 tokens per request.", code="max_tokens_per_request"
    )

    def encode(values):
        if body.get("encoding_format") != "base64" or kind == "llama.cpp":
            return values
        return base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()

    def render(_):
        rows = [{"index": i, "embedding": encode(vector(text))} for i, text in enumerate(texts)]
        usage = {"prompt_tokens": sum(sizes), "total_tokens": sum(sizes)}
        return {"object": "list", "data": rows[::-1], "model": body["model"], "usage": usage}

    return texts[-1], render


def _complete(body, kind):
    check(kind != "openai", "This is a chat model, not supported in v1/completions.", 404)
    sampling = "max_tokens temperature top_p top_k seed stop n frequency_penalty presence_penalty"
    check_fields(
        body, f"{sampling} echo logprobs stream stream_options", "model prompt", ["max_tokens"]
    )
    prompts = [body["prompt"]] if isinstance(body["prompt"], str) else body["prompt"]
    echo = body.get("echo") and kind == "vllm"
    head = {"id": "cmpl-1", "object": "text_completion", "created": 0, "model": body["model"]}

    def choice(index, given, made, finish):
        scores = [logprob(token) for token in given + made]
        logprobs = {
            "tokens": given + made,
            "token_logprobs": [None, *scores[1:]] if given else scores,
        }
        if kind == "llama.cpp":
            logprobs = {"content": [{"token": t, "logprob": logprob(t)} for t in made]}
        logprobs = logprobs if "logprobs" in body else None
        text = "".join(given + made)
        return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": finish}

    def render(say):
        # A missing cap means 16 tokens on this API, and a null one means none.
        say = limited(say, body.get("stop"), body.get("max_tokens", 16))
        made, finish = tokens(say.text), openai_chat.FINISH.get(say.finish, say.finish)
        usage = openai_chat.usage(sum(len(tokens(p)) for p in prompts), len(made) * len(prompts))
        if not body.get("stream"):
            rows = [
                choice(i, tokens(p) if echo else [], made, finish) for i, p in enumerate(prompts)
            ]
            return {**head, "choices": rows[::-1], "usage": usage}
        events = [Piece({**head, "choices": [choice(0, [], [token], None)]}) for token in made]
        events.append({**head, "choices": [choice(0, [], [], finish)]})
        return events + openai_chat.stream_ending(body, head, usage)

    return prompts[-1], render
