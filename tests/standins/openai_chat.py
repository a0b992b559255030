"""The stand-in's Chat Completions API, and the rules that Responses shares with it."""

import itertools
import json
import re

from .schemas import check_openai_strict
from .server import Piece
from .steps import check, check_fields, limited, logprob, tokens

FINISH = {"blocked": "content_filter", "refusal": "stop"}
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
call_ids = itertools.count(1)

_FIELDS = """frequency_penalty presence_penalty logit_bias logprobs top_logprobs max_tokens
    max_completion_tokens metadata n parallel_tool_calls reasoning_effort response_format seed
    service_tier stop store stream stream_options temperature tool_choice tools top_p user"""
_OWN_FIELDS = {
    "openai": "",
    "vllm": "top_k continue_final_message add_generation_prompt",
    "llama.cpp": "top_k",
}


def reasons(body):
    return body["model"].startswith(("gpt-5", "gpt-6"))


def check_sampling(body, effort, logprobs):
    check(effort in (None, *EFFORTS), f"Invalid value for the reasoning effort: '{effort}'.")
    check(0 <= body.get("temperature", 0) <= 2, "Invalid 'temperature': it must be from 0 to 2.")
    always_thinks = body["model"] in ("gpt-6-astra", "gpt-6.1-sol")
    check(
        effort != "none" or not always_thinks,
        "Unsupported value: 'none'.",
        400,
        "unsupported_value",
    )
    if reasons(body) and effort != "none":
        for name in {"temperature", "top_p"} & body.keys() | ({"logprobs"} if logprobs else set()):
            refuse(name)


def refuse(name):
    message = f"Unsupported parameter: '{name}' is not supported with this model."
    check(False, message, code="unsupported_parameter")


def check_schema(spec, field, kind):
    """A tool or a response format: a name, a schema under `field`, and maybe `strict`."""
    check_fields(spec, "type description strict", f"name {field}")
    check(re.fullmatch(r"[\w-]{1,64}", spec["name"], re.ASCII), f"Invalid name: {spec['name']}.")
    if kind == "openai":
        check(spec[field].get("type") == "object", "Invalid schema: the root must be an object.")
        if spec.get("strict"):
            check_openai_strict(spec[field])


def check_data_url(url):
    check(re.fullmatch(r"data:\w+/[\w.+-]+;base64,[A-Za-z0-9+/]+=*", url), "Invalid data URL.")


def arguments(value):
    return value if isinstance(value, str) else json.dumps(value)


def usage(read, written):
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def stream_ending(body, head, spent):
    asked = body.get("stream_options", {}).get("include_usage")
    return [{**head, "choices": [], "usage": spent}, "[DONE]"] if asked else ["[DONE]"]


def _text(message):
    content = message.get("content")
    if not isinstance(content, list):
        check(isinstance(content, str) or message.get("tool_calls"), "'content' is required.")
        return content or ""
    for part in content:
        check_fields(part, "", f"type {part.get('type')}")
        check(part["type"] == "text" or message["role"] == "user", "Only a user can attach files.")
        if part["type"] == "image_url":
            check_data_url(part["image_url"]["url"])
        elif part["type"] == "file":
            check_fields(part["file"], "", "filename file_data")
            check_data_url(part["file"]["file_data"])
    return "".join(part.get("text", "") for part in content)


def _check_history(messages, kind):
    check(messages, "'messages' cannot be empty.")
    unanswered = []
    for message in messages:
        own = "reasoning" if kind == "openai" else "reasoning reasoning_content reasoning_details"
        check_fields(message, f"content name tool_calls tool_call_id {own}", "role", ["content"])
        roles = ("system", "user", "assistant", "tool", "developer" if kind == "openai" else "")
        check(message["role"] in roles, f"Invalid role: {message['role']}.")
        if message["role"] == "tool":
            check(message.get("tool_call_id") in unanswered, "A tool message must answer a call.")
            unanswered.remove(message["tool_call_id"])
            continue
        check(not unanswered, f"These tool calls have no response: {unanswered}.")
        check(message.get("tool_calls") != [], "'tool_calls' cannot be empty.")
        for call in message.get("tool_calls", ()):
            check_fields(call, "", "id type function")
            check(isinstance(call["function"]["arguments"], str), "'arguments' must be a string.")
            check(call["id"] and call["id"] not in unanswered, "Each call needs its own id.")
            unanswered.append(call["id"])
    check(not unanswered, f"These tool calls have no response: {unanswered}.")


