"""`onetwo trace`: a saved trace as a tree, as a page, or beside another."""

from __future__ import annotations

import argparse
from pathlib import Path

from onetwo_py.core.tracing import Trace
from onetwo_py.core.views.text import write_outcome


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a trace that was saved as .json")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--html",
        nargs="?",
        const="",
        metavar="PAGE",
        help="write the page (default: beside FILE, ending in .html)",
    )
    instead.add_argument(
        "--requests", action="store_true", help="print each request and its reply in full"
    )
    instead.add_argument(
        "--diff",
        metavar="LATER",
        help="print what changed in a later trace; exit 1 if anything did",
    )


def run(args: argparse.Namespace) -> int:
    trace = Trace.load(args.file)
    if args.diff:
        print(changes := trace.diff(Trace.load(args.diff)))
        return 1 if changes else 0
    if args.html is not None:
        page = Path(args.html or Path(args.file).with_suffix(".html"))
        if page.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"A page's name ends in .html, and {page} does not.")
        trace.save(page)
        print(page)
    elif args.requests:
        for span in trace.walk():
            if span.request:
                print(span.request, "── reply", write_outcome(span), sep="\n", end="\n\n")
    else:
        print(trace)
    return 0
