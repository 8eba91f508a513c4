"""Einsum, Det, the losses and random numbers."""

import numpy as np
import onrush
import pytest
from one_node import Fed, compare, f32, floats, i64, run
from onnx import TensorProto, helper, parser


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bqc, bchw -> bqhw", [(2, 3, 4), (2, 4, 5, 6)]),
        ("i,j", [(3,), (4,)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("...ij,...jA", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("iij,jkk->", [(3, 3, 4), (4, 2, 2)]),
        ("ab,bc->c", [(3, 1), (4, 2)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    (y,) = run("Einsum", *(Fed(x, 0) for x in operands), equation=equation)
    np.testing.assert_allclose(y, np.einsum(equation, *operands), rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("equation", ["ij,jk->ii", "ij->k", "i,jk", "i.j,jk", "ij,jk->i->k"])
def test_a_malformed_equation_is_refused(equation):
    with pytest.raises(onrush.InvalidModel, match="equation"):
        run("Einsum", Fed(floats(2, 2)), floats(2, 2), equation=equation)


def test_det_pivots_and_survives_a_singular_matrix():
    x = floats(4, 5, 5)
    x[1, 0, 0], x[2, :, 1], x[3] = 0, 0, np.eye(5)[[1, 0, 2, 3, 4]]
    compare("Det", Fed(x, 0, 1, 2))


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses(reduction):
    operands = Fed(floats(2, 5, 3), 0, 2), Fed(i64([[1, -100, 4], [0, 0, 2]]), 0, 1), np.abs(floats(5))
    attributes = {"reduction": reduction, "ignore_index": -100, "version": 13}
    compare("NegativeLogLikelihoodLoss", *operands, **attributes)
    compare("SoftmaxCrossEntropyLoss", *operands, outputs=2, **attributes)


def test_a_label_out_of_range_is_an_error():
    with pytest.raises(onrush.InvalidArgument, match="label"):
        run("NegativeLogLikelihoodLoss", floats(2, 5), Fed(i64([1, 5])))


def test_uniform_and_normal_numbers_have_their_moments():
    (uniform,) = run("RandomUniform", shape=[200, 500], low=2.0, high=5.0)
    assert uniform.min() >= 2 and uniform.max() < 5
    np.testing.assert_allclose([uniform.mean(), uniform.var()], [3.5, 0.75], atol=0.01)
    assert abs(np.corrcoef(uniform[:, 1:].ravel(), uniform[:, :-1].ravel())[0, 1]) < 0.01
    (normal,) = run("RandomNormalLike", Fed(np.zeros(100_000), 0), mean=1.0, scale=2.0)
    assert normal.dtype == np.float64
    np.testing.assert_allclose([normal.mean(), normal.std(), (normal > 5).mean() * 10], [1, 2, 0.2275], atol=0.02)


def test_half_floats_stay_below_the_upper_bound():
    assert run("RandomUniform", shape=[50_000], dtype=TensorProto.FLOAT16)[0].max() < 1


def test_a_seed_decides_the_numbers():
    first, again, other = (run("RandomNormal", shape=[9], seed=seed)[0] for seed in (1.0, 1.0, 2.0))
    assert (first == again).all() and (first != other).all()


def test_each_node_and_each_round_of_a_loop_draws_its_own_numbers():
    graph = parser.parse_graph("""
        g (int64 n) => (float[?, 4] a, float[?, 4] b) {
            a, b = Loop(n, "") <body = round (int64 i, bool go) => (bool on, float[4] x, float[4] y) {
                on = Identity(go)
                x = RandomUniform <shape = [4]> ()
                y = RandomUniform <shape = [4]> ()
            }>
        }""")
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    drawn = onrush.InferenceSession(model.SerializeToString()).run(None, {"n": i64(3)})
    assert len(np.unique(drawn)) == 24


def test_bernoulli_and_multinomial_follow_their_probabilities():
    (flips,) = run("Bernoulli", Fed(np.tile(f32([0, 0.3, 1]), (50_000, 1)), 0))
    np.testing.assert_allclose(flips.mean(0), [0, 0.3, 1], atol=0.01)
    logits = f32([[-np.inf, 100, 100 + np.log(3), -np.inf], [0, 0, 0, 0]])
    (draws,) = run("Multinomial", Fed(logits, 0), sample_size=50_000)
    shares = [np.bincount(row, minlength=4) / 50_000 for row in draws]
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75, 0], [0.25] * 4], atol=0.01)
    assert set(draws[0]) == {1, 2}


def test_dropout_drops_only_in_training():
    x = floats(50_000)
    y, mask = run("Dropout", Fed(x, 0), f32(0.2), Fed(True), outputs=2)
    np.testing.assert_allclose(y, x * mask / 0.8, rtol=1e-6)
    assert abs(mask.mean() - 0.8) < 0.01
    compare("Dropout", Fed(x, 0), f32(0.2), Fed(False), outputs=2)
    compare("Dropout", Fed(x, 0), ratio=0.3, version=7)


def test_a_long_sum_down_columns_keeps_its_precision():
    (y,) = run("ReduceMean", Fed(np.full((20_000, 16), 0.1, np.float32), 0), i64([0]))
    np.testing.assert_allclose(y, 0.1, rtol=1e-5)
