"""Branches, loops, local functions and sequences, against onnxruntime."""

import numpy as np
import onrush
import pytest
from text_models import assert_close, check, floats, ints, parse, run

YES, NO = np.array(True), np.array(False)


def test_branches_may_differ_in_size_and_return_outer_values():
    check(
        """g (bool go, float[n] x) => (float[] y, float[] z) {
            outer = Tanh(x)
            picked, z = If(go) <
                then_branch = a () => (float[] twice, float[] same) {
                    twice = Concat<axis = 0>(x, outer)
                    same = Identity(outer)
                },
                else_branch = b () => (float[] positive, float[] fixed) <float zero = {0}> {
                    keep = Greater(x, zero)
                    positive = Compress(x, keep)
                    fixed = Constant<value = float[2] {1, 2}>()
                }
            >
            y = Neg(picked)
        }""",
        *((go, floats(n)) for go in (YES, NO) for n in (5, 1)),
    )


def test_only_the_branch_that_runs_constrains_the_inputs():
    check(
        """g (bool go, float[n] x, float[m] w) => (float[] y) {
            y = If(go) <
                then_branch = a () => (float[] dot) { dot = MatMul(x, w) },
                else_branch = b () => (float[] total) { total = ReduceSum<keepdims = 0>(x) }
            >
        }""",
        (YES, floats(3), floats(3)),
        (NO, floats(3), floats(4)),
    )


def test_a_branch_that_cannot_work_fails_only_when_taken():
    session = onrush.InferenceSession(
        parse(
            """g (bool go, float[6] x) => (float[] y) <int64[1] to = {5}> {
                y = If(go) <
                    then_branch = a () => (float[] bad) { bad = Reshape(x, to) },
                    else_branch = b () => (float[] good) { good = Neg(x) }
                >
            }"""
        )
    )
    assert_close(run(session, NO, floats(6)), [-floats(6)])
    with pytest.raises(onrush.InvalidArgument, match="Reshape"):
        run(session, YES, floats(6))


def test_an_exported_squeeze_of_a_dynamic_axis():
    check(
        """g (float[2, n] x) => (float[] y) <int64[1] one = {1}, int64[1] last = {-1}> {
            n = Shape<start = 1>(x)
            single = Equal(n, one)
            squeezed = If(single) <
                then_branch = a () => (float[] s) { s = Squeeze(x, one) },
                else_branch = b () => (float[] t) { t = Identity(x) }
            >
            normal = Softmax(squeezed)
            y = Reshape(normal, last)
        }""",
        floats(2, 1),
        floats(2, 3),
    )


def test_a_loop_grows_its_state_and_ends_on_a_condition():
    check(
        """g (int64 most, bool start, float[n] x) => (float[] grown, float[] sums) <float bound = {40}> {
            grown, sums = Loop(most, start, x) <body = b (int64 i, bool c, float[] s)
                => (bool go, float[] t, float total) {
                size = Abs(s)
                t = Concat<axis = 0>(s, size)
                total = ReduceSum<keepdims = 0>(t)
                go = Less(total, bound)
            }>
        }""",
        *((ints(most), YES, floats(n)) for most, n in [(100, 3), (2, 3), (1, 1)]),
    )


def test_a_loop_that_never_runs_keeps_its_state():
    session = onrush.InferenceSession(
        parse(
            """g (int64 most, bool start, float[3] x) => (float[] y, float[] rows) {
                y, rows = Loop(most, start, x) <body = b (int64 i, bool c, float[3] s)
                => (bool go, float[3] t, float[3] r) {
                    go = Identity(c)
                    t = Neg(s)
                    r = Exp(s)
                }>
            }"""
        )
    )
    for most, start in [(0, YES), (-3, YES), (5, NO)]:
        assert_close(run(session, ints(most), start, floats(3)), [floats(3), floats(0, 3)])


def test_carried_values_change_places_all_at_once():
    check(
        """g (int64 count, float[n] x, float[m] w) => (float[] y, float[] z) {
            y, z = Loop(count, , x, w) <body = b (int64 i, bool c, float[] p, float[] q)
                => (bool go, float[] r, float[] s) {
                go = Identity(c)
                r = Identity(q)
                s = Neg(p)
            }>
        }""",
        *((ints(count), floats(2), floats(5)) for count in range(4)),
    )


