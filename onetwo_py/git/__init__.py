"""Commit messages for what is staged, and a hook that drafts them."""

from onetwo_py.git.commits import Commit, compose
from onetwo_py.git.hooks import install_hook, uninstall_hook
from onetwo_py.git.repository import GitError

__all__ = ["Commit", "GitError", "compose", "install_hook", "uninstall_hook"]
