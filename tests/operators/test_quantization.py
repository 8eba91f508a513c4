"""Weights have 7 bits wherever onnxruntime's own products could otherwise saturate."""

import numpy as np
import onrush
import pytest
from one_node import MICROSOFT, Fed, build, codes, compare, compare_models, f32, floats, run
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

U8, I8 = np.uint8, np.int8


def scales(*shape):
    return np.abs(floats(*shape)) / 50 + 0.01


def activation(*shape, dtype=U8, dynamic=(0,)):
    return Fed(codes(dtype, *shape), *dynamic), f32(0.03), dtype(100)


@pytest.mark.parametrize("dtype", [U8, I8, np.int16])
def test_quantize_saturates_and_rounds_to_even(dtype):
    x = f32([[0.5, 1.5, 2.5, -0.5], [-1.5, 1e9, -1e9, 7]])
    compare("QuantizeLinear", Fed(x, 0), f32([1, 1, 1, 0.3]), codes(dtype, 4, bits=3), axis=-1)


def test_the_last_block_may_be_short():
    parameters = scales(2, 3, 4), codes(I8, 2, 3, 4, bits=4)
    compare("QuantizeLinear", Fed(floats(2, 7, 4), 1), *parameters, axis=1, block_size=3)
    compare("DequantizeLinear", Fed(codes(I8, 2, 7, 4)), *parameters, axis=1, block_size=3)


@pytest.mark.parametrize("x", [floats(3, 37), np.abs(floats(3, 37)) + 1, np.zeros((2, 37), np.float32)])
def test_dynamic_quantize(x):
    compare("DynamicQuantizeLinear", Fed(x, 0), outputs=3, version=11)


@pytest.mark.parametrize(("left", "right"), [(U8, I8), (U8, U8), (I8, I8)])
def test_matmul_integer(left, right):
    a, b = Fed(codes(left, 2, 5, 67), 0, 1), codes(right, 67, 35, bits=7)
    compare("MatMulInteger", a, b, Fed(left(9)), codes(right, 35, bits=4), version=10)


def test_matmul_integer_of_two_dynamic_inputs():
    compare("MatMulInteger", Fed(codes(U8, 2, 5, 9), 0, 2), Fed(codes(U8, 2, 9, 4), 0, 1), U8(3), Fed(U8(200)))


def test_matmul_integer_is_exact_at_the_extremes_with_a_zero_point_per_row():
    a, b, zero = np.full((3, 130), 255, U8), np.full((130, 17), -128, I8), np.array([0, 1, 200], U8)
    (y,) = run("MatMulInteger", Fed(a, 0), b, Fed(zero))
    np.testing.assert_array_equal(y, (a.astype(int) - zero[:, None]) @ b.astype(int))


def test_conv_integer_pads_with_the_zero_point():
    x, w = Fed(codes(U8, 2, 6, 9, 8), 0, 2, 3), codes(U8, 4, 3, 3, 2)
    compare("ConvInteger", x, w, Fed(U8(77)), U8(120), group=2, pads=[1, 0, 2, 1], strides=[2, 1], dilations=[1, 2])


@pytest.mark.parametrize(("group", "dtype"), [(1, U8), (16, U8), (1, I8)])
def test_qlinear_conv(group, dtype):
    w = codes(I8, 16, 16 // group, 3, 3, bits=7), scales(16) / 9, np.zeros(16, I8)
    x, bias = activation(2, 16, 7, 6, dtype=dtype), codes(np.int32, 16, bits=12)
    compare("QLinearConv", *x, *w, f32(0.1), dtype(90), bias, group=group, auto_pad="SAME_UPPER", atol=1)


def test_qlinear_conv_with_channels_last():
    w = codes(I8, 5, 4, 2, 2, bits=7), f32(0.004), I8(0)
    compare("QLinearConv", *activation(1, 6, 5, 4), *w, f32(0.1), U8(90), channels_last=1, domain=MICROSOFT, atol=1)


def test_qlinear_matmul():
    b = codes(I8, 20, 9, bits=7), scales(9) / 9, np.zeros(9, I8)
    compare("QLinearMatMul", *activation(3, 4, 20), *b, f32(0.05), U8(128), atol=1)


@pytest.mark.parametrize(("result", "atol"), [((), 1e-4), ((f32(0.05), U8(128)), 1)])
def test_qgemm(result, atol):
    b, c = (codes(I8, 9, 20, bits=7), scales(9) / 9, np.zeros(9, I8)), codes(np.int32, 9, bits=12)
    compare("QGemm", *activation(4, 20), *b, c, *result, transB=1, alpha=0.5, domain=MICROSOFT, atol=atol)


def test_products_with_float_results():
    b, zero, bias = codes(I8, 20, 9, bits=7), codes(I8, 9, bits=3), floats(9)
    compare("DynamicQuantizeMatMul", Fed(floats(2, 3, 20), 1), b, scales(9), zero, bias, domain=MICROSOFT, atol=1e-4)
    a, scale, offset = activation(3, 20)
    compare("MatMulIntegerToFloat", a, b, Fed(scale), scales(9), Fed(offset), zero, bias, domain=MICROSOFT, atol=1e-4)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}),
        ("QLinearAveragePool", {"kernel_shape": [2, 2], "channels_last": 1}),
    ],
)
def test_qlinear_operators_of_one_input(op, attributes):
    compare(op, *activation(2, 3, 5, 4), f32(0.02), U8(90), domain=MICROSOFT, atol=1, **attributes)


