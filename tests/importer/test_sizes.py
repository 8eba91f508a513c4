"""Dynamic sizes: one artifact serves all valid inputs, whatever its fast variant assumes, and refuses the others."""

import itertools
import re

import numpy as np
import onrush
import pytest
from text_models import check, floats, ints, parse, run
from tiny_models import program


def test_sizes_of_one_broadcast_through_products_and_choices():
    check(
        """g (float[b, m, k] x, float[b, k, n] w, bool[b, m, n] keep) => (float[] y) {
            p = MatMul(x, w)
            q = Neg(p)
            y = Where(keep, p, q)
        }""",
        *(
            (floats(a, 3, 4), floats(b, 4, 5), floats(*mask) > 0)
            for a, b, mask in [(2, 2, (2, 3, 5)), (1, 2, (2, 1, 5)), (2, 1, (1, 3, 1)), (1, 1, (4, 3, 5))]
        ),
        (floats(2, 0, 4), floats(2, 4, 5), floats(1, 1, 1) > 0),
    )


def test_a_dynamic_size_broadcasts_with_a_fixed_one():
    text = "g (float[n] x) => (float[] y) <float[3] c = {1, 2, 3}> { y = Add(x, c) }"
    check(text, floats(3), floats(1))
    with pytest.raises(onrush.InvalidArgument, match=r"Add node.*\[2\] and \[3\]"):
        run(onrush.InferenceSession(parse(text)), floats(2))


def test_sizes_that_must_agree_are_named_in_the_error():
    text = "g (float[m, k] a, float[j, n] b) => (float[] y) { [product] y = MatMul(a, b) }"
    with pytest.raises(onrush.InvalidArgument, match=r"MatMul node 'product'.*\[2, 3\] and \[4, 5\]"):
        run(onrush.InferenceSession(parse(text)), floats(2, 3), floats(4, 5))


def test_a_name_that_is_a_sum_is_only_a_hint():
    check(
        'g (float[a] x, float[b] y, float["a + b"] z) => (float[] all) { all = Concat<axis = 0>(x, y, z) }',
        (floats(2), floats(3), floats(5)),
        (floats(2), floats(3), floats(1)),
    )


def test_slices_with_bounds_from_data():
    edges = [-(2**63), -7, -5, -2, -1, 0, 1, 4, 5, 9, 2**62]
    session = onrush.InferenceSession(
        parse(
            """g (float[n] x, int64[1] start, int64[1] end, int64[1] step) => (float[] y) <int64[1] axes = {0}> {
                y = Slice(x, start, end, axes, step)
            }"""
        )
    )
    for size, start, end, step in itertools.product([0, 1, 5], edges, edges, [1, 2, -1, -3, 2**62, -(2**63)]):
        x = floats(size)
        # Going backward, ONNX clamps a start before the beginning to the first element, where Python gives nothing.
        expected = x[slice(max(start, -size) if step < 0 else start, end, step)]
        actual = run(session, x, ints([start]), ints([end]), ints([step]))[0]
        np.testing.assert_array_equal(actual, expected, err_msg=f"{size=} {start=} {end=} {step=}", strict=True)


def test_slices_with_bounds_from_sizes_still_clamp():
    check(
        """g (float[n] x, float[m] like) => (float[] head, float[] tail, float[] last, float[] inner)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] back = {-1}, int64[1] far = {9223372036854775807}> {
            m = Shape(like)
            minus = Neg(m)
            head = Slice(x, zero, m)
            tail = Slice(x, minus, far)
            last = Slice(x, back, far)
            inner = Slice(x, one, back)
        }""",
        *((floats(n), floats(m)) for n, m in itertools.product([0, 1, 2, 6], [0, 1, 4, 9])),
    )


def test_a_reshape_target_from_data_may_copy_and_infer():
    text = "g (float[a, b, 4] x, int64[3] to) => (float[] y) { y = Reshape(x, to) }"
    check(text, *((floats(2, 3, 4), ints(to)) for to in ([4, 3, 2], [0, -1, 2], [-1, 0, 0], [1, 24, -1], [0, 0, 0])))
    session = onrush.InferenceSession(parse(text))
    for to in ([5, 3, 2], [-1, -1, 2], [-2, -3, 4], [7, -1, 1], [2**62, 4, 6], [2**61 + 3, 8, 1]):
        with pytest.raises(onrush.InvalidArgument, match="Reshape node"):
            run(session, floats(2, 3, 4), ints(to))


