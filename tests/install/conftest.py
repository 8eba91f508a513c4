"""A user outside the checkout, who has the README and the files in dist/. `make check-install` runs these tests."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pages
import pytest
from pages import ROOT, TARGET


@dataclass
class User:
    folder: Path
    env: dict[str, str]

    def example(self, words):
        """The one example of the README that has these words."""
        (code,) = [example.code for example in pages.examples(ROOT / "README.md") if words in example.code]
        return code

    def shell(self, code):
        return pages.shell(code, self.folder, self.env)

    def python(self, code):
        """With no PATH, since a wheel needs no other program."""
        return pages.python(self.folder / "venv/bin/python", code, self.folder, {"HOME": str(self.folder), "PATH": ""})

    def make_venv(self):
        self.shell("python3 -m venv venv")
        self.env |= {"PATH": f"{self.folder}/venv/bin:{self.env['PATH']}", "PIP_COMPILE": "false"}

    def copy_digits(self):
        shutil.copytree(ROOT / "examples/digits", self.folder / "examples/digits")


@pytest.fixture
def user(tmp_path):
    (tmp_path / "dist").symlink_to(ROOT / "dist")
    hints = ("ONRUSH_", "MLIR_SYS_", "TABLEGEN_", "PYTHON", "MAKE")
    env = {name: value for name, value in os.environ.items() if not name.startswith(hints)}
    yield User(tmp_path, env | {"XDG_CACHE_HOME": str(tmp_path / "cache")})
    shutil.rmtree(tmp_path)


@pytest.fixture
def repository(user):
    """The URL of the working tree as one commit. Its hash depends on the files alone, so Cargo builds them once."""
    repository = TARGET / "tmp/install.git"
    user.env |= {f"GIT_{who}_DATE": "2000-01-01T00:00Z" for who in ("AUTHOR", "COMMITTER")}
    git = f"git --git-dir='{repository}' --work-tree='{ROOT}' -c user.name=test -c user.email=test@localhost"
    user.shell(f"rm -rf '{repository}'; git init -q --bare '{repository}'; {git} add -A; {git} commit -qm snapshot")
    return repository.as_uri()