@pytest.mark.parametrize("version", [11, 13])
def test_qlinear_softmax(version):
    compare(
        "QLinearSoftmax", *activation(2, 3, 4), f32(1 / 256), U8(0), axis=1, opset=version, domain=MICROSOFT, atol=1
    )


def test_qlinear_operators_of_several_inputs():
    a, b, result = activation(4, 5), (codes(U8, 1, 5), f32(0.01), U8(7)), (f32(0.06), U8(99))
    compare("QLinearAdd", *a, *b, *result, domain=MICROSOFT, atol=1)
    compare("QLinearMul", *a, *b, *result, domain=MICROSOFT, atol=1)
    compare("QLinearConcat", *result, *a, *b, axis=0, domain=MICROSOFT, atol=1)
    compare("QLinearWhere", floats(4, 5) > 0, *a, *b, *result, domain=MICROSOFT, atol=1)


@pytest.mark.parametrize(("bits", "zero"), [(4, None), (4, "packed"), (4, "float"), (8, "packed"), (2, None)])
def test_matmul_n_bits(bits, zero):
    zeros = {None: None, "packed": codes(U8, 10, -(-3 * bits // 8)), "float": floats(10, 3) + 8}[zero]
    weights = codes(U8, 10, 3, 2 * bits), scales(10, 3), zeros
    shape = {"K": 40, "N": 10, "bits": bits, "block_size": 16}
    compare("MatMulNBits", Fed(floats(2, 3, 40), 1), *weights, None, floats(10), domain=MICROSOFT, atol=1e-4, **shape)


@pytest.mark.parametrize("zeros", [None, codes(U8, 9, 2)])
def test_gather_block_quantized(zeros):
    table, indices = codes(U8, 9, 24), Fed(np.array([[3, -1, 0], [8, 8, 2]]), 1)
    attributes = {"bits": 4, "block_size": 16, "quantize_axis": 1}
    compare("GatherBlockQuantized", table, indices, scales(9, 3), zeros, domain=MICROSOFT, **attributes)


GGUF = "q1_0 q2_0 q4_0 q4_1 q5_0 q5_1 q8_0 q8_1 q2_k q3_k q4_k q5_k q6_k q8_k iq4_nl iq4_xs tq2_0 mxfp4"


@pytest.mark.parametrize("name", GGUF.split())
def test_dequantize_packed(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[f"gguf:{name}"]]
    model, feed = build(
        "DequantizePacked", Fed(codes(U8, 6 * size)), format=f"gguf:{name}", shape=[3, 2 * elements], version=29
    )
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_allclose(onrush.InferenceSession(model).run(None, feed), expected, rtol=1e-6)


def test_a_qdq_model_keeps_its_weights_as_codes(tmp_path):
    constants = {"s": f32(0.02), "z": U8(128), "w": codes(I8, 256, 1024), "ws": scales(256)}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["a"]),
        helper.make_node("DequantizeLinear", ["w", "ws"], ["b"], axis=0),
        helper.make_node("Gemm", ["a", "b"], ["y"], transB=1),
    ]
    x, y = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 1024]), helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph(nodes, "qdq", [x], [y], [numpy_helper.from_array(v, k) for k, v in constants.items()])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=10).SerializeToString()
    compare_models(model, {"x": floats(3, 1024)}, atol=1e-3)
    (tmp_path / "qdq.onnx").write_bytes(model)
    onrush.compile(tmp_path / "qdq.onnx", tmp_path / "qdq.rush")
    assert (tmp_path / "qdq.rush").stat().st_size < 2 * constants["w"].nbytes
