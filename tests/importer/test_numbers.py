"""Values at the edges: narrow types, extreme arguments, empty tensors, and the forms of older opsets."""

import ml_dtypes
import numpy as np
import onrush
import pytest
from onnx import helper
from text_models import assert_close, check, floats, ints, parse, run

MINIFLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]


def cast(x, dtype, **attributes):
    code, to = (helper.np_dtype_to_tensor_dtype(np.dtype(each)) for each in (x.dtype, dtype))
    ports = [helper.make_tensor_value_info("x", code, ["n"])], [helper.make_tensor_value_info("y", to, None)]
    graph = helper.make_graph([helper.make_node("Cast", ["x"], ["y"], to=to, **attributes)], "g", *ports)
    return run(onrush.InferenceSession(helper.make_model(graph).SerializeToString()), x)[0]


def every_value(dtype):
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)


def assert_identical(actual, expected):
    """Zeros differ by sign, and NaNs do not differ."""
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("name", [*MINIFLOATS, "float8_e8m0fnu"])
def test_every_narrow_float_is_decoded(name):
    values = every_value(getattr(ml_dtypes, name))
    assert_identical(cast(values, np.float32), values)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", MINIFLOATS)
def test_narrow_floats_round_to_even(name, saturate):
    dtype = getattr(ml_dtypes, name)
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = halves[~np.isnan(halves)]
    x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    largest = float(ml_dtypes.finfo(dtype).max)
    expected = (x.clip(-largest, largest) if saturate else x).astype(dtype)
    assert_identical(cast(x, dtype, saturate=saturate), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("op", "reference"),
    [
        ("Asin", np.arcsin),
        ("Acos", np.arccos),
        ("Asinh", np.arcsinh),
        ("Acosh", np.arccosh),
        ("Atanh", np.arctanh),
        ("Sinh", np.sinh),
        ("Cosh", np.cosh),
        ("Sign", np.sign),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
        ("Relu", lambda x: np.maximum(x, 0)),
    ],
)
def test_composed_functions_keep_their_precision(op, reference, dtype):
    sizes = [0, 1e-20, 1e-6, 0.3, 1 - 1e-7, 1, 1 + 2e-7, 2.5, 19, 21, 80, 1e5, 1e10, 1e30, np.inf, np.nan]
    x, name = np.array(sizes + [-size for size in sizes], dtype), "float" if dtype == np.float32 else "double"
    actual = run(onrush.InferenceSession(parse(f"g ({name}[n] x) => ({name}[] y) {{ y = {op}(x) }}")), x)[0]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, reference(x.astype(np.float64)).astype(dtype), 16 * np.finfo(dtype).eps)


def test_half_floats_are_summed_in_single_precision():
    text = "g (float16[n] x) => (float16[] mean, float16[] norm) { mean = ReduceMean(x)\n norm = ReduceL2(x) }"
    results = run(onrush.InferenceSession(parse(text)), np.full(10_000, 300, np.float16))
    assert_close(results, [np.float16([300]), np.float16([30_000])])


def test_a_half_softmax_survives_a_long_axis():
    session = onrush.InferenceSession(parse("g (float16[n] x) => (float16[] y) { y = Softmax(x) }"))
    np.testing.assert_array_equal(run(session, np.zeros(2**17, np.float16))[0], np.float16(2**-17))


def test_large_integers_stay_exact():
    text = "g (int64[n] x, int32[n] e) => (int64[] power, int64[] top) { power = Pow(x, e)\n top = ArgMax(x) }"
    x, e = ints([3, 2**62, 2**62 + 1, -7]), np.int32([39, 1, 1, 21])
    assert_close(run(onrush.InferenceSession(parse(text)), x, e), [x**e, ints([2])])


def test_extremes_with_nan_and_ties():
    session = onrush.InferenceSession(
        parse(
            """g (float[n] x) => (int64[] first, int64[] last, float[] total, float[] top, int64[] at)
            <int64[1] k = {3}> {
                first = ArgMax(x)
                last = ArgMin<select_last_index = 1>(x)
                total = ReduceLogSumExp(x)
                top, at = TopK(x, k)
            }"""
        )
    )
    for values, first, last, at in [
        ([1, 500, 1, 500], 1, 2, [1, 3, 0]),
        ([-np.inf] * 4, 0, 3, [0, 1, 2]),
        ([1, np.inf, 2, 0], 1, 3, [1, 2, 0]),
        ([1, np.nan, 2, 0], 1, 1, [1, 2, 0]),
    ]:
        x = np.float32(values)
        with np.errstate(all="ignore"):
            total = np.logaddexp.reduce(x, keepdims=True)
        assert_close(run(session, x), [ints([first]), ints([last]), total, x[at], ints(at)])


@pytest.mark.parametrize("order", [0, 1])
def test_unique_rows(order):
    check(
        f"""g (int64[n, m] x) => (int64[] y, int64[] first, int64[] inverse, int64[] counts) {{
            y, first, inverse, counts = Unique<axis = 0, sorted = {order}>(x)
        }}""",
        *(np.random.default_rng(0).integers(-1, 2, shape) for shape in [(40, 3), (1, 2), (9, 1)]),
    )


def test_an_empty_selection_flows_on():
    check(
        """g (float[n, 3] x) => (float[] joined, int64[] at, float[] running, float[] distinct, float[] tiled)
        <float high = {99}, int64 axis = {0}, int64[2] twice = {2, 2}> {
            above = Greater(x, high)
            found = NonZero(above)
            at = Transpose(found)
            picked = GatherND(x, at)
            running = CumSum(picked, axis)
            distinct = Unique(picked)
            joined = ScatterND(x, at, running)
            floats = Cast<to = 1>(at)
            tiled = Tile(floats, twice)
        }""",
        floats(4, 3),
        floats(4, 3) * 200,
    )


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "y = Slice<starts = [1, -2], ends = [9, 9], axes = [1, 3]>(x)"),
        (7, "y = Pad<pads = [0, 0, 1, -1, 0, 1, 0, 2], value = 1.5>(x)"),
        (7, "y = Clip<min = -0.5>(x)"),
        (7, "y, at = TopK<k = 2, axis = 1>(x)"),
        (7, "rest, y = Split<axis = 1, split = [1, 3]>(x)"),
        (9, "y = Hardmax<axis = 2>(x)"),
        (9, "u = Unsqueeze<axes = [0, 5]>(x)\n y = Squeeze<axes = [5]>(u)"),
        (11, "y = LogSoftmax<axis = -3>(x)"),
        (12, "y = ReduceSum<axes = [-1, 0], keepdims = 0>(x)"),
        (13, "y = Softmax(x)"),
        (13, "y = ReduceMean<axes = [1]>(x)"),
        (18, "a, b, y = Split<axis = 3, num_outputs = 3>(x)"),
        (18, "s = Constant<value = float[2] {2, -3}>()\n y = GroupNormalization<num_groups = 2>(x, s, s)"),
    ],
)
def test_each_opset_has_its_own_form(opset, nodes):
    check(f"g (float[n, 4, 3, w] x) => (float[] y) {{ {nodes} }}", floats(2, 4, 3, 5), opset=opset)
