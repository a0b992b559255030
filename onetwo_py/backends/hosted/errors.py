"""Telling apart a provider's failures: which error each is, and whether to try again."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from onetwo_py.core.content import Reply
from onetwo_py.core.errors import (
    AuthError,
    BackendError,
    BlockedError,
    ContextLengthError,
    NotConfiguredError,
    QuotaError,
    RateLimitError,
    TruncatedError,
)

# Each is looked for in the whole error, since servers differ in which field says it.
_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|_spend_limit_exceeded"
    r'|organization_usage_limit_exceeded|"quotaId": "[^"]*PerDay|"quotaValue": "0"'
    r"|limit: 0(?![\d.])"
)
_CONTEXT = re.compile(
    r"context_length_exceeded|maximum (context|input|model) length"
    r"|exceeds? the (available )?context"
    r"|exceeds the maximum number of tokens|prompt is too long|is too large to process"
    r"|request too large",
    re.IGNORECASE,
)
_BLOCKED = re.compile(r'"(invalid_prompt|content_filter|bio_policy|\w+_policy_violation)"|flagged')
_STATUS_OF_CODE = {
    "rate_limit_exceeded": 429,
    "slow_down": 429,
    "server_error": 500,
    "server_is_overloaded": 503,
    "overloaded_error": 529,
}
_NETWORK_PACKAGES = frozenset({"httpx", "httpx2", "httpcore2", "aiohttp", "anyio"})
_NETWORK_CLASSES = frozenset({"OSError", "APIConnectionError", "TransportError"})


class UnknownModelError(BackendError, NotConfiguredError):
    """The server has no such model, or no such API."""

    fatal = True


def refusal(status: int | None, body: Any, headers: Mapping[str, str]) -> BackendError:
    """The error for what a server said. `status` is `None` if that came inside a success."""
    error = _unwrap(body)
    if status is None:
        code = str(error.get("code") or error.get("type"))
        status = int(code) if code.isdecimal() else _STATUS_OF_CODE.get(code)
    whole = json.dumps(error, default=str)
    wait = _retry_after(error, headers)
    order = headers.get("x-should-retry")
    kind, advice, passing = BackendError, "Correct the request.", False
    if _QUOTA.search(whole) or (status == 402 and wait is None):
        kind, advice = QuotaError, "The quota or credit is spent: add to it, or wait for its reset."
    elif _CONTEXT.search(whole):
        kind, advice = ContextLengthError, "Shorten the prompt."
    elif status in (None, 400, 403) and _BLOCKED.search(whole):
        kind, advice = BlockedError, "Reword the prompt."
    elif status in (401, 403) or "API_KEY_INVALID" in whole:
        kind, advice = AuthError, "Check the key, and that it may use this model."
    elif status == 404 or error.get("code") == "model_not_found":
        kind, advice = UnknownModelError, "Check the model's name, and base_url if you set one."
    elif status in (402, 429):
        passing = order != "false"
        kind, advice = RateLimitError if passing else BackendError, "Send less, or try later."
    elif status is None or status in (408, 409) or status >= 500:
        advice, passing = "Try again later.", status not in (None, 501)
    elif status < 400:
        advice = (
            "Redirects are not followed, since they would take the key along. Correct base_url."
        )
    said = error.get("message") or error.get("detail") or whole
    request_id = f" (request {headers['x-request-id']})" if "x-request-id" in headers else ""
    return kind(
        f"answered {status or 'with an error'}{request_id}: {_excerpt(said)} {advice}",
        status=status,
        retryable=passing if order is None or kind is not BackendError else order == "true",
        retry_after=wait,
    )


def unreadable(body: object, cause: BaseException | None = None) -> BackendError:
    if isinstance(cause, json.JSONDecodeError):
        if cause.doc.lstrip().startswith("{"):
            return ended_early()
        body = cause.doc
    return BackendError(
        f"sent something that is no reply of this API: {_excerpt(body, 200)} "
        "Check base_url, and that no proxy or sign-in page is in the way."
    )


def ended_early() -> BackendError:
    return BackendError("ended its reply early. Run it again.", retryable=True)


def cut_short(reason: object, reply: Reply) -> TruncatedError:
    return TruncatedError(
        f"The provider cut the reply off ({reason}). Ask for less at once, or lower "
        "reasoning_effort. What arrived is in .text.",
        reply,
    )


def blocked(what: str, reason: object) -> BlockedError:
    return BlockedError(f"blocked the {what}: {_excerpt(reason)} Reword the prompt.")


def from_network(error: BaseException) -> BackendError | None:
    """The error for a failed connection. Its class is told by name, so that nothing is imported."""
    if not any(
        kind.__name__ in _NETWORK_CLASSES or kind.__module__.partition(".")[0] in _NETWORK_PACKAGES
        for kind in type(error).__mro__
    ):
        return None
    cause = error.__cause__ or error
    return BackendError(
        f"could not be reached, or hung up: {_excerpt(str(cause) or type(cause).__name__)} "
        "Check the network, and that the server is running.",
        retryable=True,
    )


def _unwrap(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    return body if isinstance(body, dict) else {"message": body or "(nothing)"}


def _excerpt(said: object, limit: int = 600) -> str:
    """Text on one line, cut between words: a key that is cut in two could not be hidden."""
    text = said.decode(errors="replace") if isinstance(said, bytes) else str(said)
    if len(text) > limit:
        text = re.sub(r"[\w.~+/=-]*$", "", text[:limit]) + "..."
    text = " ".join(text.split()) or "(nothing)"
    return text if text.endswith((".", "!", "?")) else f"{text}."


def _retry_after(error: Mapping[str, Any], headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    def in_details() -> float:
        delay = next(entry["retryDelay"] for entry in error["details"] if "retryDelay" in entry)
        return float(delay.removesuffix("s")) + 1  # Google rounds it down.

    readers: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
        in_details,
    )
    for read in readers:
        with suppress(LookupError, ValueError, TypeError, AttributeError, StopIteration):
            if math.isfinite(seconds := read()):
                return max(seconds, 0)
    return None
