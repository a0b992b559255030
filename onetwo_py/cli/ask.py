"""`onetwo ask`: one prompt, one streamed answer."""

from __future__ import annotations

import argparse
import sys
import warnings
from pathlib import Path

from onetwo_py.builtins import llm
from onetwo_py.cli import model
from onetwo_py.core.content import Chunk, Message
from onetwo_py.core.views.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", nargs="*", metavar="PROMPT", help="piped input is added after it")
    parser.add_argument("-s", "--system", metavar="TEXT", help="a system prompt")
    parser.add_argument(
        "-a", "--attach", metavar="FILE", action="append", default=[], help="an image, PDF or text"
    )
    parser.add_argument(
        "-d",
        "--docs",
        metavar="PATH",
        action="append",
        default=[],
        help="answer from this file or folder, and list the sources",
    )
    parser.add_argument("--index", metavar="FILE", help="keep the --docs here, or answer from here")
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
    asked = Message("user", [question, *attached])
    if args.docs or args.index:
        _answer_from_documents(args, asked)
    else:
        model.execute(args, llm.chat([*system, asked]))


def _answer_from_documents(args: argparse.Namespace, asked: Message) -> None:
    """The answer goes to standard output, and the sources to standard error."""
    from onetwo_py.agents.query_bot import SYSTEM_PROMPT, Answer, QueryBot
    from onetwo_py.retrieval import Index, LeftOutWarning

    paths = [Path(path).expanduser() for path in args.docs or [args.index]]
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {str(path)!r}.")

    async def answer(index: Index) -> Answer:
        if args.docs:
            with warnings.catch_warnings(action="ignore", category=LeftOutWarning):
                report = await index.add(paths, prune=True)
            for problem in report.problems:
                print("onetwo:", printable(problem), file=sys.stderr)
        if not index.chunk_count:
            raise ValueError(
                f"Found no text to read in {', '.join(map(str, paths))}. Of a folder, only prose, "
                "code and PDFs are read: name any other file with its own --docs."
            )
        return await QueryBot(index, args.system or SYSTEM_PROMPT)(asked)

    with Index(args.index) as index:
        if result := model.execute(args, answer(index)):
            cited = [f"[{n}] {printable(hit.citation)}" for n, hit in enumerate(result.sources, 1)]
            print("", *cited or ["No passage matched the question."], sep="\n", file=sys.stderr)


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n")
    except UnicodeDecodeError as error:
        raise ValueError("The piped input is not UTF-8 text. Use --attach for media.") from error
