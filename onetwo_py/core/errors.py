"""What can go wrong. Each error says what happened and what to do next."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onetwo_py.core.content import Message, Reply
    from onetwo_py.core.tracing import Trace


class OneTwoError(Exception):
    """The base of every error that this library raises."""

    fatal = False
    """Whether every later request would fail alike, so that a job stops instead of going on."""

    trace: Trace
    """Set when a traced run fails."""

    results: list[Any]
    """Set when `map` fails: a result or a `Failure` for each item, in order."""


class NotConfiguredError(OneTwoError):
    """A builtin has no implementation, or a setting or an extra is missing."""

    fatal = True


class UnsupportedError(OneTwoError):
    """The backend cannot do what was asked, and will not pretend to."""


class OptionError(UnsupportedError, TypeError):
    """No such option exists."""


class FormatError(OneTwoError, ValueError):
    """A stored file is not what it should be, or comes from a newer release."""


class BackendError(OneTwoError):
    """The provider failed. `retry_after` is the wait that it asked for, in seconds."""

    def __init__(
        self,
        message: str = "",
        *,
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after


class AuthError(BackendError):
    """The key is missing, wrong or not allowed to do this."""

    fatal = True


class QuotaError(BackendError):
    """The credit or the daily quota is spent."""

    fatal = True


class RateLimitError(BackendError):
    """Requests came too fast. Callers see this only when the limit never lifts."""


class ContextLengthError(BackendError):
    """The prompt does not fit the model's context."""


class BlockedError(BackendError):
    """The provider or the model refused the prompt or the reply."""


class TruncatedError(OneTwoError):
    """The reply was cut short. `.text` is what had arrived."""

    def __init__(self, message: str, reply: Reply | None = None) -> None:
        super().__init__(message)
        self.reply = reply
        self.text = reply.text if reply else ""


class ParseError(OneTwoError):
    """No attempt gave a valid object. `.attempts` pairs each reply with why it failed."""

    def __init__(self, message: str, attempts: Sequence[tuple[str, str]] = ()) -> None:
        super().__init__(message)
        self.attempts = list(attempts)


class BudgetExceededError(OneTwoError):
    """The next request would pass the budget, so it was not sent."""

    fatal = True


class CacheMissError(OneTwoError):
    """A cache in replay mode holds no reply to this request."""


class StepLimitError(OneTwoError):
    """An agent ran out of steps. `.history` can be sent again to continue."""

    def __init__(self, message: str, history: Sequence[Message] = ()) -> None:
        super().__init__(message)
        self.history = list(history)


class MapError(OneTwoError):
    """Some items failed. `.results` holds a result or a `Failure` for each."""

    def __init__(self, message: str, results: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


_ELSEWHERE = {
    "model": "A backend chooses the model, as in ot.backend('openai:NAME').register().",
    "stream": "To stream, loop over ot.stream(...) of the call.",
}
"""Options of other libraries, and what takes their place here."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest known one, or all of them."""
    import difflib

    names = sorted(known)
    if word in _ELSEWHERE and "temperature" in names:
        return _ELSEWHERE[word]
    if nearest := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
