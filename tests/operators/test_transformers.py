"""Attention, rotary embeddings, and the fused operators of com.microsoft."""

import numpy as np
import pytest
from one_node import MICROSOFT, Fed, codes, compare, f32, floats, i32, i64, run


def tokens(length, width, seed=0):
    return Fed(floats(2, length, width, seed=seed), 0, 1)


def cache(heads, length, seed=0):
    return Fed(floats(2, heads, length, 16, seed=seed), 0, 2)


def angles(width):
    return np.cos(floats(40, width)), np.sin(floats(40, width))


@pytest.mark.parametrize("mask", [None, Fed(floats(2, 1, 5, 12) > -1, 0, 2, 3), Fed(floats(5, 12), 0, 1)])
def test_attention_with_grouped_heads_and_a_past(mask):
    operands = tokens(5, 64), tokens(5, 32, 1), tokens(5, 32, 2), mask, cache(2, 7), cache(2, 7, 1)
    compare("Attention", *operands, outputs=3, q_num_heads=4, kv_num_heads=2, is_causal=1, version=23)


def test_a_masked_row_is_zero_while_a_nan_stays():
    q, keep = floats(1, 1, 3, 16), np.array([[True] * 4, [False] * 4, [True] * 4])
    q[0, 0, 2, 0] = np.nan
    (y,) = run("Attention", Fed(q), floats(1, 1, 4, 16), floats(1, 1, 4, 16, seed=1), Fed(keep), version=23)
    assert np.isfinite(y[0, 0, 0]).all() and (y[0, 0, 1] == 0).all() and np.isnan(y[0, 0, 2]).all()


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embeddings(interleaved):
    positions, partly = Fed(codes(np.uint8, 2, 5, bits=5).astype(np.int64), 0, 1), {"rotary_embedding_dim": 8}
    compare("RotaryEmbedding", cache(3, 5), *angles(4), positions, interleaved=interleaved, version=23, **partly)
    attributes = {"interleaved": interleaved, "domain": MICROSOFT}
    compare("RotaryEmbedding", tokens(5, 48), positions, *angles(8), **attributes)
    compare("RotaryEmbedding", cache(3, 5), Fed(i64([7])), *angles(4), num_heads=3, **partly, **attributes)


RAW_MASK = i32([[1, 1, 1, 1, 1], [1, 1, 0, 1, 0]])
MASKS = [None, Fed(i32([5, 2]), 0), Fed(RAW_MASK, 0, 1), Fed((floats(2, 5, 5) > -1).astype(np.int32), 0, 1, 2)]


@pytest.mark.parametrize("mask", [*MASKS, Fed(i32([5, 4, 0, 2]), 0)])
def test_fused_attention(mask):
    operands = tokens(5, 24), floats(24, 80) / 4, floats(80), mask, None, Fed(floats(1, 2, 5, 5), 2, 3)
    compare("Attention", *operands, num_heads=2, qkv_hidden_sizes=[32, 32, 16], domain=MICROSOFT)


def test_fused_attention_with_a_past():
    operands = tokens(3, 32), floats(32, 96) / 4, floats(96), Fed(RAW_MASK, 0, 1), Fed(floats(2, 2, 2, 2, 16), 1, 3)
    compare("Attention", *operands, outputs=2, num_heads=2, unidirectional=1, scale=0.2, domain=MICROSOFT)


def test_quantized_attention():
    x, w = Fed(codes(np.uint8, 2, 5, 32), 0, 1), codes(np.int8, 32, 96, bits=7)
    operands = x, w, floats(96), Fed(f32(0.01)), f32(0.005), MASKS[1], Fed(np.uint8(120)), np.int8(0)
    compare("QAttention", *operands, num_heads=2, domain=MICROSOFT)


@pytest.mark.parametrize("mask", MASKS)
def test_multi_head_attention(mask):
    operands = tokens(5, 32), tokens(5, 32, 1), tokens(5, 16, 2), floats(80), mask, Fed(floats(2, 1, 5, 5), 0, 2, 3)
    compare("MultiHeadAttention", *operands, num_heads=2, domain=MICROSOFT)


def test_multi_head_attention_with_a_cache():
    operands = tokens(3, 32), tokens(3, 32, 1), tokens(3, 32, 2), floats(96), None, None, cache(2, 4), cache(2, 4, 1)
    compare("MultiHeadAttention", *operands, outputs=3, num_heads=2, unidirectional=1, domain=MICROSOFT)
    compare("MultiHeadAttention", tokens(3, 32), cache(2, 9), cache(2, 9, 1), floats(96), num_heads=2, domain=MICROSOFT)


