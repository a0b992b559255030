"""Runs every benchmark, or those named, each in its own process, and prints Markdown tables."""

import subprocess
import sys
from pathlib import Path

topics = sys.argv[1:] or sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)
failed = []
for topic in topics:
    print(
        f"\n## {topic.capitalize()}\n\n| What | Measured | Target | |\n|---|---|---|---|",
        flush=True,
    )
    if subprocess.run([sys.executable, "-m", f"benchmarks.bench_{topic}"]).returncode:
        failed.append(topic)
sys.exit(f"These did not finish: {', '.join(failed)}" if failed else 0)