def test_nested_loops_see_the_outer_counter_and_shadow_names():
    check(
        """g (float[n, 2] x) => (float[] y) <int64 first = {0}, float[2] zeros = {0, 0}> {
            shape = Shape(x)
            n = Gather(shape, first)
            y = Loop(n, "") <body = outer (int64 i, bool c) => (bool go, float[2] row) {
                go = Identity(c)
                row = Loop(i, , zeros) <body = inner (int64 i, bool c, float[2] s) => (bool on, float[2] t) {
                    on = Identity(c)
                    picked = Gather(x, i)
                    t = Add(s, picked)
                }>
            }>
        }""",
        floats(5, 2),
        floats(1, 2),
    )


def test_collected_rows_may_have_a_size_that_the_body_finds():
    check(
        """g (int64 count, float[n] x) => (int64[] y) <float zero = {0}> {
            y = Loop(count, "") <body = b (int64 i, bool c) => (bool go, int64[] row) {
                go = Identity(c)
                positive = Greater(x, zero)
                at = NonZero(positive)
                row = Add(at, i)
            }>
        }""",
        (ints(3), floats(9)),
    )


def test_scan_along_other_axes_and_backward():
    check(
        """g (float[2] start, float[2, n] x, float[n, 2] w) => (float[] last, float[] rows) {
            last, rows = Scan(start, x, w) <
                num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
                scan_output_axes = [1], scan_output_directions = [1],
                body = b (float[2] s, float[2] p, float[2] q) => (float[2] t, float[2] r) {
                    scaled = Mul(s, p)
                    t = Add(scaled, q)
                    r = Tanh(t)
                }
            >
        }""",
        *((floats(2), floats(2, n), floats(n, 2)) for n in (4, 1)),
    )


def test_local_functions_pass_on_attributes_and_missing_inputs():
    check(
        """g (float[n] x) => (float[] a, float[] b) <float low = {-0.1}> {
            a = local.outer<slope = 0.5>(x, low)
            b = local.outer(x)
        }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        outer <slope: float = 0.25> (x, low) => (y) {
            a = local.inner<factor: float = @slope>(x)
            y = Clip(a, low)
        }
        <domain: "local", opset_import: ["" : 21]>
        inner <factor> (a) => (x) { x = LeakyRelu<alpha: float = @factor>(a) }""",
        floats(9),
    )


@pytest.mark.parametrize("join", ["axis = 0, new_axis = 1", "axis = -1, new_axis = 1", "axis = 0", "axis = 1"])
def test_a_loop_builds_a_sequence(join):
    check(
        f"""g (int64 count, float[n, 3] x) => (float[] y, int64 length) {{
            empty = SequenceEmpty()
            all = Loop(count, , empty) <body = b (int64 i, bool c, seq(float[]) s) => (bool go, seq(float[]) t) {{
                go = Identity(c)
                f = Cast<to = 1>(i)
                next = Add(x, f)
                t = SequenceInsert(s, next)
            }}>
            y = ConcatFromSequence<{join}>(all)
            length = SequenceLength(all)
        }}""",
        (ints(4), floats(2, 3)),
        (ints(1), floats(5, 3)),
    )


def test_a_sequence_is_split_edited_and_joined_at_run_time():
    check(
        """g (float[2, n, 3] x, int64[k] lengths, int64 at) => (float[] picked, float[] joined, seq(float[]) moved) {
            parts = SplitToSequence<axis = 1>(x, lengths)
            picked = SequenceAt(parts, at)
            rest = SequenceErase(parts, at)
            moved = SequenceInsert(rest, picked)
            joined = ConcatFromSequence<axis = 1>(moved)
        }""",
        *((floats(2, 6, 3), ints(lengths), ints(at)) for lengths, at in [([1, 3, 2], 0), ([2, 1, 3], -2), ([6], 0)]),
    )


@pytest.mark.parametrize(("split", "keep"), [("", 0), ("", 1), (", two", 1)])
def test_splitting_a_dynamic_axis_evenly(split, keep):
    check(
        f"""g (float[3, n] x) => (seq(float[]) y) <int64 two = {{2}}> {{
            y = SplitToSequence<axis = 1, keepdims = {keep}>(x{split})
        }}""",
        floats(3, 5),
        floats(3, 2),
    )


def test_a_position_outside_a_sequence_is_an_error():
    text = "g (seq(float[n]) all, int64 at) => (float[] y) { y = SequenceAt(all, at) }"
    with pytest.raises(onrush.InvalidArgument, match="position -3 is out of range for a sequence of 2"):
        run(onrush.InferenceSession(parse(text)), [floats(2), floats(3)], ints(-3))