@pytest.mark.parametrize(
    ("new", "room", "lengths", "attributes"),
    [
        (5, 0, [5, 5], {}),
        (1, 6, [7, 4], {"do_rotary": 1}),
        (1, 12, [7, 7], {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3}),
        (5, 12, [5, 5], {"do_rotary": 1, "softcap": 2.0, "scale": 0.4}),
        (5, 0, [5, 5], {"smooth_softmax": 1}),
    ],
)
def test_group_query_attention(new, room, lengths, attributes):
    operands = [tokens(new, 64), tokens(new, 32, 1), tokens(new, 32, 2), cache(2, room), cache(2, room, 1)]
    operands += [Fed(i32(lengths) - 1, 0), Fed(i32(max(lengths))), *(angles(8) if "do_rotary" in attributes else ())]
    compare("GroupQueryAttention", *operands, outputs=3, num_heads=4, kv_num_heads=2, domain=MICROSOFT, **attributes)


def test_group_query_attention_on_a_packed_later_chunk_with_positions_bias_and_sinks():
    past = [Fed(floats(1, 2, 4, 16, seed=seed), 2) for seed in range(2)]
    operands = [Fed(floats(1, 3, 128), 1), None, None, *past, Fed(i32([6])), Fed(i32(7)), *angles(8)]
    operands += [Fed(i64([[9, 3, 20]]), 1), Fed(floats(1, 4, 3, 7), 2, 3), floats(4)]
    compare("GroupQueryAttention", *operands, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1, domain=MICROSOFT)


def test_skip_and_simplified_layer_norms():
    x, skip, (gamma, beta, bias), with_sum = tokens(3, 20), tokens(3, 20, 1), floats(3, 20), [True, False, False, True]
    compare("SkipLayerNormalization", x, skip, gamma, beta, bias, outputs=with_sum, domain=MICROSOFT)
    compare("SkipLayerNormalization", x, floats(3, 20), gamma, epsilon=0.1, domain=MICROSOFT)
    compare("SkipSimplifiedLayerNormalization", x, skip, gamma, bias, outputs=with_sum, domain=MICROSOFT)
    compare("SimplifiedLayerNormalization", x, gamma, epsilon=0.1)


@pytest.mark.parametrize("positions", [None, Fed(i32([[4, 2, 0, 7, 7]]), 1)])
def test_embed_layer_norm(positions):
    ids, segments = Fed(codes(np.uint8, 2, 5, bits=4).astype(np.int32), 0, 1), Fed(1 - RAW_MASK, 0, 1)
    tables, mask = (floats(16, 20), floats(9, 20), floats(2, 20)), Fed(-np.sort(-RAW_MASK), 0, 1)
    operands = ids, segments, *tables, floats(20), floats(20, seed=1), mask, positions
    compare("EmbedLayerNormalization", *operands, outputs=3, domain=MICROSOFT)


def test_gelus():
    x = Fed(floats(2, 3, 20) * 3, 0, 1)
    compare("Gelu", x, domain=MICROSOFT)
    compare("BiasGelu", x, floats(20), domain=MICROSOFT)
    compare("FastGelu", x, floats(20), domain=MICROSOFT)
    compare("QuickGelu", x, domain=MICROSOFT)


def test_fused_products():
    compare("FusedMatMul", Fed(floats(2, 4, 3), 0), floats(5, 4), transA=1, transB=1, alpha=0.3, domain=MICROSOFT)
    a, b = Fed(floats(3, 2, 6, 4), 0), Fed(floats(5, 2, 6, 4))
    compare("FusedMatMul", a, b, transBatchA=1, transBatchB=1, transB=1, domain=MICROSOFT)
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.2, "domain": MICROSOFT}
    compare("FusedGemm", Fed(floats(3, 4), 0), floats(5, 4), floats(5), transB=1, beta=0.5, **leaky)


@pytest.mark.parametrize(
    ("name", "parameters"), [("Relu", None), ("Clip", [-0.5, 2.0]), ("HardSigmoid", [0.3, 0.4]), ("LeakyRelu", [0.1])]
)
def test_fused_conv(name, parameters):
    operands = Fed(floats(2, 3, 5, 5), 0), floats(4, 3, 3, 3), floats(4), Fed(floats(2, 4, 5, 5), 0)
    compare("FusedConv", *operands, pads=[1] * 4, activation=name, activation_params=parameters, domain=MICROSOFT)
