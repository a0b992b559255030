"""`onetwo git`, and real commits with its hook installed."""

import json
import os
import shutil

import pytest

from onetwo_py import git
from onetwo_py.cli.main import main
from tests.standins import STALL, Fail, OpenAIStandIn

DRAFT = {"description": "add a", "type": "feat", "scope": "", "body": "", "breaking": False}


@pytest.fixture
def server(monkeypatch):
    with OpenAIStandIn(answer=json.dumps(DRAFT)) as standin:
        monkeypatch.setenv("OPENAI_BASE_URL", standin.url)
        monkeypatch.setenv("OPENAI_API_KEY", standin.key)
        yield standin


def install(server, *flags):
    assert main(["git", "hooks", "-m", "openai:m", "--base-url", server.url, *flags]) == 0


def commit(repo, *flags, **environment):
    """The message of a commit whose editor changes nothing, and what git said."""
    done = repo.git("commit", "--allow-empty-message", *flags, GIT_EDITOR=":", **environment)
    return repo.git("log", "-1", "--format=%B").stdout.strip(), done.stderr


def test_compose_prints_the_message_and_says_what_it_left_out(repo, server, capsys):
    repo.stage({"a": "1\n", ".env": "HUSH\n"})
    assert main(["git", "compose", "-m", "openai:m"]) == 0
    assert capsys.readouterr() == (
        "feat: add a\n",
        "onetwo: not sent in full: .env (may hold a secret)\n",
    )
    assert main(["git", "compose", "-m", "openai:m", "--preview"]) == 0
    assert "+++ b/a" in capsys.readouterr().out
    assert len(server.bodies) == 1


@pytest.mark.parametrize("action", ["compose", "hooks"])
def test_outside_a_worktree_the_command_prints_one_line(action, repo, monkeypatch, capsys):
    monkeypatch.chdir("..")
    assert main(["git", action, "-m", "echo"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith("Run this inside a Git repository.")


def test_the_hook_drafts_from_anywhere_in_a_worktree(elsewhere, server, monkeypatch):
    repo, folder = elsewhere
    monkeypatch.chdir(folder)
    install(server)
    (folder / "down.txt").write_text("2\n")
    assert commit(repo, "--all")[0] == "feat: add a"
    assert "+2" in json.dumps(server.bodies)


def test_the_hook_works_with_an_editors_path_and_a_hooks_path(repo, server, tmp_path, monkeypatch):
    repo.git("config", "core.hooksPath", "my hooks")
    repo.git("config", "core.commentChar", ";")
    repo.stage({"deep/a": "1\n", "argparse.py": "raise SystemExit('shadowed')\n"})
    monkeypatch.chdir("deep")
    monkeypatch.setenv("ONETWO_MODEL", "openai:chosen")
    assert main(["git", "hooks", "--base-url", server.url]) == 0
    monkeypatch.delenv("ONETWO_MODEL")
    assert os.access(repo.path / "my hooks" / "prepare-commit-msg", os.X_OK)
    (bare := tmp_path / "bin").mkdir()
    (bare / "git").symlink_to(shutil.which("git"))
    message, _ = commit(repo, "--verbose", "--signoff", PATH=str(bare))
    assert message == "feat: add a\n\nSigned-off-by: T <t@example.com>"
    assert server.bodies[0]["model"] == "chosen"


def test_a_message_that_is_there_is_never_replaced(repo, server, tmp_path):
    install(server)
    repo.stage({"a": "1\n"})
    assert commit(repo, "-m", "Mine")[0] == "Mine"
    repo.stage({"a": "2\n"})
    assert commit(repo, "--amend")[0] == "Mine"
    repo.stage({"a": "3\n"})
    (tmp_path / "template").write_text("Ticket 1\n")
    assert commit(repo, "--template", tmp_path / "template")[0] == "Ticket 1"
    assert not server.bodies


@pytest.mark.parametrize(("step", "flags"), [(Fail(401), []), (STALL, ["--timeout", "0.5"])])
def test_a_failing_model_never_blocks_the_commit(step, flags, repo, server):
    server.script(step)
    install(server, *flags)
    repo.stage({"a": "1\n"})
    message, said = commit(repo)
    assert (message, "no message was drafted" in said, "Traceback" in said) == ("", True, False)


def test_a_missing_python_never_blocks_the_commit(repo, monkeypatch):
    monkeypatch.setattr("sys.executable", "/gone/python")
    git.install_hook()
    repo.stage({"a": "1\n"})
    assert "no message was drafted" in commit(repo)[1]


def test_a_shared_hooks_folder_sends_no_other_repositorys_changes(repo, server, tmp_path):
    repo.git("config", "--global", "core.hooksPath", tmp_path / "shared")
    install(server)
    other = repo.init(tmp_path / "other")
    other.stage({"a": "1\n"})
    assert commit(other) == ("", "")
    assert not server.bodies


def test_installing_twice_and_uninstalling(repo, capsys):
    config = (repo.path / ".git" / "config").read_text()
    hook = git.install_hook()
    assert git.install_hook(flags=["--model", "echo"]) == hook
    assert main(["git", "hooks", "--uninstall"]) == 0
    assert capsys.readouterr().out == f"Removed {hook}\n"
    assert (hook.exists(), git.uninstall_hook()) == (False, None)
    assert (repo.path / ".git" / "config").read_text() == config


def test_another_hook_is_never_overwritten_or_removed(repo):
    hook = git.install_hook()
    hook.write_text(theirs := hook.read_text().replace("exit 0\n", "lint\n"))
    with pytest.raises(git.GitError, match="another hook"):
        git.install_hook()
    assert git.uninstall_hook() is None
    assert hook.read_text() == theirs