def test_a_size_that_turns_out_zero_copies_in_a_reshape():
    check(
        """g (float[a, b] x, float[n] like) => (float[] y) <int64[1] rest = {-1}> {
            n = Shape(like)
            to = Concat<axis = 0>(n, rest)
            y = Reshape(x, to)
        }""",
        *((floats(3, 4), floats(n)) for n in (2, 0, 12)),
    )


def test_sizes_through_floats_round_as_floats_do():
    check(
        """g (bool[n] x) => (int64[1] half, int64[1] third, int64[1] scaled, int64[1] same)
        <float two = {2}, float three = {3}, float odd = {0.7}> {
            n = Shape(x)
            f = Cast<to = 1>(n)
            h = Div(f, two)
            c = Ceil(h)
            half = Cast<to = 7>(c)
            t = Div(f, three)
            third = Cast<to = 7>(t)
            s = Mul(f, odd)
            scaled = Cast<to = 7>(s)
            same = Cast<to = 7>(f)
        }""",
        *(np.zeros(n, bool) for n in (0, 1, 9, 10, 2**24 - 1, 2**24 + 3)),
    )


def test_arithmetic_on_sizes_truncates_and_wraps():
    check(
        """g (float[a, b] x) => (int64[] quotient, int64[] rest, int8[] narrow, int64[] wrapped, bool[] less)
        <int64[1] three = {3}, int64[1] huge = {4611686018427387905}> {
            a = Shape<end = 1>(x)
            b = Shape<start = 1>(x)
            d = Sub(a, b)
            quotient = Div(d, three)
            rest = Mod(d, three)
            narrow = Cast<to = 3>(b)
            wrapped = Mul(b, huge)
            less = Less(a, b)
        }""",
        floats(1, 8),
        floats(9, 2),
        floats(2, 200),
    )


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    "attributes",
    ['auto_pad = "SAME_UPPER"', 'auto_pad = "SAME_LOWER"', "pads = [1, 0, 1, 2], ceil_mode = 1", "ceil_mode = 1"],
)
def test_pools_over_dynamic_sizes(pool, attributes):
    attributes += ", count_include_pad = 1" if pool == "AveragePool" and "pads" in attributes else ""
    check(
        f"""g (float[1, 2, h, w] x) => (float[] y) {{
            y = {pool}<kernel_shape = [2, 3], strides = [2, 3], {attributes}>(x)
        }}""",
        *(floats(1, 2, h, w) for h, w in [(2, 3), (5, 7), (6, 8), (7, 9)]),
    )


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_from_data(mode):
    check(
        f'g (float[a, b] x, int64[4] pads) => (float[] y) {{ y = Pad<mode = "{mode}">(x, pads) }}',
        *((floats(4, 5), ints(pads)) for pads in ([0, 0, 0, 0], [1, 2, 3, 0], [-1, 2, 1, -1])),
    )


def test_a_rank_that_depends_on_a_size_forks_the_model():
    check(
        """g (float[n, 3] x) => (float[] y) <int64[1] flat = {-1}> {
            s = Squeeze(x)
            t = Transpose(s)
            y = Reshape(t, flat)
        }""",
        floats(2, 3),
        floats(1, 3),
    )


