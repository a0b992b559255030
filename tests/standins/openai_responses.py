"""The stand-in's Responses API, and its count of input tokens."""

from .openai_chat import arguments, call_ids, check_data_url, check_sampling, check_schema
from .server import Piece
from .steps import check, check_fields, limited, logprob, tokens

_SHARED = "instructions parallel_tool_calls reasoning text tool_choice tools truncation"
_FIELDS = f"""{_SHARED} include max_output_tokens metadata prompt_cache_key service_tier store
    stream temperature top_logprobs top_p user"""
_INCOMPLETE = {"length": "max_output_tokens", "blocked": "content_filter"}


def _sealed(item_id):
    return f"gAAAA-sealed-{item_id}=="


def _text(message):
    check_fields(message, "type id status phase", "role content")
    check(message["role"] in ("system", "developer", "user", "assistant"), "Invalid role.")
    if isinstance(message["content"], str):
        return message["content"]
    inputs = ("input_text", "input_image", "input_file")
    for part in message["content"]:
        allowed = ("output_text", "refusal") if message["role"] == "assistant" else inputs
        check(part["type"] in allowed, f"Invalid value: '{part['type']}'.")
        if part["type"] == "input_image":
            check_fields(part, "", "type image_url detail")
            check_data_url(part["image_url"])
        elif part["type"] == "input_file":
            check_fields(part, "", "type filename file_data")
            check_data_url(part["file_data"])
    return "".join(part.get("text", "") for part in message["content"])


def _texts(body):
    """Checks the input, and gives the text of each item."""
    items = body["input"]
    check(items, "'input' cannot be empty.")
    if isinstance(items, str):
        return [items]
    texts, unanswered, ids = [], [], set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind, item_id = item.get("type", "message"), item.get("id", "")
        check(not item_id or item_id not in ids, f"Duplicate item found with id {item_id}.")
        ids.add(item_id)
        if "_after_" in item_id:
            needed = item_id.partition("_after_")[2]
            check(needed in ids, f"Item '{item_id}' came without its reasoning item '{needed}'.")
        if kind == "reasoning":
            whole = item.get("encrypted_content") == _sealed(item_id)
            check(whole, f"The encrypted content of '{item_id}' could not be verified.")
            followed = following.get("id", "").endswith(f"_after_{item_id}")
            check(followed, f"Item '{item_id}' was provided without its required following item.")
        elif kind == "function_call":
            check_fields(item, "id status", "type call_id name arguments")
            check(isinstance(item["arguments"], str), "'arguments' must be a string.")
            check(item["call_id"], "'call_id' cannot be empty.")
            unanswered.append(item["call_id"])
        elif kind == "function_call_output":
            check_fields(item, "", "type call_id output")
            check(item["call_id"] in unanswered, f"No tool call has call_id {item['call_id']}.")
            unanswered.remove(item["call_id"])
            texts.append(item["output"] if isinstance(item["output"], str) else "")
        else:
            texts.append(_text(item))
    check(not unanswered, f"No tool output found for function call {unanswered}.")
    return texts


def count(body, kind):
    check(kind == "openai", "Not Found", 404)
    check_fields(body, _SHARED, "model input")
    texts = _texts(body)
    total = sum(len(tokens(text)) for text in texts)
    return texts[-1], lambda _: {"object": "response.input_tokens", "input_tokens": total}


def route(body, kind):
    check_fields(body, _FIELDS, "model input")
    texts = _texts(body)
    check_sampling(body, body.get("reasoning", {}).get("effort"), _wants_logprobs(body))
    check(body.get("max_output_tokens", 16) >= 16, "'max_output_tokens' must be at least 16.")
    for tool in body.get("tools", ()):
        check("strict" in tool, "Missing required parameter: 'strict'.")
        check_schema(tool, "parameters", kind)
    if isinstance(choice := body.get("tool_choice", "auto"), dict):
        check_fields(choice, "", "type name")
        check(choice["name"] in [t["name"] for t in body["tools"]], "'tool_choice' names no tool.")
    else:
        check(choice in ("auto", "none", "required"), f"Invalid 'tool_choice': {choice}.")
    if body.get("text", {}).get("format", {}).get("type") == "json_schema":
        check_schema(body["text"]["format"], "schema", kind)
    read = sum(len(tokens(text)) for text in texts)
    return texts[-1], lambda say: _render(say, body, read)


def _wants_logprobs(body):
    return "message.output_text.logprobs" in body.get("include", ())


def _output(say, body):
    output, after = [], ""
    if say.thinking:
        item_id = f"rs_{next(call_ids)}"
        summary = [{"type": "summary_text", "text": say.thinking}]
        reasoning = {"type": "reasoning", "id": item_id, "summary": summary}
        output, after = [reasoning | {"encrypted_content": _sealed(item_id)}], f"_after_{item_id}"
    if say.text or not (say.calls or say.thinking):
        shown = tokens(say.text) if _wants_logprobs(body) else []
        rows = [{"token": token, "logprob": logprob(token), "top_logprobs": []} for token in shown]
        part = {"type": "output_text", "text": say.text, "annotations": [], "logprobs": rows}
        output.append(
            {
                "type": "message",
                "id": f"msg_{next(call_ids)}{after}",
                "role": "assistant",
                "status": "completed",
                "phase": "commentary" if say.calls else "final_answer",
                "content": [
                    {"type": "refusal", "refusal": say.text} if say.finish == "refusal" else part
                ],
            }
        )
    for name, args in say.calls:
        number = next(call_ids)
        ids = {"id": f"fc_{number}{after}", "call_id": f"call_{number}"}
        output.append({"type": "function_call", **ids, "name": name, "arguments": arguments(args)})
    return output


def _render(say, body, read):
    say = limited(say, None, body.get("max_output_tokens"))
    thought = len(tokens(say.thinking))
    written = len(tokens(say.text)) + thought + len(say.calls)
    whole = say.finish in ("stop", "refusal")
    response = {
        "id": "resp_1",
        "object": "response",
        "created_at": 0,
        "model": body["model"],
        "status": "completed" if whole else "incomplete",
        "error": None,
        "incomplete_details": None
        if whole
        else {"reason": _INCOMPLETE.get(say.finish, say.finish)},
        "output": _output(say, body),
        "usage": {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": thought},
            "total_tokens": read + written,
        },
    }
    return _events(response, say) if body.get("stream") else response


def _events(response, say):
    opening = response | {"status": "in_progress", "output": [], "usage": None}
    events = [{"type": "response.created", "response": opening}]
    for index, item in enumerate(response["output"]):
        kind, text, empty = {
            "reasoning": ("reasoning_summary_text", say.thinking, {"encrypted_content": "gAAAA"}),
            "message": (
                "refusal" if say.finish == "refusal" else "output_text",
                say.text,
                {"content": []},
            ),
            "function_call": ("function_call_arguments", item.get("arguments"), {"arguments": ""}),
        }[item["type"]]
        place = {"output_index": index}
        events.append({"type": "response.output_item.added", **place, "item": item | empty})
        for token in tokens(text):
            delta = {
                "type": f"response.{kind}.delta",
                **place,
                "item_id": item["id"],
                "delta": token,
            }
            delta |= {"content_index": 0, "logprobs": [], "sequence_number": len(events)}
            events.append(Piece(delta) if item["type"] == "message" else delta)
        events.append({"type": "response.output_item.done", **place, "item": item})
    return [*events, {"type": f"response.{response['status']}", "response": response}]
