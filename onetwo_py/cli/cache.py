"""`onetwo cache`: inspecting, exporting and merging replay caches."""

from __future__ import annotations

import argparse
from pathlib import Path

from onetwo_py.core.caching import Cache


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    stats = actions.add_parser("stats", help="count replies and tokens by model")
    stats.add_argument("cache", metavar="CACHE", type=_existing)
    export = actions.add_parser("export", help="write a sorted, readable .jsonl recording")
    export.add_argument("cache", metavar="CACHE", type=_existing)
    export.add_argument("recording", metavar="FILE.jsonl")
    export.add_argument("--force", action="store_true", help="replace the file if it exists")
    merge = actions.add_parser("merge", help="add other caches' replies to one")
    merge.add_argument("cache", metavar="INTO", help="made if it does not exist")
    merge.add_argument("sources", metavar="FROM", nargs="+", type=_existing)


def _existing(path: str) -> str:
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {path}")
    return path


def run(args: argparse.Namespace) -> None:
    with Cache(args.cache, "use" if args.action == "merge" else "replay") as cache:
        if args.action == "merge":
            for source in args.sources:
                print(f"{source}: {cache.merge(source):,} new replies")
        elif args.action == "export":
            if Path(args.recording).exists() and not args.force:
                raise ValueError(f"{args.recording} exists. Merge into it, or add --force.")
            cache.export(args.recording)
        else:
            _print_stats(cache)


def _print_stats(cache: Cache) -> None:
    stats = cache.stats()
    width = max(map(len, ["model", *stats]))
    print(f"{'model':<{width}} {'replies':>10} {'input tokens':>14} {'output tokens':>14}")
    for model, usage in sorted(stats.items()):
        print(
            f"{model:<{width}} {usage.requests:>10,} "
            f"{usage.input_tokens:>14,} {usage.output_tokens:>14,}"
        )