def test_an_output_has_one_rank():
    session = onrush.InferenceSession(parse("g (float[n, 3] x) => (float[] y) { y = Squeeze(x) }"))
    assert run(session, floats(2, 3))[0].shape == (2, 3)
    with pytest.raises(onrush.InvalidArgument, match=r"serves only inputs.*pinned"):
        run(session, floats(1, 3))


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("Gather(x, at)", "k"),
        ("GatherElements(x, at)", "k"),
        ("ScatterElements(x, at, new)", "k"),
        ("GatherND(x, at)", "k, 1"),
        ("ScatterND(x, at, new)", "k, 1"),
    ],
)
def test_an_index_out_of_range_is_shown(node, shape):
    text = f"g (float[n] x, int64[{shape}] at, float[k] new) => (float[] y) {{ [pick] y = {node} }}"

    def feed(size, at):
        return floats(size), ints(at).reshape((-1, 1) if "1" in shape else -1), floats(len(at))

    check(text, feed(5, [4, -5, 2]))
    session = onrush.InferenceSession(parse(text))
    for size, index in [(5, 5), (5, -6), (5, 2**63 - 1), (5, -(2**63))]:
        with pytest.raises(onrush.InvalidArgument, match=f"'pick': index {index} is out of range.* {size}$"):
            run(session, *feed(size, [0, index, 0]))
    with pytest.raises(onrush.InvalidArgument, match=r"pick.*(empty tensor|size 0)"):
        run(session, *feed(0, [0]))


def test_overriding_an_initializer_may_change_shapes():
    session = onrush.InferenceSession(
        parse("g (float[6] x, int64[2] to) => (float[] y) <int64[2] to = {2, 3}> { y = Reshape(x, to) }")
    )
    assert session.run(None, {"x": floats(6)})[0].shape == (2, 3)
    assert session.run(None, {"x": floats(6), "to": ints([-1, 1])})[0].shape == (6, 1)


def test_an_initializer_that_sets_axes_stays_usable():
    session = onrush.InferenceSession(
        parse("g (float[2, 3] x, int64[1] axes) => (float[] y) <int64[1] axes = {1}> { y = ReduceSum(x, axes) }")
    )
    assert session.run(None, {"x": floats(2, 3)})[0].shape == (2, 1)
    with pytest.raises(onrush.InvalidArgument, match="axes"):
        session.run(None, {"x": floats(2, 3), "axes": ints([0])})


@pytest.fixture
def graph_of(tmp_path):
    def emit(text, *flags):
        (tmp_path / "model.onnx").write_bytes(parse(text))
        result = program(
            "onrush", "compile", tmp_path / "model.onnx", "--emit", "graph", "-o", tmp_path / "out", *flags
        )
        assert result.returncode == 0, result.stderr
        return min((tmp_path / "out").iterdir()).read_text()

    return emit


SPLIT_HEADS = """g (float[batch, length, 8] x) => (float[] y) <int64[2] heads = {2, -1}, int64[2] first = {0, 1}> {
    shape = Shape(x)
    leading = Gather(shape, first)
    to = Concat<axis = 0>(leading, heads)
    split = Reshape(x, to)
    y = Relu(split)
}"""


def test_shape_arithmetic_leaves_no_trace_and_needs_no_second_variant(graph_of):
    graph = graph_of(SPLIT_HEADS)
    assert "float32[batch, length, 2, 4]" in graph
    assert not re.search("int64|measure|require|when", graph), graph


def test_formulas_for_sizes_stay_short_in_a_deep_model(graph_of):
    layer = "s{0} = Shape(x{0})\n e{0} = Sub(s{0}, m)\n p{0} = Slice(x{0}, m, e{0})\n x{1} = Concat<axis = 0>(p{0}, w)"
    layers = "\n".join(layer.format(k, k + 1) for k in range(30))
    text = f"g (float[n] x0, float[k] w) => (float[] x30) {{ m = Shape(w)\n {layers} }}"
    assert len(graph_of(text)) < 1_000_000
    check(text, (floats(90), floats(2)), (floats(5), floats(4)))


def test_pinned_dims_are_numbers(graph_of):
    assert "float32[3, length, 2, 4]" in graph_of(SPLIT_HEADS, "--dim", "batch=3", "--dim", "length=1..9")


def test_the_fast_variant_solves_a_mask_for_past_and_new(graph_of):
    graph = graph_of(
        """g (float[past] cache, float[new] x, float[total] mask) => (float[] y) {
            all = Concat<axis = 0>(cache, x)
            y = Mul(all, mask)
        }"""
    )
    fast, general = re.findall(r"(float32\[.*\]) = input 2", graph)
    assert (fast, general) == ("float32[past + new]", "float32[total]")
