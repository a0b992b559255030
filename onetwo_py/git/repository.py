"""Running git in the worktree around a folder."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from onetwo_py.core.errors import OneTwoError
from onetwo_py.core.files import StrPath


class GitError(OneTwoError, RuntimeError):
    """There is no worktree, nothing is staged, or git failed."""


class Repository:
    """The worktree that holds `folder`: the main one, a linked one or a submodule's."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder).expanduser().absolute()
        found = self._run("rev-parse", "--is-inside-work-tree")
        if found.stdout.strip() != b"true":
            said = found.stderr.decode(errors="replace").strip()
            why = f" Git says: {said}" if said and "not a git repository" not in said else ""
            raise GitError(
                f"{self.folder} is not in a Git worktree. Run this inside a Git repository.{why}"
            )

    def git(self, *arguments: str, given: bytes = b"", allow: int = 0) -> bytes:
        """What a git command prints. `allow` is an exit status that is no failure."""
        done = self._run(*arguments, given=given)
        if done.returncode not in (0, allow):
            raise GitError(f"git failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def path(self, name: str) -> Path:
        """Where git keeps `name`, such as "hooks", for this worktree."""
        found = self.git("rev-parse", "--git-path", name).removesuffix(b"\n")
        return (self.folder / os.fsdecode(found)).resolve()

    def _run(self, *arguments: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command = ["git", "-C", str(self.folder), "-c", "core.quotePath=false", *arguments]
        try:
            return subprocess.run(command, input=given, capture_output=True)
        except FileNotFoundError:
            raise GitError("There is no `git` on the PATH. Install Git.") from None
