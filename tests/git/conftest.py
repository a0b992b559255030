import os
import subprocess

import pytest


class Repo:
    """A real repository, or a worktree of one."""

    def __init__(self, path):
        self.path = path

    @classmethod
    def init(cls, path):
        path.mkdir()
        (repo := cls(path)).git("init", "-q")
        return repo

    def git(self, *arguments, **environment):
        done = subprocess.run(
            ["git", *map(str, arguments)],
            cwd=self.path,
            env=os.environ | environment,
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == 0, done.stderr
        return done

    def stage(self, files):
        for name, content in files.items():
            (file := self.path / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.git("add", "-A", "-f")

    def commit(self, files):
        self.stage(files)
        self.git("commit", "-qm", "Earlier")


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """An empty repository that is the working directory, and sees nobody's Git settings."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    (config := tmp_path / "gitconfig").write_text("[user]\nname = T\nemail = t@example.com\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    made = Repo.init(tmp_path / "it's a repo")
    monkeypatch.chdir(made.path)
    return made


@pytest.fixture(params=["subdirectory", "worktree", "submodule"])
def elsewhere(request, repo, tmp_path):
    """A worktree with one commit, and a folder inside it."""
    repo.commit({"deep/down.txt": "1\n"})
    inner = repo
    if request.param == "worktree":
        repo.git("worktree", "add", "-q", tmp_path / "linked")
        inner = Repo(tmp_path / "linked")
    if request.param == "submodule":
        outer = Repo.init(tmp_path / "outer")
        outer.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", repo.path, "sub")
        inner = Repo(outer.path / "sub")
    return inner, inner.path / "deep"
