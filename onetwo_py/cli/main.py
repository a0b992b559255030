"""The entry point. It loads only the subcommand that was named, so that `--help` is instant."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys

from onetwo_py import __version__

_COMMANDS = {
    "ask": "answer a prompt, with any piped input",
    "chat": "talk with a model in the terminal",
    "sheet": "make, run or show a Markdown chat sheet",
    "git": "write commit messages",
    "trace": "show a saved trace",
    "cache": "inspect, export or merge replay caches",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str):  # type: ignore[no-untyped-def]  # `typing` is slow to import.
        self.exit(2, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def main(argv: list[str] | None = None) -> int:
    """Runs a command line, and gives its exit status."""
    words = sys.argv[1:] if argv is None else argv
    parser = _Parser(prog="onetwo", description="Run prompts on any model, and see what is sent.")
    parser.add_argument("--version", action="version", version=f"onetwo {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if words[:1] == [name]:
            command = importlib.import_module(f"onetwo_py.cli.{name}")
            command.configure(subparser)
    args = parser.parse_args(words)

    from onetwo_py.core.errors import OneTwoError

    if isinstance(sys.stdout, io.TextIOWrapper):  # A reply may hold what the locale cannot.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return command.run(args) or 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OneTwoError, OSError, ValueError) as error:
        from onetwo_py.core.views.text import printable

        print("onetwo:", printable(" ".join(str(error).split())), file=sys.stderr)
        return 1
