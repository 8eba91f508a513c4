"""The wheels of `make wheel`."""

import zipfile

import pytest
from binaries import C_LIBRARIES, needed_glibc, needed_libraries, promised_glibc
from pages import ROOT
from tiny_models import decoder, save

# Of those that manylinux allows, the ones that Onrush has a use for.
MANYLINUX = C_LIBRARIES | {"libstdc++.so.6", "libz.so.1"}

USE = """
import numpy, onrush
for model in ("digits.rush", open("digits.rush", "rb").read()):
    (odds,) = onrush.InferenceSession(model).run(None, {"image": numpy.load("examples/digits/seven.npy")})
    assert odds.argmax() == 7
print([token.id for token in onrush.InferenceSession("decoder/model.rush").generate("Once", max_tokens=8)])
print(onrush.__all__, onrush.__version__)
"""
REFUSALS = """
import onrush
model = "examples/digits/digits.onnx"
load = onrush.InferenceSession
for call, source in [(onrush.compile, model), (load, model), (load, open(model, "rb").read())]:
    try:
        call(source)
    except onrush.UnsupportedModel as error:
        print(error)
"""


def test_the_wheel_runs_the_readme(user):
    user.make_venv()
    user.shell(user.example("make wheel"))
    user.shell(user.example("curl").partition("\n")[0])
    user.python(user.example("import onrush"))


def test_the_runtime_wheel_does_all_but_compile_and_gives_way_to_the_full_one(user):
    user.make_venv()
    user.copy_digits()
    save(decoder(), user.folder / "decoder")
    user.shell("pip install dist/onrush_runtime-*.whl dist/onrush-*.whl")
    user.python('import onrush; onrush.compile("examples/digits/digits.onnx", "digits.rush")')
    user.python('import onrush; onrush.compile("decoder/model.onnx")')
    with_both = user.python(USE)

    user.shell("pip uninstall --yes onrush")
    assert user.python(USE) == with_both
    assert ["install the onrush package" in line for line in user.python(REFUSALS).splitlines()] == [True] * 3


@pytest.mark.parametrize("name", ["onrush", "onrush_runtime"])
def test_a_wheel_needs_no_more_than_its_tag_and_the_readme_say(name, user):
    (wheel,) = ROOT.glob(f"dist/{name}-*.whl")
    zipfile.ZipFile(wheel).extractall(user.folder / name)
    binaries = list(user.folder.glob(f"{name}/**/*.so*"))
    needed = {library for binary in binaries for library in needed_libraries(binary)}
    assert needed - {binary.name for binary in binaries} <= MANYLINUX
    glibc = max(map(needed_glibc, binaries))
    assert glibc <= promised_glibc(has_compiler=name == "onrush")
    assert wheel.name.endswith(f"-cp311-abi3-manylinux_2_{glibc}_x86_64.whl")
    (notices,) = user.folder.glob(f"{name}/*.dist-info/licenses/LICENSE-THIRD-PARTY")
    assert ("LLVM and MLIR" in notices.read_text()) == (name == "onrush")


def test_the_runtime_wheel_is_small():
    (wheel,) = ROOT.glob("dist/onrush_runtime-*.whl")
    assert wheel.stat().st_size < 6e6
