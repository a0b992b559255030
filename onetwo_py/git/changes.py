"""The staged change as text that fits a budget, with no secret, lock file or binary in it."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onetwo_py.core.secrets import holds_secret, named_like_secret
from onetwo_py.git.repository import GitError, Repository

_BYTES_PER_TOKEN = 4
_LEAST_PER_FILE = 300
"""Fewer bytes of a diff than this say no more than the file's name does."""

# Users' settings must not change the form of a diff, and a textconv filter may decrypt a file.
_DIFF = (
    *("diff", "--cached", "--no-ext-diff", "--no-textconv", "--no-color", "--no-relative"),
    *("--find-renames", "--submodule=short", "--ignore-submodules=none"),
)
_PATCH = ("--unified=3", "--irreversible-delete", "--src-prefix=a/", "--dst-prefix=b/")
_VERBS = {"A": "added", "D": "deleted", "R": "renamed"}


def _names(globs: str) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(f"*/{glob}") for glob in globs.split()), re.I)


_SECRET = "may hold a secret"
_WITHHELD = {
    _SECRET: _names(
        "*.env .env.* .env-* .env_* .envrc .dev.vars *.pem *.key *.p8 *.p12 *.pfx *.jks *.keystore "
        "*.ppk *.kdbx *.ovpn id_rsa* id_dsa* id_ecdsa* id_ed25519* .ssh/* .aws/* .gnupg/* "
        ".kube/config kubeconfig* .docker/config.json .netrc _netrc .npmrc .pypirc .pgpass "
        "*htpasswd .git-credentials *.tfvars *.tfvars.json *.tfstate *.tfstate.* *.secret secrets "
        "credentials secrets/* .secrets* *secret*.json *secret*.y*ml *secret*.toml *secret*.txt "
        "*secret*.ini *credential*.json *credential*.y*ml *credential*.toml *credential*.csv "
        "*service?account*.json"
    ),
    "lock file": _names(
        "*.lock *.lockb *.lockfile *-lock.json *-lock.y*ml *.lock.json *.lock.hcl go.sum "
        "npm-shrinkwrap.json Package.resolved pylock*.toml"
    ),
    "generated": _names("*.min.js *.min.css *.js.map *.css.map"),
}


@dataclass(frozen=True, slots=True)
class Change:
    """The names of the `unshown` files, the `diff`, and why each file was `left_out` or cut."""

    unshown: str
    diff: str
    left_out: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class _File:
    status: str
    paths: tuple[str, ...]
    is_binary: bool

    @property
    def name(self) -> str:
        return _printed(self.paths[-1])

    @property
    def withheld(self) -> str | None:
        if any(named_like_secret(path.rpartition("/")[2]) for path in self.paths):
            return _SECRET
        for reason, names in _WITHHELD.items():
            if any(names.match(f"/{path}") for path in self.paths):
                return reason
        return "binary" if self.is_binary else None

    @property
    def header(self) -> bytes:
        return os.fsencode(f"a/{self.paths[0]} b/{self.paths[-1]}")


def staged(repository: Repository, budget: int) -> Change:
    """What is staged, in about `budget` tokens. Small diffs go whole; large ones share the rest."""
    files = list(_files(repository))
    if not files:
        raise GitError("Nothing is staged. Stage a change with `git add`.")
    if conflicts := [file.name for file in files if file.status == "U"]:
        raise GitError(f"{conflicts[0]} has a conflict. Resolve it, and stage it with `git add`.")
    room = budget * _BYTES_PER_TOKEN
    left_out = {file.name: reason for file in files if (reason := file.withheld)}
    readable = [file for file in files if file.name not in left_out]
    chosen = readable[: room * 3 // 4 // _LEAST_PER_FILE]
    left_out |= {file.name: "over the budget" for file in readable[len(chosen) :]}
    patches = _patches(repository, chosen)
    for name, patch in patches.items():
        if holds_secret(patch.decode(errors="replace")):
            left_out[name] = _SECRET

    listing = _listing([file for file in files if file.name in left_out], room // 4)
    room -= len(listing.encode())
    waiting = sorted(patches.keys() - left_out.keys(), key=lambda name: (len(patches[name]), name))
    for index, name in enumerate(waiting):
        share = room // (len(waiting) - index)
        if len(patches[name]) > share:
            patches[name] = _cut(patches[name], share)
            left_out[name] = "cut to fit the budget"
        room -= len(patches[name])
    sent = set(waiting)
    diff = b"".join(patch for name, patch in patches.items() if name in sent)
    return Change(listing, diff.decode(errors="replace").replace("\r\n", "\n"), left_out)


def _files(repository: Repository) -> Iterator[_File]:
    printed = repository.git(*_DIFF, "--raw", "--numstat", "-z")
    fields = iter(os.fsdecode(printed).split("\0")[:-1])
    statuses = {}
    for field in fields:
        if field.startswith(":"):
            status = field.rpartition(" ")[2][0]
            statuses[tuple(next(fields) for _ in range(1 + (status in "RC")))] = status
        else:
            added, _, path = field.split("\t", 2)
            paths = (path,) if path else (next(fields), next(fields))
            yield _File(statuses[paths], paths, is_binary=added == "-")


def _patches(repository: Repository, files: list[_File]) -> dict[str, bytes]:
    if not files:
        return {}
    paths = [f":(top,literal){path}" for file in files for path in file.paths]
    printed = repository.git(*_DIFF, *_PATCH, "--", *paths)
    names = {file.header: file.name for file in files}
    patches: dict[str, bytes] = {}
    for patch in (b"\n" + printed).split(b"\ndiff --git ")[1:]:
        header = patch.partition(b"\n")[0]
        if b'"' in header:  # Git quotes odd names as C does.
            header = re.sub(rb'\\(?:[0-7]{3}|.)|"', _unquoted, header)
        # A path also matches all that is under it, where a folder has taken a file's place.
        if name := names.get(header):
            patch = re.sub(rb"\nindex \w+\.\.\w+[ \d]*", b"", patch.removesuffix(b"\n"), count=1)
            patches[name] = patches.get(name, b"") + b"diff --git " + patch + b"\n"
    return patches


def _unquoted(found: re.Match[bytes]) -> bytes:
    return found[0].decode("unicode_escape").encode("latin-1") if found[0] != b'"' else b""


def _cut(patch: bytes, size: int) -> bytes:
    kept = patch[: size - 40]
    kept = kept[: kept.rfind(b"\n")] if b"\n" in kept[-200:] else kept
    return kept + b"\n[%d more bytes are left out]\n" % (len(patch) - len(kept))


def _listing(files: list[_File], room: int) -> str:
    # Given more than the names, a small model writes about these files and not about the diff.
    lines: list[str] = []
    for file in files:
        line = f"{' -> '.join(map(_printed, file.paths))} ({_VERBS.get(file.status, 'changed')})"
        room -= len(line.encode()) + 2
        if room < 0:
            lines.append(f"and {len(files) - len(lines):,} more files")
            break
        lines.append(line)
    return f"Also staged, and not shown: {', '.join(lines)}" if lines else ""


def _printed(path: str) -> str:
    return path if path.isprintable() else ascii(path)
