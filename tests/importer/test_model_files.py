"""Broken model files are refused with their cause, and unusual ways to store a model are read."""

import gzip
import os
import pickle
import re
import resource

import make_bad_inputs as bad
import numpy as np
import onnx
import onrush
import pytest
from make_bad_inputs import WEIGHTS, BadInput, both, dense, external_weight, model, weight
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from tiny_models import program


def edited(content, edit):
    proto = onnx.load_from_string(content)
    edit(proto)
    return proto.SerializeToString()


def nested_branches(depth):
    node = make_node("Neg", ["x"], ["y"])
    for _ in range(depth):
        branch = helper.make_graph([node], "branch", [], [helper.make_empty_tensor_value_info("y")])
        node = make_node("If", ["go"], ["y"], then_branch=branch)
    return model([node], [numpy_helper.from_array(np.array(True), "go")])


def with_functions(calls):
    """Function `k` calls the functions `calls[k]` in a row."""

    def function(k, callees):
        nodes = [make_node(f"f{c}", [f"v{i}"], [f"v{i + 1}"], domain="local") for i, c in enumerate(callees)]
        nodes.append(make_node("Neg", [f"v{len(callees)}"], ["out"]))
        return helper.make_function("local", f"f{k}", ["v0"], ["out"], nodes, [helper.make_opsetid("", 17)])

    main = model([make_node("f0", ["x"], ["y"], domain="local")])
    return edited(main, lambda proto: proto.functions.extend(function(*entry) for entry in enumerate(calls)))


def input_type(proto):
    return proto.graph.input[0].type.tensor_type


def ints(name, values):
    return numpy_helper.from_array(np.array(values, np.int64), name)


def with_offset(offset):
    tensor = external_weight("weights.bin")
    tensor.external_data[1].value = offset
    return dense(tensor)


