"""The Completions API: raw prompts, and scores where the server echoes log-probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from onetwo_py.backends.hosted import wire
from onetwo_py.backends.hosted.wire import Json
from onetwo_py.backends.openai import shared
from onetwo_py.backends.openai.choices import ChoiceReader, sampling
from onetwo_py.backends.openai.servers import Server
from onetwo_py.core.errors import UnsupportedError
from onetwo_py.core.request import Request


def write(request: Request, server: Server) -> Json:
    prompt = shared.only_text(request.input, "Completions")
    # Left out, the cap would be 16 tokens.
    body: Json = {"model": request.model, "prompt": prompt, "max_tokens": None}
    if request.options.get("logprobs"):
        body["logprobs"] = 1
    return body | sampling(request, server, "max_tokens")


class TextReader(ChoiceReader):
    def read_choice(self, choice: Json) -> Sequence[str]:
        self.text.append(wire.text_of(choice.get("text") or ""))
        return self.text[-1:]


def write_scoring(request: Request, server: Server) -> Json:
    """The prompt goes alone too: its tokens show where each target begins, as offsets cannot."""
    if not (prompt := shared.only_text(request.input, "Completions")):
        raise ValueError("The first token has no score here, so the prompt cannot be empty.")
    prompts = [prompt, *(prompt + target for target in request.options["targets"])]
    echoing = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
    return {"model": request.model, "prompt": prompts, **echoing}


class ScoreReader(shared.OpenAIReader, wire.ValueReader):
    def value(self, response: Json) -> list[float]:
        choices = sorted(response["choices"], key=lambda choice: choice["index"])
        echoes = [choice.get("logprobs") or {} for choice in choices]
        tokens = [(echo.get("tokens") or [])[:-1] for echo in echoes]  # The last was generated.
        counted = self.usage.input_tokens in (0, sum(map(len, tokens)))
        if not (
            all(tokens) and counted and len(tokens) == len(self.request.options["targets"]) + 1
        ):
            raise UnsupportedError(
                "This server does not echo the prompt's log-probabilities, so it cannot score. "
                "Score with vLLM or LocalBackend."
            )
        scores = []
        for whole, echo in zip(tokens[1:], echoes[1:], strict=True):
            start = len(list(takewhile(bool, map(str.__eq__, whole, tokens[0]))))
            logprobs = echo["token_logprobs"][start : len(whole)]
            if None in logprobs:
                raise UnsupportedError(
                    "A target joins the prompt's only token. Lengthen the prompt."
                )
            scores.append(float(sum(logprobs)))
        return scores
