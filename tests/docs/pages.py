"""Reads the Markdown pages, and runs the examples in them."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")


@dataclass(frozen=True)
class Example:
    language: str
    code: str


def prose(page: Path) -> str:
    return FENCED.sub("", page.read_text())


def examples(page: Path) -> list[Example]:
    """Those that can be run: shell commands and Python."""
    return [Example(*found) for found in FENCED.findall(page.read_text()) if found[0] in ("sh", "python")]


def execute(*command: str | Path, folder: Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def shell(code: str, folder: Path, env: dict[str, str]) -> str:
    """The checks have made each target by now, so here `make` only has to know it."""
    make = f'make() {{ command make -C "{ROOT}" --dry-run "$@" >/dev/null; }}'
    return execute("bash", "-euo", "pipefail", "-c", f"{make}\n{code}", folder=folder, env=env)


def python(interpreter: str | Path, code: str, folder: Path, env: dict[str, str]) -> str:
    """A comment after a `print` is what it must print."""
    output = execute(interpreter, "-c", code, folder=folder, env=env)
    for expected in re.findall(r"(?m)^print\(.*\)  # (.*)$", code):
        assert expected in output.splitlines()
    return output
