"""The C API, as a user gets it: installed into a prefix, and found through pkg-config."""

import re
import subprocess

import pytest

VALGRIND = ["valgrind", "-q", "--error-exitcode=1", "--leak-check=full", "--errors-for-leak-kinds=definite"]
VALGRIND += ["--show-leak-kinds=definite"]
STATIC = {"asking": ("--static", "--libs")}


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=300, **options)


def needed(binary):
    return set(re.findall(r"Shared library: \[(\w+)", output("readelf", "-d", binary)))


@pytest.fixture(scope="module")
def header(prefix):
    return re.sub(r"/\*.*?\*/", "", (prefix / "include/onrush.h").read_text(), flags=re.DOTALL)


@pytest.fixture(scope="module")
def functions(header):
    """Each with the type of its result, and its parameters."""
    return {name: (result, parameters.split(",")) for result, name, parameters in DECLARATION.findall(header)}


DECLARATION = re.compile(r"^(\w[\w ]*[ *])(onrush_\w+)\(([^)]*)\);", re.MULTILINE)


@pytest.mark.parametrize(("library", "flag"), [("libonrush.so", "--dynamic"), ("libonrush.a", "--extern-only")])
def test_a_library_exports_what_the_header_declares_and_nothing_else(prefix, functions, library, flag):
    symbols = output("nm", flag, "--defined-only", "--format=just-symbols", prefix / "lib" / library)
    assert set(symbols.split()) == set(functions)


def test_the_shared_library_has_a_soname_and_needs_only_the_c_library(prefix):
    assert "soname: [libonrush.so.1]" in output("readelf", "-d", prefix / "lib/libonrush.so")
    assert needed(prefix / "lib/libonrush.so") <= {"libc", "libm", "ld"}


@pytest.mark.parametrize("way", ["shared", "static", "c++", "valgrind"])
def test_the_example_reads_a_seven(build, artifacts, way):
    options = {"static": STATIC, "c++": {"compiler": ("c++", "-std=c++11", "-x", "c++")}}.get(way, {})
    program = build("examples/c/digits.c", *["-static"] * (way == "static"), **options)
    assert ("libonrush" in needed(program)) == (way != "static")
    assert output(*VALGRIND * (way == "valgrind"), program, artifacts / "digits.rush").startswith("It is a 7 (")


def test_the_other_example_streams_text(build, artifacts):
    assert output(build("examples/c/generate.c"), artifacts / "decoder.rush", "a") == "bc\n"


def test_the_whole_api_works_under_valgrind(build, artifacts, functions):
    program = build("tests/embedding/api.c")
    assert set(re.findall(r"onrush_\w+", output("nm", "--undefined-only", program))) == set(functions)
    output(*VALGRIND, program, cwd=artifacts)


def test_the_whole_api_works_when_linked_statically(build, artifacts):
    output(build("tests/embedding/api.c", "-static", **STATIC), cwd=artifacts)


def test_every_function_survives_null_and_every_type_has_its_number(build, header, functions, tmp_path):
    lines = []
    for name, (result, parameters) in functions.items():
        call = f"{name}({', '.join('0' for parameter in parameters if parameter != 'void')})"
        lines.append(f'REFUSED({call}, "is NULL");' if result == "onrush_status " else f"{call};")
    for dtype in re.findall(r"ONRUSH_((?:U?INT|B?FLOAT)\d\w*|BOOL) =", header):
        lines.append(f'CHECK(strcmp(onrush_dtype_name(ONRUSH_{dtype}), "{dtype.lower()}") == 0);')
    assert len(lines) == len(functions) + 23
    (tmp_path / "nulls.c").write_text('#include "check.h"\nint main(void) {\n' + "\n".join(lines) + "\n}\n")
    output(build(tmp_path / "nulls.c", f"-I{__file__.rpartition('/')[0]}"))


def test_a_host_may_take_signals_and_fork(build, artifacts):
    output(build("tests/embedding/host.c", "-pthread"), cwd=artifacts)


def test_a_host_may_close_the_library(build, artifacts, prefix):
    program = build("tests/embedding/plugin.c", "-pthread", "-ldl", asking=())
    output(program, prefix / "lib/libonrush.so.1", cwd=artifacts)
