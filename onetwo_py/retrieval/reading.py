"""Which files of a folder belong in an index, and the text of each."""

from __future__ import annotations

import io
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from onetwo_py.core.extras import require
from onetwo_py.core.secrets import named_like_secret

MAX_BYTES = 200_000_000

_PROSE = ".md .markdown .mdx .qmd .rmd .rst .txt .text .adoc .org .tex .pdf"
_CODE = """.py .pyi .pyx .js .jsx .mjs .ts .tsx .vue .svelte .c .h .cc .cpp .cxx .hpp .cu .cs .java
.kt .scala .go .rs .rb .php .swift .m .r .jl .lua .pl .sh .bash .zsh .ps1 .sql .hs .ml .ex .exs .erl
.clj .dart .zig .f90 .proto .graphql"""
_KINDS = frozenset(f"{_PROSE} {_CODE}".split())
_HASH_IS_COMMENT = (
    *_CODE.split(),
    ".yaml",
    ".yml",
    ".toml",
    ".ini",
    ".cfg",
    "makefile",
    "dockerfile",
)
_NAMES = re.compile(r"readme|licen[cs]e|copying|change(log|s)|news|install|makefile|dockerfile")
_JUNK = re.compile(r"[.~].*|node_modules|__pycache__|__macosx|site-packages|.*\.(egg-info|min\.js)")


def walk(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """Each file under `folder` in order, with the reason to leave it out, if there is one.

    Settings and data (.json, .yaml, .env and the like) are left out, as that is where keys live.
    """
    root, pending = folder.resolve(), [folder]
    ignored: set[Path] = set()
    while pending:
        path = pending.pop()
        if path is not folder and (reason := _objection(path, root, ignored)):
            yield path, reason
            continue
        try:
            inside = sorted(path.iterdir(), reverse=True)
        except OSError:  # A file; or a closed folder, which is reported when it is read.
            yield path, None
            continue
        pending += inside
        if path is folder or path / ".git" in inside:
            ignored |= _ignored_by_git(path)


def _objection(path: Path, root: Path, ignored: set[Path]) -> str | None:
    name = path.name.lower()
    if _JUNK.fullmatch(name):
        return "hidden or generated"
    if path in ignored:
        return "ignored by Git"
    if os.path.islink(path):  # noqa: PTH114 (Path's own test raises where it may not look.)
        inside = Path(os.path.realpath(path)).is_relative_to(root)
        return "a link to another part of the folder" if inside else "a link out of the folder"
    if os.path.isdir(path):  # noqa: PTH112
        marks = (os.path.lexists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))
        return "a virtual environment" if any(marks) else None
    if named_like_secret(name):
        return "named like a secret"
    if path.suffix.lower() in _KINDS or _NAMES.fullmatch(name):
        return None
    return "not prose, code or PDF"


def _ignored_by_git(folder: Path) -> set[Path]:
    listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    try:  # A repository's own fsmonitor setting names a program, which must not be run.
        command = ["git", "-c", "core.fsmonitor=false", *listing]
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return set()
    return {folder / os.fsdecode(name) for name in done.stdout.split(b"\0") if name}


def has_headings(name: str) -> bool:
    """Whether a line that starts with `#` is a heading in a file of this name."""
    return not name.lower().endswith(_HASH_IS_COMMENT)


def is_pdf(path: Path) -> bool:
    return path.suffix.lower() == ".pdf"


def read_bytes(path: Path) -> bytes:
    status = path.stat()
    if path.is_dir():
        next(path.iterdir(), None)  # Raises the reason why it could not be listed.
    if not path.is_file():
        raise ValueError("it is not a regular file")
    if status.st_size > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES // 10**6} MB; split it")
    return path.read_bytes()


def pages_of(path: Path, data: bytes) -> list[str]:
    """The text of each page of a PDF, or the one text of any other file."""
    if not is_pdf(path):
        if b"\0" not in data:
            try:
                return [io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()]
            except UnicodeDecodeError:
                pass
        raise ValueError("it is not UTF-8 text; save it as UTF-8")
    pypdf = require("pypdf", "full")
    try:
        pages = [page.extract_text() for page in pypdf.PdfReader(io.BytesIO(data)).pages]
    except Exception as error:  # A damaged PDF can raise anything.
        raise ValueError(f"it is a damaged or locked PDF ({error})") from error
    if not any(map(str.strip, pages)):
        raise ValueError("the PDF has no text; if it is a scan, run OCR on it")
    return pages
