"""`onrush-run` reads the files that numpy and ONNX write, and numpy reads the files that it writes."""

import io
import os
import subprocess
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onrush
import pytest
from onnx import helper, numpy_helper

RUNNER = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[1] / "target")) / "debug" / "onrush-run"
NUMPY_TYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "e", "f", "d"]
OTHER_TYPES = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4]


def sample(dtype, shape=(3, 5, 3)):
    return (np.random.default_rng(0).integers(-7, 8, shape)).astype(dtype)


ARRAYS = {np.dtype(dtype).name: sample(dtype) for dtype in NUMPY_TYPES + OTHER_TYPES} | {
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((2, 0, 3), np.int64),
    "/größe//a.b=c:0": sample(np.float32, (7,)),
}
PLAIN = {name: array for name, array in ARRAYS.items() if array.dtype.isbuiltin == 1}


def onnx_type(array):
    return helper.np_dtype_to_tensor_dtype(array.dtype)


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    """A model that returns each of `ARRAYS`."""

    def ports(suffix):
        return [helper.make_tensor_value_info(k + suffix, onnx_type(a), [None] * a.ndim) for k, a in ARRAYS.items()]

    nodes = [helper.make_node("Identity", [name], [f"{name}.out"]) for name in ARRAYS]
    graph = helper.make_graph(nodes, "identity", ports(""), ports(".out"))
    path = tmp_path_factory.mktemp("identity") / "model.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
    return onrush.compile(path)


def check(artifact, *arguments, stdin=None):
    command = [RUNNER, artifact, *arguments, "-o", "/dev/stdout"]
    with np.load(
        io.BytesIO(subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout)
    ) as outputs:
        assert list(outputs) == [f"{name}.out" for name in ARRAYS]
        for name, array in ARRAYS.items():
            output = outputs[f"{name}.out"]
            np.testing.assert_array_equal(output if name in PLAIN else output.view(array.dtype), array, strict=True)


def each_input(folder, write):
    for index, (name, array) in enumerate(ARRAYS.items()):
        with open(folder / f"part={index}", "wb") as file:
            write(file, array)
        yield f"--input={name}={file.name}"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("layout", "CF")
def test_npz(artifact, tmp_path, save, byte_order, layout):
    arrays = {name: array.astype(array.dtype.newbyteorder(byte_order), order=layout) for name, array in PLAIN.items()}
    save(tmp_path / "in.npz", **ARRAYS | arrays)
    check(artifact, "--inputs", tmp_path / "in.npz")


def test_npz_with_a_zip64_directory(artifact, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 1)
        np.savez(tmp_path / "in.npz", **ARRAYS)
    assert b"PK\x06\x06" in (tmp_path / "in.npz").read_bytes()
    check(artifact, "--inputs", tmp_path / "in.npz")


def test_npz_written_to_a_pipe_and_read_from_one(artifact):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    np.savez(pipe := Pipe(), **ARRAYS)
    check(artifact, "--inputs", "/dev/stdin", stdin=pipe.getvalue())


def test_a_single_input_replaces_its_namesake(artifact, tmp_path):
    np.savez(tmp_path / "in.npz", **ARRAYS | {"scalar": np.float32(0)})
    np.save(tmp_path / "scalar.npy", ARRAYS["scalar"])
    check(artifact, "--inputs", tmp_path / "in.npz", "--input", f"scalar={tmp_path / 'scalar.npy'}")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy(artifact, tmp_path, version):
    check(artifact, *each_input(tmp_path, lambda file, array: np.lib.format.write_array(file, array, version)))


@pytest.mark.parametrize(
    "encode", [numpy_helper.from_array, lambda array: helper.make_tensor("", onnx_type(array), array.shape, array)]
)
def test_pb(artifact, tmp_path, encode):
    check(artifact, *each_input(tmp_path, lambda file, array: file.write(encode(array).SerializeToString())))
