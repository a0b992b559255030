"""The flags of every subcommand that calls a model, and running under them."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, TypeVar

from onetwo_py.backends import backend
from onetwo_py.core import running, streaming, tracing
from onetwo_py.core.views.text import printable

if TYPE_CHECKING:
    from onetwo_py.backends import Backend

T = TypeVar("T")


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group("model")
    flags.add_argument(
        "-m",
        "--model",
        help="openai:NAME, gemini:NAME, local:NAME or echo (default: $ONETWO_MODEL, else local)",
    )
    flags.add_argument("--base-url", metavar="URL", help="a server other than the provider's own")
    flags.add_argument("--cache", metavar="FILE", help="replay from, and record to, this file")
    flags.add_argument("--preview", action="store_true", help="print the request and send nothing")
    flags.add_argument("--trace", action="store_true", help="print the trace to standard error")
    flags.add_argument("--save-trace", metavar="FILE", help="save the trace as .json or .html")


def backend_from(args: argparse.Namespace, **settings: Any) -> Backend:
    """The backend that the flags name."""
    flags = {"base_url": args.base_url, "cache": args.cache}
    name = args.model or os.environ.get("ONETWO_MODEL") or "local"
    return backend(name, **settings, **{k: v for k, v in flags.items() if v is not None})


def execute(args: argparse.Namespace, e: Awaitable[T], *, stream: bool = True) -> T | None:
    """Runs `e`, printing its text as it comes; or with `--preview`, prints its request instead."""
    if args.preview:
        print(running.preview(e))
        return None
    finish = _print_stream if stream else running.run
    if not (args.trace or args.save_trace):
        return finish(e)
    span = tracing.Span("run", keep=True)
    try:
        with span:
            return span.gives(finish(e))
    finally:
        if args.trace:
            print(span.trace, file=sys.stderr)
        if args.save_trace:
            span.trace.save(args.save_trace)


def shown(text: str) -> str:
    """Text for standard output: exact in a pipe, and with nothing that a terminal would obey."""
    return printable(text) if sys.stdout.isatty() else text


def _print_stream(e: Awaitable[T]) -> T:
    pieces, last = streaming.stream(e), "\n"
    try:
        for last in pieces:
            print(shown(last), end="", flush=True)
    finally:
        if not last.endswith("\n"):
            print()
    return pieces.result
