import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm
from onetwo_py.core.errors import BlockedError, CacheMissError, FormatError, TruncatedError

SAMPLES = Path(__file__).parent.parent / "samples"


@pytest.fixture(params=["run.db", "run.jsonl"])
def path(request, tmp_path):
    return tmp_path / request.param


def run(path, e, *replies, mode="use"):
    with ot.Cache(path, mode) as cache:
        return ot.run(ot.with_backend(e, FakeBackend(replies, cache=cache)))


def stored(path):
    with ot.Cache(path, "replay") as cache:
        return sum(usage.requests for usage in cache.stats().values())


def test_a_reply_comes_back_whole_and_streams_either_way(path):
    call = ot.ToolCall("f", {"x": "é\u2028"}, id="1", opaque={"gemini": {"signature": b"\0\xff"}})
    reply = ot.Reply("one two", thinking="hm", tool_calls=[call], usage=ot.Usage(1, 2))
    e = llm.chat.reply("Hi", tools=[{"name": "f"}])
    FakeBackend([reply], cache=path).register()
    assert "".join(ot.stream(e)) == "one two"
    assert run(path, e, mode="replay") == reply
    FakeBackend(cache=path).register()
    assert "".join(ot.stream(e)) == "one two"


@pytest.mark.parametrize(
    ("failure", "error"),
    [(BlockedError("no"), BlockedError), (ot.Reply("cut", finish_reason="length"), TruncatedError)],
)
def test_errors_are_never_stored(path, failure, error):
    with pytest.raises(error):
        run(path, llm.chat("Hi", temperature=0), failure)
    assert run(path, llm.chat("Hi", temperature=0), "fine") == "fine"


def test_a_miss_shows_how_the_request_differs_from_the_nearest(path):
    padding = "word " * 500
    for topic in ("cats and dogs", "the weather"):
        run(path, llm.chat(f"{padding}Tell me about {topic} today."), "ok")
    with pytest.raises(CacheMissError) as caught:
        run(path, llm.chat(f"{padding}Tell me about cats and frogs today."), mode="replay")
    removed, added = (x for x in str(caught.value).splitlines() if x.startswith(("-in", "+in")))
    assert "cats and dogs" in removed
    assert "cats and frogs" in added
    assert len(str(caught.value)) < 1500


def test_a_miss_says_when_samples_ran_out_or_the_file_is_missing(path):
    with pytest.raises(CacheMissError, match="does not exist"):
        run(path, llm.chat("Hi"), mode="replay")
    assert not path.exists()
    run(path, llm.chat("Hi"), "one")
    with pytest.raises(CacheMissError, match="more samples of it than the 1 stored"):
        run(path, ot.parallel(llm.chat("Hi"), llm.chat("Hi")), mode="replay")


WORKER = """
import os, signal, sys
from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.builtins import llm

def answer(request):
    if request.prompt == sys.argv[2]:
        os.kill(os.getpid(), signal.SIGKILL)
    return f"{request.prompt} from {os.getpid()}"

FakeBackend(answer, cache=sys.argv[1]).register()
print(flush=True)
sys.stdin.read()
ot.run(ot.map(llm.generate_text, map(str, range(40)), concurrency=4))
"""