RELU = model([make_node("Relu", ["x"], ["y"], "gate")])
BESIDE = {"weights.bin": WEIGHTS}
BAD_INPUTS = bad.bad_inputs() | {
    "compressed": BadInput(gzip.compress(RELU), "invalid.*gzip"),
    "pickle": BadInput(pickle.dumps({"epoch": 3}, 2), "invalid.*pickle"),
    "gguf": BadInput(b"GGUF\x03\0\0\0" + bytes(64), "invalid.*GGUF"),
    "tflite": BadInput(b"\x1c\0\0\0TFL3" + bytes(64), "invalid.*TensorFlow Lite"),
    "json_error": BadInput(b'{"error": "Entry not found"}', "invalid.*JSON"),
    "plain_error": BadInput(b"Entry not found\n", "invalid.*text file"),
    "zero_filled": BadInput(bytes(4096), "invalid.*corrupt"),
    "a_tensor": BadInput(weight().SerializeToString(), "invalid.*ONNX model"),
    "cut_between_fields": BadInput(edited(RELU, lambda proto: proto.ClearField("opset_import")), "invalid.*truncated"),
    "data_at_absolute_path": BadInput(dense(external_weight("/nowhere/weights.bin")), "invalid.*outside"),
    "data_is_lfs_pointer": BadInput(with_offset("0"), r"weights\.bin.*LFS", {"weights.bin": bad.LFS_POINTER}),
    "data_is_folder": BadInput(with_offset("0"), "not a regular file", {"weights.bin/inner": WEIGHTS}),
    "data_offset_negative": BadInput(with_offset("-8"), "dense_weight.*offset.*-8", BESIDE),
    "data_offset_overflows": BadInput(with_offset(str(2**64 - 1)), "dense_weight.*too short", BESIDE),
    "negative_size": BadInput(dense(weight((-16, -16))), "invalid.*dense_weight.*negative"),
    "sizes_overflow": BadInput(dense(weight((2**62, 4, 256))), "unsupported.*dense_weight.*limit"),
    "several_operators": BadInput(
        model([make_node("Frob", ["x"], ["a"], "first"), make_node("Twiddle", ["a"], ["y"], "second", domain="acme")]),
        r"unsupported.*\n.*Frob.*first.*\n.*acme\.Twiddle.*second",
    ),
    "escape_in_name": BadInput(model([make_node("Frob", ["x"], ["y"], "a\x1b[2Jb")]), r"'a\\u\{1b\}\[2Jb'"),
    "ancient_opset": BadInput(model([make_node("Add", ["x", "x"], ["y"])], opset=6), "unsupported.*Add.*opset 6"),
    "computed_twice": BadInput(model([make_node(op, ["x"], ["y"]) for op in ("Neg", "Abs")]), "invalid.*'y'.*twice"),
    "output_never_computed": BadInput(model([make_node("Neg", ["x"], ["z"])]), "invalid.*output 'y'"),
    "mixed_types": BadInput(
        model([make_node("Add", ["x", "n"], ["y"], "shift")], [ints("n", 1)]), "invalid.*shift.*float32 and int64"
    ),
    "axis_out_of_range": BadInput(model([make_node("Softmax", ["x"], ["y"], axis=2)]), "invalid.*Softmax.*axis 2"),
    "attribute_of_wrong_kind": BadInput(model([make_node("Softmax", ["x"], ["y"], axis="last")]), "'axis'.*integer"),
    "unknown_attribute": BadInput(model([make_node("Softmax", ["x"], ["y"], dim=0)]), "'dim' is unknown.*has axis"),
    "unknown_input": BadInput(model([make_node("Relu", ["x", "", "x"], ["y"])]), "'x' is unknown.*at most 1"),
    "impossible_reshape": BadInput(
        model([make_node("Reshape", ["x", "to"], ["y"])], [ints("to", [5, -1])]), r"invalid.*\[1, 16\].*\[5, -1\]"
    ),
    "constant_index_out_of_range": BadInput(
        model([make_node("Gather", ["x", "at"], ["y"], "pick")], [ints("at", [3])]), "invalid.*pick.*index 3"
    ),
    "petabyte_result": BadInput(
        model([make_node("ConstantOfShape", ["to"], ["y"])], [ints("to", [2**24, 2**24])]), "unsupported.*limit"
    ),
    "rank_too_high": BadInput(
        edited(
            RELU, lambda proto: input_type(proto).shape.dim.extend([onnx.TensorShapeProto.Dimension(dim_value=1)] * 99)
        ),
        both("rank 101", "32"),
    ),
    "no_rank": BadInput(edited(RELU, lambda proto: input_type(proto).ClearField("shape")), "unsupported.*'x'.*rank"),
    "strings": BadInput(
        edited(RELU, lambda proto: setattr(input_type(proto), "elem_type", TensorProto.STRING)), "unsupported.*string"
    ),
    "graphs_too_deep": BadInput(nested_branches(26), "unsupported.*nested"),
    "functions_too_deep": BadInput(with_functions([[k + 1] for k in range(5000)] + [[]]), "unsupported.*nested"),
    "function_calls_itself": BadInput(with_functions([[1], [0]]), "invalid.*calls itself"),
    "functions_multiply": BadInput(with_functions([[k + 1] * 9 for k in range(20)] + [[]]), "unsupported.*limit"),
    "millions_of_empty_nodes": BadInput(b"\x08\x08\x3a\x80\x80\x80\x04" + b"\x0a\x00" * 2**22, "unsupported.*limit"),
}


def write(folder, content, files):
    for path, data in {"model.onnx": content, **files}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder / "model.onnx"


def heap_limit(mebibytes):
    return lambda: resource.setrlimit(resource.RLIMIT_DATA, (mebibytes << 20, mebibytes << 20))


@pytest.mark.parametrize("name", BAD_INPUTS)
def test_bad_input_is_refused_with_its_cause(name, tmp_path):
    case, artifact = BAD_INPUTS[name], tmp_path / "model.rush"
    path = write(tmp_path / "folder", case.model, case.files)
    result = program("onrush", "compile", path, "-o", artifact, timeout=20, preexec_fn=heap_limit(200))
    assert result.returncode == 1, result.stderr
    assert re.search(case.expect, result.stderr.replace(str(path), ""), re.IGNORECASE), result.stderr
    assert not artifact.exists()


