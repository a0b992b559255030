"""`onetwo sheet`: making, running and showing a Markdown chat sheet."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from onetwo_py.cli import model
from onetwo_py.core.files import write_atomically

_TURNS = "# System\n\n# User\n\n"


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    new = actions.add_parser("new", help="write an empty sheet")
    new.add_argument("file", metavar="FILE")
    new.add_argument("-m", "--model", help="the model to name in its front matter")
    for name, summary in (
        ("run", "run its code, send it, and stream the reply into it"),
        ("show", "run its code, print the request, and send nothing"),
    ):
        action = actions.add_parser(name, help=summary, description=summary.capitalize() + ".")
        action.add_argument("file", metavar="FILE")
        model.add_flags(action)


def run(args: argparse.Namespace) -> None:
    from onetwo_py.sheets.running import submit
    from onetwo_py.sheets.settings import write_front_matter
    from onetwo_py.sheets.sheet import Choice

    file = Path(args.file)
    if args.action == "new":
        if file.exists():
            raise ValueError(f"{file} exists. Choose another name, or run it.")
        write_atomically(file, write_front_matter(args.model, {}) + _TURNS)
        return
    if not file.is_file():
        raise ValueError(f"There is no file {file}. Make one with `onetwo sheet new {file}`.")
    flags = {"base_url": args.base_url, "cache": args.cache}
    settings = {name: value for name, value in flags.items() if value is not None}
    args.preview |= args.action == "show"
    default = os.environ.get("ONETWO_MODEL") or "local"
    model.execute(args, submit(file, Choice(args.model, default, settings)))
