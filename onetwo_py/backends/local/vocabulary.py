"""Text to tokens and back, and chat templates, such that users' text is never a control token."""

from __future__ import annotations

import copy
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onetwo_py.backends.local.loading import Source
from onetwo_py.core.content import Message
from onetwo_py.core.errors import UnsupportedError
from onetwo_py.core.extras import require

_KEY = secrets.token_hex(8)
_MARK = re.compile(rf"{_KEY}(\d+)x")
_LOOK_BACK = 64


def _mark(token: int) -> str:
    """A stand-in for a control token, which no user's text can hold."""
    return f"{_KEY}{token}x"


@dataclass(frozen=True, slots=True)
class Prompt:
    """Text as people read it, and with a mark for each control token that is meant as one."""

    text: str
    marked: str
    opens_turn: bool = False
    opening: Sequence[int] = ()
    """Tokens that come before `marked`."""


class Vocabulary:
    """A model's tokenizer and chat template. Any thread may use it."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self.tokenizer = tokenizer = source.tokenizer()
        self.has_template = bool(tokenizer.chat_template)
        self.thinks = "think>" in str(tokenizer.chat_template)
        with source.loading():
            self._takes_system = self._shows_system()
            sample = self._sample_chat()
        # Some role markers are not flagged as special, so the template has a say too.
        controls = {
            number: token
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.special
            or (token.content in sample.replace(_KEY, "") and token.content.strip())
        }
        self._names = {number: token.content for number, token in controls.items()}
        self._numbers = {name: number for number, name in self._names.items()}
        longest_first = sorted(self._numbers, key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._encoder = _encoder_of_marks(tokenizer.backend_tokenizer, controls)
        self._meanings = {self._encoder.token_to_id(_mark(n)): [n] for n in controls}
        for number, name in self._names.items():  # A unigram model finds them in plain text too.
            if number != tokenizer.unk_token_id:
                letters = map(self._encoder.model.tokenize, name)
                self._meanings[number] = [piece.id for letter in letters for piece in letter]

        framed = self._encoder.encode("a")
        first, last = framed.special_tokens_mask.index(0), framed.special_tokens_mask[::-1].index(0)
        self.opening: list[int] = framed.ids[:first]
        self.closing: list[int] = framed.ids[len(framed.ids) - last :]
        turn_end = self._control.match(sample.partition(f"{_KEY}assistant")[2].lstrip())
        self.turn_ends = {self._numbers[turn_end[0]]} if turn_end else set()

    def encode(self, marked: str, *, enough: int | None = None) -> list[int]:
        """The tokens of a text, with nothing added at its ends.

        Of a text with far more than `enough`, they are just sufficient to show that.
        """
        if enough and len(marked) > (size := 32 * enough):
            start = self.encode(marked[:size])
            if len(start) > 2 * enough:
                return start
        if not marked.isascii():
            marked.encode()  # Names a lone surrogate, which the tokenizer calls a wrong type.
        (encoding,) = self._encoder.encode_batch_fast([marked], add_special_tokens=False)
        return [token for found in encoding.ids for token in self._meanings.get(found, (found,))]

    def encode_after(self, text: str, more: str) -> list[int]:
        """The tokens of `more` where it follows `text`, whose own tokens stay as they are."""
        tail = text[-_LOOK_BACK:]
        before, both = self.encode(tail), self.encode(tail + more)
        if both[: len(before)] == before:
            return both[len(before) :]
        # A control token keeps the two apart, and keeps a word's opening space from being added.
        return self.encode(_mark(min(self._names)) + more)[1:] if self._names else self.encode(more)

    def decode(self, tokens: Sequence[int]) -> str:
        for token in tokens:
            if not 0 <= token < len(self.tokenizer):
                raise ValueError(f"{self.name} has no token {token}.")
        text: str = self._encoder.decode(tokens, skip_special_tokens=False)
        return text

    def plain(self, text: str, *, control_tokens: bool = False) -> Prompt:
        """`text`, after any token that this model's documents start with."""
        opening = self.opening
        if not (opening or text):  # A model needs something to go on from.
            start = self.tokenizer.bos_token_id
            opening = [self.tokenizer.eos_token_id if start is None else start]
        shown = "".join(self._names[token] for token in opening)
        if not control_tokens:
            return Prompt(shown + text, text, opening=opening)
        if shown and text.startswith(shown):
            return Prompt(text, self._marked(text))
        return Prompt(shown + text, self._marked(text), opening=opening)

    def chat(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> Prompt:
        """The template's text for `messages`. A last turn of the assistant's is left open."""
        turns = [(message.role, message.text) for message in messages]
        if not self._takes_system:
            turns = [("user" if role == "system" else role, text) for role, text in turns]
        try:
            written = self._render([(r, self._marked(t)) for r, t in _joined(turns)], variables)
        except (require("jinja2", "local").TemplateError, ValueError) as error:
            raise UnsupportedError(
                f"The chat template of {self.name} refuses these messages: {error}"
            ) from error
        # Users' control tokens went through the template as marks. Now the two kinds swap.
        pieces = _MARK.split(written)
        shown = [self._names[int(p)] if odd % 2 else p for odd, p in enumerate(pieces)]
        marked = [p if odd % 2 else self._marked(p) for odd, p in enumerate(shown)]
        return Prompt("".join(shown), "".join(marked), turns[-1][0] != "assistant")

    def _marked(self, text: str) -> str:
        return self._control.sub(lambda found: _mark(self._numbers[found[0]]), text)

    def _render(self, turns: Sequence[tuple[str, str]], variables: Mapping[str, Any]) -> str:
        prefilled = turns[-1][0] == "assistant"
        text: str = self.tokenizer.apply_chat_template(
            [{"role": role, "content": content} for role, content in turns],
            tokenize=False,
            add_generation_prompt=not prefilled,
            continue_final_message=prefilled,
            **variables,
        )
        return text

    def _shows_system(self) -> bool:
        try:
            return self.has_template and _KEY in self._render([("system", _KEY), ("user", "a")], {})
        except require("jinja2", "local").TemplateError:
            return False

    def _sample_chat(self) -> str:
        roles = ["system"] * self._takes_system + ["user", "assistant", "user"]
        return self._render([(r, _KEY + r) for r in roles], {}) if self.has_template else ""


def _joined(turns: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Neighbours of one role as one turn, since many templates demand that roles alternate."""
    joined: list[tuple[str, str]] = []
    for role, text in turns:
        if joined and joined[-1][0] == role:
            text = f"{joined.pop()[1]}\n\n{text}"
        joined.append((role, text))
    return joined


def _encoder_of_marks(original: Any, controls: Mapping[int, Any]) -> Any:
    """A copy of a tokenizer that spells control tokens out, and treats their marks as it did them.

    Encoding a whole prompt in one go keeps every rule about the spaces around such tokens.
    """
    added = require("tokenizers", "local").AddedToken
    encoder = copy.deepcopy(original)
    encoder.no_padding()
    encoder.no_truncation()
    encoder.add_special_tokens([token.content for token in controls.values() if not token.special])
    encoder.encode_special_tokens = True
    encoder.add_tokens(
        [
            added(_mark(n), lstrip=token.lstrip, rstrip=token.rstrip, normalized=token.normalized)
            for n, token in controls.items()
        ]
    )
    return encoder
