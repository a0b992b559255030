"""A stand-in for the Gemini API."""

import base64
import hashlib
import json
import re

from .schemas import check_gemini
from .server import Piece, StandIn
from .steps import Raw, check, check_fields, limited, logprob, tokens, vector

_STATUS = {
    400: "INVALID_ARGUMENT",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
_FINISH = {"stop": "STOP", "length": "MAX_TOKENS", "blocked": "SAFETY", "refusal": "SAFETY"}
_CONFIG = """temperature topP topK seed maxOutputTokens stopSequences candidateCount thinkingConfig
    presencePenalty frequencyPenalty responseLogprobs logprobs responseMimeType
    responseJsonSchema"""
_PLACEHOLDER = "skip_thought_signature_validator"
_RPC = "type.googleapis.com/google.rpc"


def signature(subject):
    """The signature of a call's name and arguments, or of a text. It holds both + and /."""
    digest = hashlib.sha256(json.dumps(subject, sort_keys=True).encode()).digest()
    return base64.b64encode(b"\xfb\xff\xfe" + digest).decode()


class GeminiStandIn(StandIn):
    key = "AIza-standin-0123456789abcdef"

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def backend(self, model=None, **settings):
        from onetwo_py.backends import GeminiBackend

        ours = {"base_url": self.url, "api_key": self.key, "embed_model": self.embed_model}
        return GeminiBackend(model or self.model, **{**ours, **settings})

    def route(self, received):
        key = received.headers.get("x-goog-api-key")
        check(key == self.key, f"API key not valid: {key}.", code="API_KEY_INVALID")
        found = re.fullmatch(r"/(v1|v1beta1?)/(?:[\w/-]+/)?models/([^:/]+):(.+)", received.path)
        check(found, f"The URL {received.path} was not found.", 404)
        version, model, method = found.groups()
        known = not model.startswith("no-such") and (
            version != "v1" or not model.endswith("-latest")
        )
        check(known, f"models/{model} is not found for API version {version}.", 404)
        body = _camel(received.body)
        if method == "batchEmbedContents":
            return _embed(body, model)
        if method == "embedContent" and "publishers" in received.path:
            (text,) = _texts([body["content"]])
            return text, lambda _: {"embedding": {"values": vector(text)}}
        if method == "countTokens":
            check_fields(body, "", "contents")
            texts = _texts(body["contents"])
            return texts[-1], lambda _: {"totalTokens": sum(len(tokens(text)) for text in texts)}
        check(
            method in ("generateContent", "streamGenerateContent?alt=sse"), "No such method.", 404
        )
        return _generate(body, model, streamed=method != "generateContent")

    def error(self, fail, received):
        if fail.code == "blocked":
            body = json.dumps({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})
            if received.path.endswith("alt=sse"):
                return Raw(f"data: {body}\r\n\r\n".encode(), "text/event-stream")
            return Raw(body.encode())
        message, details = fail.message, []
        if fail.code == "overflow":
            message = (
                "The input token count (2000000) exceeds the maximum number of tokens allowed."
            )
        if fail.code == "API_KEY_INVALID":
            details.append({"@type": f"{_RPC}.ErrorInfo", "reason": fail.code})
        if fail.status == 429:
            period = "Day" if fail.code == "quota" else "Minute"
            violation = {"quotaId": f"GenerateRequestsPer{period}PerProject", "quotaValue": "10"}
            details.append({"@type": f"{_RPC}.QuotaFailure", "violations": [violation]})
        if fail.retry_after is not None:
            details.append(
                {"@type": f"{_RPC}.RetryInfo", "retryDelay": f"{int(fail.retry_after)}s"}
            )
        status = _STATUS.get(fail.status, "INTERNAL")
        error = {"code": fail.status, "message": message, "status": status, "details": details}
        body = json.dumps({"error": error}).encode()
        return Raw(body, status=fail.http or fail.status, headers=fail.headers)


def _camel(value):
    """The service reads field names in either spelling; users' own JSON is left alone."""
    if isinstance(value, list):
        return [_camel(item) for item in value]
    if not isinstance(value, dict):
        return value
    opaque = ("args", "response", "parametersJsonSchema", "responseJsonSchema")
    fields = {re.sub("_(.)", lambda m: m[1].upper(), name): item for name, item in value.items()}
    return {name: item if name in opaque else _camel(item) for name, item in fields.items()}


def _texts(contents):
    check(contents, "contents is not specified.")
    texts = []
    for content in contents:
        check_fields(content, "role", "parts")
        check(content.get("role", "user") in ("user", "model"), "Use a valid role: user, model.")
        check(content["parts"], "contents.parts must not be empty.")
        text = ""
        for part in content["parts"]:
            kinds = "text inlineData fileData functionCall functionResponse"
            check_fields(part, f"{kinds} thought thoughtSignature")
            check(
                len(part.keys() & kinds.split()) == 1, "A part must hold exactly one kind of data."
            )
            check(part != {"text": ""}, "A text part must not be empty.")
            text += part.get("text", "")
            if "inlineData" in part:
                check_fields(part["inlineData"], "", "mimeType data")
            if "functionCall" in part:
                check_fields(part["functionCall"], "id args", "name")
                check(isinstance(part["functionCall"].get("args", {}), dict), "args: not a Struct.")
            if result := part.get("functionResponse"):
                check_fields(result, "id", "name response")
                check(isinstance(result["response"], dict), "response: not a Struct.")
                text += str(next(iter(result["response"].values()), ""))
        texts.append(text)
    return texts


def _check_calls(contents):
    def named(content, kind):
        return [(p[kind]["name"], p[kind].get("id")) for p in content["parts"] if kind in p]

    edge = [{"parts": []}]
    for before, after in zip(edge + contents, contents + edge, strict=True):
        paired = named(before, "functionCall") == named(after, "functionResponse")
        check(paired, "The function response parts must match the function call parts before them.")
        check(not named(after, "functionResponse") or after["role"] == "user", "Invalid role.")

    asked = [
        i
        for i, c in enumerate(contents)
        if c.get("role") != "model" and not named(c, "functionResponse")
    ]
    for index, content in enumerate(contents):
        calls = [part for part in content["parts"] if "functionCall" in part]
        if calls and index > max(asked, default=0):
            check("thoughtSignature" in calls[0], "Function call is missing a thought_signature.")
        for part in calls:
            given = part.get("thoughtSignature", _PLACEHOLDER)
            call = part["functionCall"]
            right = signature([call["name"], call.get("args", {})])
            same = given.replace("-", "+").replace("_", "/") == right
            check(same or given == _PLACEHOLDER, "Corrupted thought signature.")


def _generate(body, model, streamed):
    check_fields(
        body, "systemInstruction generationConfig tools toolConfig safetySettings", "contents"
    )
    contents, config = body["contents"], body.get("generationConfig", {})
    system = _texts([body["systemInstruction"]]) if "systemInstruction" in body else []
    texts = system + _texts(contents)
    _check_calls(contents)
    check(
        contents[-1].get("role") != "model", "Requests ending with a model turn are not supported."
    )
    check_fields(config, _CONFIG)
    check(len(config.get("stopSequences", ())) <= 5, "At most 5 stop sequences are allowed.")
    thinking = config.get("thinkingConfig", {})
    check_fields(thinking, "thinkingLevel thinkingBudget includeThoughts")
    level = thinking.get("thinkingLevel", "LOW").upper()
    check(
        level in ("MINIMAL", "LOW", "MEDIUM", "HIGH", "XHIGH"), f"Invalid thinking level {level}."
    )
    if model.startswith("gemini-4"):
        check(not config.get("responseLogprobs"), "Logprobs is not enabled for this model.")
        check(
            level != "MINIMAL" and "thinkingBudget" not in thinking, "Unsupported thinking setting."
        )
        check(config.get("candidateCount", 1) == 1, "Multiple candidates is not enabled.")
    if "responseJsonSchema" in config:
        check(
            config.get("responseMimeType") == "application/json", "A schema needs a JSON MIME type."
        )
        check_gemini(config["responseJsonSchema"])
    declared = [f for tool in body.get("tools", ()) for f in tool.get("functionDeclarations", ())]
    for function in declared:
        check_fields(function, "description parametersJsonSchema", "name")
        check(re.fullmatch(r"[A-Za-z_][\w.:-]{0,127}", function["name"], re.ASCII), "Invalid name.")
        check_gemini(function.get("parametersJsonSchema", {}))
    if calling := body.get("toolConfig", {}).get("functionCallingConfig"):
        check(declared, "Function calling config is set without function_declarations.")
        check(calling["mode"] in ("AUTO", "ANY", "NONE", "VALIDATED"), "Invalid mode.")
        allowed = set(calling.get("allowedFunctionNames", ()))
        check(allowed <= {function["name"] for function in declared}, "Unknown function name.")
    read = sum(len(tokens(text)) for text in texts)
    return texts[-1], lambda say: _render(say, config, read, streamed)


def _render(say, config, read, streamed):
    say = limited(say, config.get("stopSequences"), config.get("maxOutputTokens"))
    made, thought = tokens(say.text), tokens(say.thinking)
    calls = [{"functionCall": {"name": name, "args": args}} for name, args in say.calls]
    if calls:
        calls[0]["thoughtSignature"] = signature(list(say.calls[0]))
    seal = {"thoughtSignature": signature(say.text)} if thought and made and not calls else {}

    def chunk(parts, written, shown=(), **ending):
        candidate = {"content": {"role": "model", "parts": parts}} if parts else {}
        if config.get("responseLogprobs") and shown:
            chosen = [{"token": token, "logProbability": logprob(token)} for token in shown]
            candidate["logprobsResult"] = {"chosenCandidates": chosen}
        usage = {"promptTokenCount": read, "totalTokenCount": read + written + len(thought)}
        counts = {"candidatesTokenCount": written, "thoughtsTokenCount": len(thought)}
        usage |= {name: count for name, count in counts.items() if count}
        return {"candidates": [candidate | ending], "usageMetadata": usage, "responseId": "r1"}

    ending = {"finishReason": _FINISH.get(say.finish, say.finish)}
    if say.finish == "CONTINUATION":
        ending["continuationToken"] = "bW9yZQ=="
    total = len(made) + len(calls)
    if not streamed:
        parts = [{"text": say.thinking, "thought": True}] if thought else []
        parts += [{"text": say.text, **seal}] if made else []
        return chunk(parts + calls, total, made, **ending)
    events = [chunk([{"text": token, "thought": True}], 0) for token in thought]
    events += [Piece(chunk([{"text": token}], i + 1, [token])) for i, token in enumerate(made)]
    events += [chunk([call], total) for call in calls]
    return [*events, chunk([{"text": "", **seal}], total, **ending)]


def _embed(body, model):
    check_fields(body, "", "requests")
    check(len(body["requests"]) <= 100, "At most 100 requests can be in one batch.")
    for request in body["requests"]:
        check_fields(request, "taskType title outputDimensionality", "model content")
        check(request["model"] == f"models/{model}", "Each request must name the batch's model.")
    texts = _texts([request["content"] for request in body["requests"]])
    return texts[-1], lambda _: {"embeddings": [{"values": vector(text)} for text in texts]}
