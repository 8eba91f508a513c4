"""What a program or a library needs of the system, and what the README promises."""

import re
from pathlib import Path

from pages import ROOT, execute

C_LIBRARIES = {"libc.so.6", "libm.so.6", "libgcc_s.so.1", "ld-linux-x86-64.so.2"}


def needed_libraries(binary: Path) -> set[str]:
    return set(re.findall(r"\(NEEDED\).*\[(.*)\]", execute("readelf", "--dynamic", binary, folder=ROOT)))


def needed_glibc(binary: Path) -> int:
    """The minor version."""
    return max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", execute("readelf", "--version-info", binary, folder=ROOT))))


def promised_glibc(has_compiler: bool) -> int:
    words = " ".join((ROOT / "README.md").read_text().split())
    (version,) = re.findall(rf"the {'compiler' if has_compiler else 'runtime'} needs glibc 2\.(\d+)", words)
    return int(version)
