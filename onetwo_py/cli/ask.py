"""`onetwo ask`: one prompt, one streamed answer."""

from __future__ import annotations

import argparse
import sys

from onetwo_py.builtins import llm
from onetwo_py.cli import model
from onetwo_py.core.content import Chunk, Message


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", nargs="*", metavar="PROMPT", help="piped input is added after it")
    parser.add_argument("-s", "--system", metavar="TEXT", help="a system prompt")
    parser.add_argument(
        "-a", "--attach", metavar="FILE", action="append", default=[], help="an image, PDF or text"
    )
    parser.add_argument("--temperature", type=float, metavar="T")
    parser.add_argument("--max-tokens", type=int, metavar="N")
    model.add_flags(parser)


def run(args: argparse.Namespace) -> None:
    question = "\n\n".join(filter(None, [" ".join(args.prompt), _piped()]))
    if not question.strip():
        raise ValueError("There is nothing to ask. Give a prompt, or pipe one in.")
    attached = [part for path in args.attach for part in ("\n\n", Chunk.from_file(path))]
    system = [Message("system", args.system)] if args.system else []
    model.backend_from(args, temperature=args.temperature, max_tokens=args.max_tokens).register()
    model.execute(args, llm.chat([*system, Message("user", [question, *attached])]))


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise ValueError("The piped input is not UTF-8 text. Use --attach for media.") from error