def start(path, dies_at=""):
    command = [sys.executable, "-c", WORKER, path, dies_at]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_eight_processes_on_one_file_lose_and_share_no_sample(path):
    workers = [start(path) for _ in range(8)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    for worker in workers:
        with worker:
            assert worker.wait() == 0
    assert stored(path) == 8 * 40
    assert len(set(run(path, llm.generate_texts("7", 8), mode="replay"))) == 8


def test_after_a_kill_only_what_was_in_flight_is_paid_again(path):
    with start(path, dies_at="22") as worker:
        worker.communicate()
    assert worker.returncode == -signal.SIGKILL
    (backend := FakeBackend(lambda request: "again", cache=path)).register()
    ot.run(ot.map(llm.generate_text, map(str, range(40))))
    assert 18 <= len(backend.requests) <= 18 + 4


def test_a_kill_in_the_middle_of_a_commit_loses_nothing_older(tmp_path):
    run(path := tmp_path / "run.db", llm.chat("Hi"), "kept")
    killed = """
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("PRAGMA cache_size = 1")
db.execute("UPDATE replies SET reply = zeroblob(1000000)")
os._exit(1)"""
    subprocess.run([sys.executable, "-c", killed, path])
    assert path.with_name("run.db-journal").exists()
    assert run(path, llm.chat("Hi"), mode="replay") == "kept"


def test_a_recording_cut_in_mid_line_loses_only_that_line(tmp_path):
    path, job = tmp_path / "run.jsonl", ot.map(llm.chat, "ab")
    run(path, job, "A", "é")
    path.write_bytes(path.read_bytes().rpartition("é".encode())[0] + b"\xc3")
    assert run(path, job, "B") == run(path, job, mode="replay") == ["A", "B"]


def test_a_recording_reads_the_same_however_it_was_saved(tmp_path):
    run(path := tmp_path / "RUN.JSONL", llm.chat("Hi"), "é\nb")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert run(path, ot.map(llm.chat, ["Hi", "Bye"]), "new") == ["é\nb", "new"]
    assert stored(path) == 2


def test_a_merge_conflict_in_a_recording_is_named(tmp_path):
    run(path := tmp_path / "run.jsonl", llm.chat("Hi"), "a")
    path.write_text(path.read_text() + "<<<<<<< HEAD\n")
    with pytest.raises(FormatError, match="Line 3"):
        ot.Cache(path)


def test_another_kind_of_file_is_refused_and_left_alone(path):
    path.write_text(content := '{"question": "my data set"}\n' * 50)
    with pytest.raises(FormatError, match=path.name):
        ot.Cache(path)
    assert path.read_text() == content


def test_another_database_and_a_newer_format_are_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE people (name)")
    with pytest.raises(FormatError, match="not a onetwo_py cache"):
        ot.Cache(tmp_path / "other.db")
    ot.Cache(tmp_path / "new.db").close()
    with closing(sqlite3.connect(tmp_path / "new.db")) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("delete",)
        db.execute("PRAGMA user_version = 2")
    (tmp_path / "new.jsonl").write_text(json.dumps({"format": "onetwo_py.recording", "version": 2}))
    for name in ("new.db", "new.jsonl"):
        with pytest.raises(FormatError, match="Upgrade"):
            ot.Cache(tmp_path / name)


def test_merging_keeps_every_sample_and_is_idempotent(tmp_path):
    for name in ("a.db", "b.jsonl"):
        run(tmp_path / name, ot.parallel(llm.chat("Hi"), llm.chat("2+2", temperature=0)), name, "4")
    with ot.Cache(tmp_path / "a.db") as cache:
        assert [cache.merge(tmp_path / "b.jsonl") for _ in range(2)] == [1, 0]
    assert run(tmp_path / "a.db", ot.map(llm.chat, ["Hi"] * 2)) == ["a.db", "b.jsonl"]


def test_an_export_does_not_depend_on_the_order_of_arrival(tmp_path):
    for order in ("abc", "cba"):
        for prompt in order:
            run(tmp_path / f"{order}.db", llm.chat(prompt), prompt.upper())
        with ot.Cache(tmp_path / f"{order}.db") as cache:
            cache.export(tmp_path / f"{order}.jsonl")
    assert (tmp_path / "abc.jsonl").read_text() == (tmp_path / "cba.jsonl").read_text()
    assert run(tmp_path / "abc.jsonl", llm.chat("b"), mode="replay") == "B"


@pytest.mark.parametrize("name", ["cache-v1.db", "cache-v1.jsonl"])
def test_the_first_format_still_replays(name, tmp_path):
    job = ot.parallel(
        ot.parallel(*ot.repeat(llm.instruct("Name a colour."), 2)),
        llm.chat.reply("Weather?", tools=[{"name": "weather"}], temperature=0),
        llm.embed("cat"),
    )
    colours, reply, vector = run(shutil.copy(SAMPLES / name, tmp_path), job, mode="replay")
    assert colours == ["red", "blue"]
    assert reply.tool_calls[0].opaque == {"gemini": {"signature": b"\x00\xff"}}
    assert sum(vector) == 1