def test_every_prefix_of_a_model_is_refused():
    whole = dense(weight())
    for length in range(len(whole)):
        with pytest.raises(onrush.InvalidModel):
            onrush.InferenceSession(whole[:length])


def stored_weight(source):
    """The matrix of a model that `dense` made."""
    session = onrush.InferenceSession(source)
    return np.concatenate([session.run(None, {"x": row[None]})[0] for row in np.eye(16, dtype=np.float32)])


MATRIX = np.frombuffer(WEIGHTS, np.float32).reshape(16, 16)


def test_a_model_in_the_hugging_face_cache_loads(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main" / "onnx"
    write(blobs, dense(external_weight("model.onnx_data")), {"9f3c": WEIGHTS})
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/model.onnx")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/9f3c")
    np.testing.assert_array_equal(stored_weight(snapshot / "model.onnx"), MATRIX)


@pytest.mark.parametrize(("link", "target", "location"), [("w", "../stray.bin", "w"), ("up", "..", "up/stray.bin")])
def test_a_link_cannot_lead_external_data_outside(link, target, location, tmp_path):
    path = write(tmp_path / "folder", dense(external_weight(location)), {"../stray.bin": WEIGHTS})
    (path.parent / link).symlink_to(target)
    with pytest.raises(onrush.InvalidModel, match="outside"):
        onrush.InferenceSession(path)


def test_external_data_that_is_a_pipe_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "weights.bin")
    with pytest.raises(onrush.InvalidModel, match="not a regular file"):
        onrush.InferenceSession(write(tmp_path, with_offset("0"), {}))


def test_weights_behind_four_gigabytes_load_in_a_small_heap(tmp_path):
    offset = 5 * 2**30 + 1
    path = write(tmp_path, with_offset(str(offset)), {})
    with open(tmp_path / "weights.bin", "wb") as data:
        data.seek(offset)
        data.write(WEIGHTS)
    result = program("onrush", "compile", path, "-o", tmp_path / "model.rush", preexec_fn=heap_limit(700))
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(stored_weight(tmp_path / "model.rush"), MATRIX)


@pytest.mark.parametrize("by_axis", [False, True])
def test_a_sparse_initializer_is_filled_with_zeros(by_axis):
    matrix = np.where(MATRIX % 7 == 3, MATRIX, 0)
    indices = np.argwhere(matrix) if by_axis else np.flatnonzero(matrix)
    values = numpy_helper.from_array(matrix[matrix != 0], "dense_weight")
    proto = onnx.load_from_string(dense(weight()))
    del proto.graph.initializer[:]
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, ints("", indices), [16, 16]))
    np.testing.assert_array_equal(stored_weight(proto.SerializeToString()), matrix)


STORED_TYPES = "FLOAT DOUBLE FLOAT16 BFLOAT16 BOOL INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64 UINT64 INT4 UINT4 INT2"


@pytest.mark.parametrize("count", [7, 70_001])
@pytest.mark.parametrize("raw", [False, True], ids=["listed", "raw"])
@pytest.mark.parametrize("name", [*STORED_TYPES.split(), "UINT2", "FLOAT8E4M3FN", "FLOAT8E5M2FNUZ", "FLOAT4E2M1"])
def test_elements_are_read_from_either_field(name, raw, count):
    code = getattr(TensorProto, name)
    array = np.random.default_rng(0).integers(-2, 2, count).astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = numpy_helper.from_array(array, "y") if raw else helper.make_tensor("y", code, [count], array)
    graph = helper.make_graph([], "main", [], [helper.make_tensor_value_info("y", code, None)], [tensor])
    (actual,) = onrush.InferenceSession(helper.make_model(graph).SerializeToString()).run(None, {})
    assert actual.dtype == array.dtype
    assert actual.tobytes() == array.tobytes()