def route(body, kind):
    check_fields(body, f"{_FIELDS} {_OWN_FIELDS[kind]}", "model messages")
    _check_history(body["messages"], kind)
    texts = [_text(message) for message in body["messages"]]
    effort = body.get("reasoning_effort")
    check_sampling(body, effort, body.get("logprobs"))
    check(body.get("stream") or "stream_options" not in body, "'stream_options' needs 'stream'.")
    check(body.get("tools") != [], "'tools' cannot be empty.")
    check("tools" in body or "tool_choice" not in body, "'tool_choice' needs 'tools'.")
    if kind == "openai":
        check(len(body.get("stop", ())) <= 4, "'stop' takes at most 4 sequences.")
    if reasons(body):
        for name in {"max_tokens", "stop", "n"} & body.keys():
            refuse(name)
        blocked = "tools" in body and effort != "none"
        check(
            not blocked, "Function tools with reasoning are not supported here. Use /v1/responses."
        )
    for tool in body.get("tools", ()):
        check_fields(tool, "", "type function")
        check_schema(tool["function"], "parameters", kind)
    if isinstance(choice := body.get("tool_choice", "auto"), dict):
        names = [tool["function"]["name"] for tool in body["tools"]]
        check(choice["function"]["name"] in names, "'tool_choice' names no tool.")
    else:
        check(choice in ("auto", "none", "required"), f"Invalid 'tool_choice': {choice}.")
    if body.get("response_format", {}).get("type") == "json_schema":
        check_schema(body["response_format"]["json_schema"], "schema", kind)
    read = sum(len(tokens(text)) for text in texts)
    return texts[-1], lambda say: _render(say, body, kind, read)


def _render(say, body, kind, read):
    say = limited(say, body.get("stop"), body.get("max_completion_tokens", body.get("max_tokens")))
    made = tokens(say.text)
    spent = usage(read, len(made) + len(tokens(say.thinking)) + len(say.calls))
    finish = FINISH.get(say.finish, say.finish)
    if say.calls and finish == "stop" and kind == "openai":
        finish = "tool_calls"
    field = "refusal" if say.finish == "refusal" else "content"
    thinking_field = "reasoning_content" if kind == "llama.cpp" else "reasoning"
    calls = [
        {"id": f"call_{next(call_ids)}", "type": "function", "function": function}
        for function in ({"name": name, "arguments": arguments(args)} for name, args in say.calls)
    ]
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": body["model"]}

    def choices(key, value, shown=(), reason=None):
        rows = [{"token": token, "logprob": logprob(token), "top_logprobs": []} for token in shown]
        logprobs = {"content": rows} if body.get("logprobs") else None
        return {
            "choices": [{"index": 0, key: value, "logprobs": logprobs, "finish_reason": reason}]
        }

    if not body.get("stream"):
        message = {"role": "assistant", "content": None, "refusal": None, field: say.text or None}
        message |= {thinking_field: say.thinking} if say.thinking else {}
        message |= {"tool_calls": calls} if calls else {}
        return {**head, **choices("message", message, made, finish), "usage": spent}

    head["object"] = "chat.completion.chunk"
    events = [head | choices("delta", {"role": "assistant", "content": ""})]
    events += [head | choices("delta", {thinking_field: t}) for t in tokens(say.thinking)]
    events += [Piece(head | choices("delta", {field: token}, [token])) for token in made]
    # Every call opens before any arguments come, so only `index` tells them apart.
    deltas = [
        {**call, "index": i, "function": {"name": call["function"]["name"]}}
        for i, call in enumerate(calls)
    ]
    for i, call in enumerate(calls):
        text = call["function"]["arguments"]
        deltas += [{"index": i, "function": {"arguments": piece}} for piece in tokens(text)]
    events += [head | choices("delta", {"tool_calls": [delta]}) for delta in deltas]
    events.append(head | choices("delta", {}, reason=finish))
    return events + stream_ending(body, head, spent)
