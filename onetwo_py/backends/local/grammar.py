"""Constrained decoding: a grammar for a schema or a forced call, and the tokens that it allows."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onetwo_py.builtins.prompting import CALL_END, CALL_START
from onetwo_py.core.content import ToolSpec
from onetwo_py.core.errors import BackendError, UnsupportedError
from onetwo_py.core.extras import require

# Free whitespace would let a small model write nothing else.
_STYLE = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "coerce_one_of": True,
    "lenient": True,
}
_SCHEMAS_BY_NAME = "properties", "patternProperties", "$defs", "definitions"
_SCHEMAS = "items", "prefixItems", "additionalProperties", "anyOf", "oneOf"
_COMBINED = frozenset({"allOf", "anyOf", "oneOf", "$ref"})

NO_CALL = f"start: TEXT\nTEXT: /\\s*[^<\\s](?s:.*)/ & ~/(?s:.*){CALL_START}(?s:.*)/\n"
"""Text with no call in it. Once it had opened a tag, a small model would misspell one instead."""


def grammar_for(options: Mapping[str, Any]) -> str | None:
    """The Lark grammar of the replies that `options` allow, unless they allow any text."""
    tools, choice = options.get("tools", ()), options.get("tool_choice", "auto")
    forced = choice not in ("auto", "none")
    own: str | None = options.get("extra", {}).get("grammar")
    if not forced and "schema" not in options:
        return own
    if own:
        raise UnsupportedError("A grammar cannot go with a schema or a forced call. Leave one out.")
    rules = {} if forced else {"answer": _json(options["schema"])}
    if tools and choice != "none":
        named = [tool for tool in tools if tool.name == choice]
        rules |= {"tagged": f'"{CALL_START}" calls', **_call_rules(named or tools, not named)}
    return _lark(" | ".join(name for name in ("answer", "tagged") if name in rules), rules)


def constraint_for(options: Mapping[str, Any], index: Callable[[], Any]) -> Constraint | None:
    """What holds a reply to `options`. A call that the model chooses to make is well formed too."""
    if grammar := grammar_for(options):
        return Constraint(index(), grammar)
    if "tools" in options and options.get("tool_choice") != "none":
        return Constraint(index(), _lark("calls", _call_rules(options["tools"], True)), CALL_START)
    return None


def _lark(start: str, rules: Mapping[str, str]) -> str:
    return "".join(f"{name}: {rule}\n" for name, rule in {"start": start, **rules}.items())


def _call_rules(tools: Sequence[ToolSpec], several: bool) -> dict[str, str]:
    more = f'("\\n"? "{CALL_START}" rest)*' if several else ""
    rules = {
        "calls": f"rest {more}",
        "rest": f'"\\n"? call "\\n"? "{CALL_END}"',
        "call": " | ".join(f"call_{n}" for n in range(len(tools))),
    }
    for n, tool in enumerate(tools):
        opening = f'{{"name": {json.dumps(tool.name, ensure_ascii=False)}, "arguments": '
        rules[f"call_{n}"] = f'{json.dumps(opening)} arguments_{n} "}}"'
        rules[f"arguments_{n}"] = _json({"type": "object", **tool.parameters})
    return rules


def _json(schema: Mapping[str, Any]) -> str:
    return f"%json {json.dumps({**_prepared(schema), 'x-guidance': _STYLE}, default=dict)}"


def _prepared(schema: Any) -> Any:
    """`schema` with no room for keys that it does not name, and no pattern that cannot compile."""
    if isinstance(schema, list | tuple):
        return [_prepared(item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    ready = dict(schema)
    if "allOf" not in ready and not ("properties" in ready and _COMBINED & ready.keys()):
        for key in ready.keys() & _SCHEMAS_BY_NAME:
            ready[key] = {name: _prepared(part) for name, part in ready[key].items()}
        for key in ready.keys() & _SCHEMAS:
            ready[key] = _prepared(ready[key])
        if "properties" in ready and ready["properties"].keys() >= set(ready.get("required", ())):
            ready.setdefault("additionalProperties", False)
    if "pattern" in ready:
        matcher = require("llguidance", "local").LLMatcher
        alone = matcher.grammar_from_json_schema({"type": "string", "pattern": ready["pattern"]})
        if matcher.validate_grammar(alone):
            del ready["pattern"]
    return ready


class Constraint:
    """Follows one reply through a grammar: from its start, or from where it writes `trigger`.

    `index` is the vocabulary as llguidance reads it.
    """

    def __init__(self, index: Any, grammar: str, trigger: str = "") -> None:
        self._index, self.trigger = index, trigger
        llguidance = require("llguidance", "local")
        limits = llguidance.LLParserLimits(verbose_errors=False)
        self._matcher = llguidance.LLMatcher(index, grammar, log_level=0, limits=limits)
        if self._matcher.is_error():
            raise UnsupportedError(
                f"Decoding cannot be held to this schema or grammar: {self._problem()}"
            )

    def allowed(self, logits: Any) -> Any:
        """`logits`, with no chance for a token that would break the grammar."""
        if self.trigger:
            return logits
        numpy = require("numpy", "local")
        allowed = numpy.frombuffer(self._matcher.compute_logit_bias(), numpy.uint8)
        self._check()
        return numpy.where(allowed[: len(logits)], logits, -numpy.inf)

    def completes(self, token: int, answer: str) -> bool:
        """Takes `token`, the last of `answer`, and says whether nothing can follow it."""
        if self.trigger:
            _, found, rest = answer.rpartition(self.trigger)
            begun = self._index.greedy_tokenize(rest) if found else []
            if found and self._matcher.validate_tokens(begun) == len(begun):
                self._matcher.consume_tokens(begun)
                self.trigger = ""
            return False
        self._matcher.consume_token(token)
        self._check()
        return bool(self._matcher.is_stopped())

    def _check(self) -> None:
        if self._matcher.is_error():
            raise BackendError(f"Constrained decoding failed: {self._problem()}")

    def _problem(self) -> str:
        return str(self._matcher.get_error()).strip().partition("\n")[0]
