"""Recognising the files that must not go to a model unless the user names them."""

from __future__ import annotations

import re

_NAME = re.compile(
    r"(.*[-_. ])?(secrets?|credentials?|passwords?|api[-_ ]?keys?)\.(?!md$|rst$|pdf$)\w+"
    r"|(.*[-_. ])?(tokens?|keys?)\.txt|local_settings\.py",
    re.IGNORECASE,
)
# Documentation is full of "sk-xxxx" and "user:password@", and has to stay readable.
_RANDOM = r"(?=[\w-]{0,80}[a-z])(?=[\w-]{0,80}[A-Z0-9])"
_PLACEHOLDER = r"(?i:(my|your)?[-_]?(password|passwd|secret)|x+|\*+)@"
# Each is searched for alone, since a literal start is found many times faster than a choice.
_CONTENTS = [
    re.compile(pattern)
    for pattern in (
        r"PRIVATE KEY(?: BLOCK)?-----[\s\S]{0,200}?[A-Za-z0-9+/]{40}",
        rf"sk-(?<![A-Za-z]sk-){_RANDOM}[\w-]{{28}}",
        rf"k_live_{_RANDOM}\w{{24}}",
        rf"gh[pousr]_{_RANDOM}[A-Za-z0-9]{{36}}",
        rf"github_pat_{_RANDOM}\w{{28}}",
        rf"glpat-{_RANDOM}[\w-]{{20}}",
        rf"hf_{_RANDOM}[A-Za-z0-9]{{30}}",
        rf"xox[abp]-{_RANDOM}[\w-]{{28}}",
        r"AIza[\w-]{35}",
        r"A[KS]IA(?![A-Z0-9]{9}EXAMPLE)[A-Z0-9]{16}\b",
        rf"://[^\s:/@]{{0,100}}:(?!{_PLACEHOLDER})[^\s/@$<{{]{{8,200}}@",
    )
]


def named_like_secret(name: str) -> bool:
    """Whether a text or source file of this name is where people keep passwords and keys."""
    return _NAME.fullmatch(name) is not None


def holds_secret(text: str) -> bool:
    """Whether `text` has a private key, a token of a well-known form, or a password in a URL."""
    return any(pattern.search(text) for pattern in _CONTENTS)
