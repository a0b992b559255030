"""The `prepare-commit-msg` hook.

The script is the same everywhere, and the command that it runs is in the repository's own config.
So a hooks folder that is committed, or shared by many repositories, sends nobody else's changes.
"""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from onetwo_py.core.files import StrPath, write_atomically
from onetwo_py.git.repository import GitError, Repository

_KEY = "onetwo.hook"
_SCRIPT = f"""\
#!/bin/sh
# Drafts commit messages (onetwo_py hook, version 1). Remove it with `onetwo git hooks --uninstall`.
case "$2" in "" | template) ;; *) exit 0 ;; esac
compose=$(git config --local --get {_KEY}) || exit 0
(eval "$compose"' --into "$1"') || echo "onetwo: no message was drafted." >&2
exit 0
"""
_SCISSORS = re.compile(rb"^\S+ -+ >8 -+\r?$", re.MULTILINE)


def install_hook(path: StrPath = ".", flags: Sequence[str] = ()) -> Path:
    """Has `git commit` draft its message with `onetwo git compose` and `flags`. Gives the hook.

    >>> install_hook(flags=["--model", "local"])
    """
    repository = Repository(path)
    hook = _hook(repository)
    # An editor has another PATH, so Python is named in full; -P keeps the worktree's modules out.
    command = shlex.join([sys.executable, "-P", "-m", "onetwo_py.cli", "git", "compose", *flags])
    if os.path.lexists(hook) and not _is_ours(hook):
        raise GitError(
            f"{hook} is another hook, and was left alone. To use both, add this line to it: "
            f'{command} --into "$1" || true'
        )
    write_atomically(hook, _SCRIPT)
    hook.chmod(hook.stat().st_mode | 0o111)
    repository.git("config", "--local", _KEY, command)
    return hook


def uninstall_hook(path: StrPath = ".") -> Path | None:
    """Removes the hook and gives its path, or `None` if there was none. Another hook stays."""
    repository = Repository(path)
    repository.git("config", "--local", "--unset-all", _KEY, allow=5)  # 5: it was not set.
    if not _is_ours(hook := _hook(repository)):
        return None
    hook.unlink()
    return hook


def has_message(file: Path) -> bool:
    """Whether a commit's message file holds more than comments, a sign-off and a verbose diff."""
    text = _SCISSORS.split(file.read_bytes())[0]
    text = Repository(".").git("stripspace", "--strip-comments", given=text)
    return any(line and not line.startswith(b"Signed-off-by: ") for line in text.splitlines())


def _hook(repository: Repository) -> Path:
    return repository.path("hooks") / "prepare-commit-msg"


def _is_ours(hook: Path) -> bool:
    return hook.is_file() and hook.read_text(encoding="utf-8", errors="replace") == _SCRIPT
