"""Adding files and folders: what goes in, what stays out, and what happens the second time."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from onetwo_py import ot
from onetwo_py.backends import FakeBackend
from onetwo_py.core.errors import FormatError
from onetwo_py.retrieval import Document, Index, LeftOutWarning
from tests.secrets import HARMLESS, SECRETS

GUIDE = "# Guide\n\nWelcome.\n\n## Refunds\n\nRefunds take five days.\nAsk at the café.\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def sources(index, query):
    return sorted(hit.source for hit in ot.run(index.search(query, 99)))


def pdf(*pages):
    pypdf = pytest.importorskip("pypdf")
    from pypdf.generic import DictionaryObject, NameObject, StreamObject

    def named(**entries):
        return DictionaryObject({NameObject(f"/{key}"): v for key, v in entries.items()})

    writer = pypdf.PdfWriter()
    font = named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, stream = writer.add_blank_page(300, 300), StreamObject()
        stream.set_data(f"BT /F 12 Tf 9 200 Td ({text}) Tj ET".encode())
        page.update(named(Resources=named(Font=named(F=font))))
        page.replace_contents(stream)
    writer.write("made.tmp")
    return Path("made.tmp").read_bytes()


@pytest.mark.parametrize(
    "saved", [GUIDE, "\ufeff" + GUIDE, GUIDE.replace("\n", "\r\n"), GUIDE.replace("\n", "\r")]
)
def test_a_hit_says_where_it_is(saved):
    write("docs/GUIDE.MD", saved)
    ot.run((index := Index()).add(Path("docs"), metadata={"team": "shop"}))
    [hit] = ot.run(index.search("refund"))
    assert hit.text == "## Refunds\n\nRefunds take five days.\nAsk at the café."
    assert (hit.citation, hit.heading) == ("docs/GUIDE.MD, lines 5-8", "Guide > Refunds")
    assert hit.metadata == {"team": "shop"}


def test_a_pdf_is_cited_by_page():
    ot.run((index := Index()).add(write("manual.PDF", pdf("Welcome", "", "Descale monthly"))))
    [hit] = ot.run(index.search("descale"))
    assert (hit.text, hit.citation, hit.lines) == ("Descale monthly", "manual.PDF, page 3", None)


def test_the_same_file_added_twice_is_there_once_and_changes_nothing():
    path = write("docs/guide.md", GUIDE)
    assert ot.run(Index("i.db").add([path, path.parent])).added == 1
    before = Path("i.db").read_bytes()
    Path("link.md").symlink_to(path)
    index = Index("i.db")
    report = ot.run(index.add([path.resolve(), Path("docs/../docs"), Path("link.md")]))
    assert (repr(report), len(index)) == ("0 added, 3 unchanged", 1)
    assert sources(index, "refunds") == ["docs/guide.md"]
    assert Path("i.db").read_bytes() == before


def test_a_project_moves_with_its_index():
    write("one/docs/guide.md", GUIDE)
    with Index("one/i.db", chunk_tokens=50) as index:
        ot.run(index.add(Path("one/docs")))
    Path("one").rename("two")
    assert ot.run(Index("two/i.db").add(Path("two/docs"))).unchanged == 1


def test_a_changed_file_replaces_its_chunks_for_every_reader():
    writer, reader = Index("i.db"), Index("i.db")
    ot.run(writer.add(write("a.txt", "old words")))
    assert sources(reader, "old") == ["a.txt"]
    assert ot.run(writer.add(write("a.txt", "new words"))).updated == 1
    assert (sources(reader, "old"), sources(reader, "new")) == ([], ["a.txt"])


def test_documents_are_told_apart_by_id_or_else_by_all_their_fields():
    index = Index()
    ot.run(index.add(["tea", "tea", Document("tea", source="a"), Document("milk", source="a")]))
    for owner in ("ann", "bob", "ann"):
        ot.run(index.add("my tea", metadata={"owner": owner}))
    ot.run(index.add(Document("coffee", id=1)))
    ot.run(index.add(Document("cocoa", id=1)))
    assert (len(index), sources(index, "coffee")) == (6, [])
    with pytest.raises(ValueError, match="Two different documents have the id '2'"):
        ot.run(index.add([Document("a", id=2), Document("b", id=2)]))


def test_remove_takes_what_add_took():
    for name in ("docs/a.md", "docs/sub/b.md", "docs/sub/c.md", "docs/sub2/d.md"):
        write(name, "tea")
    index, named = Index("store/i.db"), Document("tea", id="n")
    ot.run(index.add([Path("docs"), "plain tea", named, Document("tea", source="web")]))
    shutil.rmtree("docs/sub")
    items = [Path("docs/sub"), "docs/a.md", "plain tea", named, "web", "unknown"]
    assert [index.remove(item) for item in items] == [2, 1, 1, 1, 1, 0]
    assert (len(index), index.chunk_count, sources(index, "tea")) == (1, 1, ["docs/sub2/d.md"])


def test_only_prune_drops_the_files_that_are_gone():
    paths = [write(name, "tea") for name in ("docs/a.md", "docs/b.md", "docs/c.md", "other.md")]
    ot.run((index := Index()).add(paths))
    paths[0].unlink()
    assert ot.run(index.add(Path("docs"))).removed == 0
    paths[1].write_bytes(b"\xff")
    with pytest.warns(LeftOutWarning):
        assert ot.run(index.add(Path("docs"), prune=True)).removed == 1
    assert sources(index, "tea") == ["docs/b.md", "docs/c.md", "other.md"]


def test_unreadable_files_are_named_and_the_rest_go_in():
    write("docs/good.md", "tea")
    write("docs/latin.txt", "thé".encode("latin-1"))
    write("docs/wide.txt", "tea".encode("utf-16-le"))
    write("docs/broken.pdf", b"%PDF-1.4 nothing more")
    write("docs/scan.pdf", pdf(""))
    os.mkfifo("docs/pipe.txt")
    with pytest.warns(LeftOutWarning, match=r"latin\.txt: it is not UTF-8"):
        report = ot.run((index := Index()).add([Path("docs"), Path("missing.md")]))
    reasons = {"latin": "UTF-8", "wide": "UTF-8", "broken": "damaged", "scan": "OCR"}
    reasons |= {"pipe": "regular file", "missing": "No such file"}
    assert {Path(name).stem for name in report.unreadable} == set(reasons)
    assert all(reasons[Path(name).stem] in why for name, why in report.unreadable.items())
    assert sources(index, "tea") == ["docs/good.md"]


def test_a_wrong_path_alone_is_an_error_and_a_path_in_a_string_is_noticed():
    with pytest.raises(FileNotFoundError):
        ot.run(Index("i.db").add(Path("missing")))
    assert not Path("i.db").exists()
    with pytest.warns(UserWarning, match="pass a Path"):
        Index().add(str(write("docs/a.md", "tea")))


def test_a_folder_keeps_its_secrets_and_junk_out():
    wanted = ["README", "docs/secrets.md", "src/tokenizer.py"]
    unwanted = """.env .ssh/notes.txt node_modules/a.js env/pyvenv.cfg env/lib/a.py id_rsa a.pem
        config.yaml account.json passwords.txt src/secrets.py api_key.txt a.png app.min.js"""
    for name in [*wanted, *unwanted.split()]:
        write(f"top/{name}", "tea")
    Path("top/out.md").symlink_to(write("outside.md", "tea").resolve())
    Path("top/loop").symlink_to(".")
    write("top/run.py", f"tea = 'sk-{'aB3' * 14}'")
    with pytest.warns(LeftOutWarning, match="secret key"):
        report = ot.run((index := Index()).add(Path("top")))
    assert sources(index, "tea") == [f"top/{name}" for name in wanted]
    assert report.skipped[str(Path("top/env"))] == "a virtual environment"
    assert ot.run(index.add([Path("top/config.yaml"), Path("top/run.py")])).added == 2


@pytest.mark.parametrize("secret", SECRETS)
def test_a_file_that_holds_a_secret_stays_out_and_one_about_secrets_goes_in(secret):
    write("top/deploy.md", f"tea\n{secret}\n")
    write("top/guide.md", f"tea\n{HARMLESS}")
    with pytest.warns(LeftOutWarning, match=r"deploy\.md"):
        ot.run((index := Index()).add(Path("top")))
    assert sources(index, "tea") == ["top/guide.md"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_what_git_ignores_stays_out_unless_it_is_named():
    subprocess.run(["git", "init", "-q", "top"], check=True)
    write("top/.gitignore", "private.md\nbuild/\n")
    for name in ("docs/a.md", "docs/private.md", "build/html/b.md"):
        write(f"top/{name}", "tea")
    for folder, kept in [
        ("", "docs/a"),
        ("..", "../top/docs/a"),
        ("docs", "docs/a"),
        ("build/html", "build/html/b"),
    ]:
        ot.run((index := Index()).add(Path("top", folder)))
        assert sources(index, "tea") == [f"top/{kept}.md"]


def test_a_preview_sees_its_own_changes_and_leaves_none():
    seen = []

    async def strategy(index):
        await index.add("new tea")
        index.remove("old tea")
        seen.append([hit.text for hit in await index.search("tea")])

    ot.run((index := Index("i.db")).add("old tea"))
    ot.preview(strategy(index))
    ot.preview(strategy(Index("fresh.db")))
    assert seen == [["new tea"]] * 2
    assert [hit.text for hit in ot.run(index.search("tea"))] == ["old tea"]
    assert [path.name for path in Path().iterdir()] == ["i.db"]


def test_processes_add_to_one_file_at_once():
    program = (
        "import sys; from onetwo_py import ot, retrieval; index = retrieval.Index('i.db')\n"
        "for n in range(5): ot.run(index.add([f'tea {sys.argv[1]} {n}', 'shared tea']))"
    )
    workers = [subprocess.Popen([sys.executable, "-c", program, name]) for name in "xyz"]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    assert len(sources(Index("i.db"), "tea")) == 16


def test_the_version_1_sample_opens():
    shutil.copy(Path(__file__).parents[1] / "samples" / "index-v1.db", "i.db")
    index = Index("i.db")
    [hit] = ot.run(index.search("cafe", where={"team": "shop"}, mode="keyword"))
    assert (hit.citation, len(index), index.embedder) == ("guide.md, lines 5-8", 2, "fake")
    FakeBackend().register()
    assert ot.run(index.search("refunds take five days", 1, mode="vector"))[0].text == hit.text
    assert ot.run(index.add(write("guide.md", GUIDE), metadata={"team": "shop"})).unchanged == 1


def test_other_files_are_refused_and_left_alone():
    ot.run(Index("newer.db").add("tea"))
    newer = """UPDATE settings SET value = replace(value, '1', '2') WHERE name = 'header'"""
    for name, change in [("newer.db", newer), ("other.db", "CREATE TABLE notes (text)")]:
        with closing(sqlite3.connect(name)) as db, db:
            db.execute(change)
    write("guide.md", GUIDE)
    for name, why in [("newer.db", "Upgrade"), ("other.db", "not a"), ("guide.md", r"\.add\(Path")]:
        before = Path(name).read_bytes()
        with pytest.raises(FormatError, match=why):
            Index(name)
        assert Path(name).read_bytes() == before
    with pytest.raises(IsADirectoryError, match="one file"):
        Index(".")
