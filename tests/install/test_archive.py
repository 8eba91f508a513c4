"""The archive of `make dist`."""

import shutil
from pathlib import Path

import pages
import pytest
from binaries import C_LIBRARIES, needed_glibc, needed_libraries, promised_glibc

COMPILER_LIBRARIES = C_LIBRARIES | {"libstdc++.so.6", "libz.so.1", "libzstd.so.1"}


@pytest.fixture
def unpacked(user):
    """The user ends up where the README's commands leave them."""
    folder, user.env["PATH"] = user.shell(user.example("make dist") + 'pwd; echo "$PATH"').splitlines()[-2:]
    user.folder = Path(folder)
    return user.folder


def test_every_command_of_the_readme_works(user, unpacked):
    assert user.shell("command -v onrush").startswith(str(unpacked))
    # As root, or on one core, Open MPI wants to be told that this is meant.
    user.env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    user.env |= {"OMPI_MCA_rmaps_base_oversubscribe": "1", "OMPI_MCA_btl": "self,vader", "OMPI_MCA_pml": "ob1"}
    user.env |= {"OMPI_MCA_oob_tcp_if_include": "lo"}
    installs = [user.example(words) for words in ("make dist", "make wheel", "cargo install")]
    for example in pages.examples(unpacked / "README.md"):
        if example.language == "sh" and example.code not in installs:
            output = user.shell(example.code)
            assert output.count(" at 7\n") == example.code.count("seven.npy")


def test_the_programs_need_nothing_of_llvm(user, unpacked):
    """They run in a root folder that holds only the archive and the libraries that docs/install.md names."""
    for name in COMPILER_LIBRARIES:
        folder = unpacked / ("lib64" if name.startswith("ld-") else "lib")
        folder.mkdir(exist_ok=True)
        shutil.copy(Path("/lib/x86_64-linux-gnu") / name, folder)
    confined = f"unshare --map-root-user --root={unpacked} /bin"
    user.shell(f"{confined}/onrush compile examples/digits/digits.onnx -o digits.rush")
    assert "at 7" in user.shell(f"{confined}/onrush-run digits.rush --input image=examples/digits/seven.npy")


def test_the_binaries_run_on_the_systems_that_the_readme_names(unpacked):
    allowed = {"onrush": COMPILER_LIBRARIES, "onrush-mpi": C_LIBRARIES | {"libmpi.so.40"}}
    for binary in [*unpacked.glob("bin/*"), unpacked / "lib/libonrush.so"]:
        assert needed_libraries(binary) <= allowed.get(binary.name, C_LIBRARIES), binary
        assert needed_glibc(binary) <= promised_glibc(has_compiler=binary.name == "onrush"), binary


def test_it_has_its_checksum_its_notices_and_a_c_library_that_pkg_config_finds(user, unpacked):
    user.shell("cd ../dist && sha256sum --check *.sha256")
    notices = (unpacked / "LICENSE-THIRD-PARTY").read_text()
    assert all(
        words in notices for words in ("LLVM Exceptions", "Henry Spencer", "\nmelior ", "\ntokenizers ", "\nmpi ")
    )
    assert "compile" in user.shell(". share/bash-completion/completions/onrush; declare -f _onrush")
    flags = user.shell("PKG_CONFIG_PATH=$PWD/lib/pkgconfig pkg-config --cflags --libs onrush")
    assert str(unpacked) in flags
    user.shell(f"cc examples/c/digits.c {flags.strip()} -o example")
