"""Chat sheets: reading, writing and running in time linear in their size."""

import tempfile
from pathlib import Path

from markdown_it import MarkdownIt

from benchmarks.harness import compare, duration, race, report
from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.ot import Message, Thinking, ToolCall, ToolResult
from onetwo_py.sheets import read_chat_sheet, run_chat_sheet, write_chat_sheet

SMALL, LARGE = 250, 4000
MOST_GROWTH = 1.5
"""How much more a turn may cost in the large sheet than in the small one."""

ANSWER = """## Result {n}

The *short* answer is in `table[{n}]`; see [the notes](https://example.com/{n}).

1. Load the data.
2. Filter it:
   ```python
   rows = [row for row in table if row.id == {n}]
   ```

> It takes a moment, and needs no network.
"""


def conversation(turns):
    """A question and an answer for each two turns. Every fifth answer uses a tool."""
    for n in range(turns // 2):
        yield Message("user", f"What does row {n} of the table say, and why?")
        if n % 5 == 0:
            yield Message(
                "assistant", [Thinking("Look it up."), ToolCall("row", {"n": n}, f"c{n}")]
            )
            yield Message("tool", ToolResult(f"c{n}", f'{{"id": {n}}}', "row"))
        yield Message("assistant", ANSWER.format(n=n))


def jobs(folder, turns):
    messages, path = list(conversation(turns)), folder / f"{turns}.md"
    write_chat_sheet(messages, path)
    assert read_chat_sheet(path).history == messages
    backend = FakeBackend(lambda request: ANSWER.format(n=0))
    return {
        "read": lambda: read_chat_sheet(path),
        "write": lambda: write_chat_sheet(messages, folder / f"{turns}-written.md"),
        "run": lambda: ot.run(run_chat_sheet(path, backend=backend)),
    }


def main(folder):
    sheets = [jobs(folder, turns) for turns in (SMALL, 1000, LARGE)]
    for name in sheets[0]:
        small, middle, large = race(*(sheet[name] for sheet in sheets), rounds=3)
        growth = (large / LARGE) / (small / SMALL)
        found = f"{duration(middle)}; a turn at {LARGE:,} costs {growth:.2f}x one at {SMALL}"
        report(f"{name} a sheet of 1,000 turns", found, f"{MOST_GROWTH}x", growth <= MOST_GROWTH)
    text, parser = (folder / "1000.md").read_text(encoding="utf-8"), MarkdownIt()
    ours, bare = race(sheets[1]["read"], lambda: parser.parse(text), rounds=3)
    compare("read a sheet of 1,000 turns", ours, "markdown-it-py's parse alone", bare)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
