"""`onetwo chat`: a conversation in the terminal."""

from __future__ import annotations

import argparse
import io
import runpy
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from onetwo_py.agents import Chat, ReadyCall, Tool
from onetwo_py.agents.transcript import starts_of_turns
from onetwo_py.cli import model
from onetwo_py.core import tracing
from onetwo_py.core.content import Chunk, Message
from onetwo_py.core.errors import OneTwoError, suggest

_FENCE = '"""'
_EXITS = ("/exit", "/quit")
_HELP = f"""\
/attach FILE   send a file with the next message
/undo          take back the last exchange
/clear         start again from the system prompt
/history       show every message
/usage         show the requests and tokens used
/save FILE     save the chat, now and after each turn
/exit          leave, as Ctrl-D does
{_FENCE}            on a line of its own, opens or closes a message of several lines
Ctrl-C stops a reply."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Type /help for the commands. Each line of piped input is a message."
    parser.add_argument("file", nargs="?", metavar="FILE", help="continue, and keep, a chat here")
    parser.add_argument("-s", "--system", metavar="TEXT", help="a system prompt")
    parser.add_argument("--tools", metavar="FILE.py", help="offer this file's @tool functions")
    parser.add_argument("--confirm", action="store_true", help="ask before each tool call")
    parser.add_argument("--temperature", type=float, metavar="T")
    parser.add_argument("--max-tokens", type=int, metavar="N")
    model.add_flags(parser)


def run(args: argparse.Namespace) -> None:
    destination, args.save_trace = args.save_trace, None  # One trace holds all the turns.
    if not destination:
        return _Terminal(args).talk()
    span = tracing.Span("chat", keep=True)
    try:
        with span:
            _Terminal(args).talk()
    finally:
        span.trace.save(destination)


class _Terminal:
    """The chat, where it is kept, and what waits to be sent. Replies alone go to stdout."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.file = args, args.file
        self.attached: list[Chunk | str] = []
        self.interactive = sys.stdin.isatty()
        options = {"temperature": args.temperature, "max_tokens": args.max_tokens}
        setup: dict[str, Any] = {
            "backend": model.backend_from(args, **options),
            "tools": _tools_in(args.tools) if args.tools else (),
            "approve": self._approve,
        }
        if not (self.file and Path(self.file).expanduser().exists()):
            self.chat = Chat(args.system, **setup)
            return
        self.chat = Chat.load(self.file, **setup)
        if args.system and self.chat.history[:1] != [Message("system", args.system)]:
            raise ValueError(f"{self.file} began with another system prompt. Leave out --system.")

    def talk(self) -> None:
        if self.interactive:
            with suppress(ImportError):
                import readline  # noqa: F401  # Importing it gives `input` editing and history.
            earlier = f", after {len(self.chat.history)} messages" * bool(self.chat.usage.requests)
            _note(f"Talking with {self.chat.backend!r}{earlier}. Type /help, or /exit to leave.")
        elif isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
        while (line := self._read("> ")) is not None and line.strip().lower() not in _EXITS:
            try:
                self._handle(line)
            except (KeyboardInterrupt, OneTwoError, OSError, ValueError) as error:
                if not self.interactive or isinstance(error, BrokenPipeError):
                    raise
                _note(f"onetwo: {error}" if isinstance(error, Exception) else "Stopped.")

    def _read(self, prompt: str) -> str | None:
        if not self.interactive:
            try:
                line = sys.stdin.readline()
            except UnicodeDecodeError as error:
                raise ValueError("The piped input is not UTF-8 text. Save it as UTF-8.") from error
            return line.removesuffix("\n") if line else None
        with suppress(EOFError):
            return input(prompt)
        _note("")
        return None

    def _block(self) -> str:
        lines = []
        while (line := self._read("… ")) is not None and line.strip() != _FENCE:
            lines.append(line)
        return "\n".join(lines)

    def _handle(self, line: str) -> None:
        word, _, argument = line.strip().partition(" ")
        before = self.chat.history[:]
        try:
            if word[:1] == "/" and word[1:].isalpha():
                self._obey(word[1:].lower(), argument.strip())
            elif (text := self._block() if line.strip() == _FENCE else line).strip():
                model.execute(self.args, self.chat(Message("user", [text, *self.attached])))
                self.attached = []
        finally:
            if self.file and self.chat.history != before and not self.args.preview:
                self.chat.save(self.file)

    def _obey(self, command: str, argument: str) -> None:
        chat = self.chat
        match command:
            case "attach" | "save" if not argument:
                raise ValueError(f"Name a file, as in /{command} FILE.")
            case "attach":
                self.attached += ["\n\n", Chunk.from_file(argument)]
            case "save" if argument != self.file and Path(argument).expanduser().exists():
                raise ValueError(f"{argument} exists. Choose another name.")
            case "save":
                chat.save(argument)
                self.file = argument
            case "undo":
                del chat.history[max(starts_of_turns(chat.history), default=len(chat.history)) :]
            case "clear":
                chat.trim(0)
            case "history":
                print(chat)
            case "usage":
                _note(str(chat.usage))
            case "help":
                _note(_HELP)
            case _:
                known = ["attach", "undo", "clear", "history", "usage", "save", "exit", "help"]
                raise ValueError(f"There is no command /{command}. {suggest(command, known)}")

    def _approve(self, call: ReadyCall) -> bool:
        _note(f"→ {call}")
        if not self.args.confirm:
            return True
        return (self._read("Run it? [y/N] ") or "").strip().lower() in ("y", "yes")


def _tools_in(path: str) -> list[Tool[..., Any]]:
    file = Path(path).expanduser().resolve(strict=True)
    sys.path.insert(0, str(file.parent))  # As when Python runs it, so that its imports work.
    found = [value for value in runpy.run_path(str(file)).values() if isinstance(value, Tool)]
    if not found:
        raise ValueError(f"{path} has no tools. Mark its functions with @tool.")
    return found


def _note(text: str) -> None:
    print(text, file=sys.stderr)
