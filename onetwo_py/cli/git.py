"""`onetwo git`: a commit message for what is staged, and the hook that drafts one."""

from __future__ import annotations

import argparse
import asyncio
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from onetwo_py import git
from onetwo_py.cli import model
from onetwo_py.git.commits import BUDGET
from onetwo_py.git.hooks import has_message

_HOOK_SECONDS = 60
_NAMED = 10


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    compose = actions.add_parser("compose", help="print a message for the staged change")
    compose.add_argument(
        "--into", metavar="FILE", type=Path, help="add it to this message file, if that has none"
    )
    hooks = actions.add_parser("hooks", help="have `git commit` draft its message")
    hooks.add_argument("--uninstall", action="store_true", help="remove the hook")
    hooks.add_argument("-m", "--model", help="the model for drafts (default: $ONETWO_MODEL)")
    hooks.add_argument("--base-url", metavar="URL", help="a server other than the provider's own")
    for action, timeout in ((compose, None), (hooks, _HOOK_SECONDS)):
        action.add_argument(
            "--budget", type=int, metavar="N", help=f"tokens of diff to send (default: {BUDGET})"
        )
        action.add_argument(
            "--timeout",
            type=float,
            default=timeout,
            metavar="SECONDS",
            help=f"how long to wait for the message (default: {timeout or 'no limit'})",
        )
    model.add_flags(compose)


def run(args: argparse.Namespace) -> None:
    if args.action == "compose":
        _compose(args)
    elif args.uninstall:
        hook = git.uninstall_hook()
        print(f"Removed {hook}" if hook else "No onetwo hook is installed here.")
    else:
        _install(args)


def _install(args: argparse.Namespace) -> None:
    # The model is settled now, since an editor that commits does not have this shell's variables.
    args.model, args.cache = args.model or os.environ.get("ONETWO_MODEL") or "local", None
    model.backend_from(args)  # A wrong name fails here, and not at every commit.
    given = {name: getattr(args, name) for name in ("model", "base_url", "budget", "timeout")}
    flags = [f"--{k.replace('_', '-')}={v}" for k, v in given.items() if v is not None]
    print(f"Installed {git.install_hook(flags=flags)}, which drafts with {args.model}")


def _compose(args: argparse.Namespace) -> None:
    async def compose() -> git.Commit:
        try:
            async with asyncio.timeout(args.timeout):
                return await git.compose(budget=BUDGET if args.budget is None else args.budget)
        except TimeoutError:
            raise TimeoutError(f"No message came within --timeout {args.timeout:g}.") from None

    if args.into and has_message(args.into):
        return
    model.backend_from(args).register()
    if (commit := model.execute(args, compose(), stream=False)) is None:
        return
    if commit.left_out:
        print(f"onetwo: not sent in full: {_listed(commit.left_out)}", file=sys.stderr)
    if args.into:
        args.into.write_bytes(f"{commit}\n".encode() + args.into.read_bytes())
    else:
        print(commit)


def _listed(left_out: Mapping[str, str]) -> str:
    named = [f"{name} ({reason})" for name, reason in left_out.items()]
    return ", ".join(named[:_NAMED] + [f"and {len(named) - _NAMED:,} more"] * (len(named) > _NAMED))
