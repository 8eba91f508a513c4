"""Small models of each family, with sizes that no number of ranks divides evenly."""

import numpy as np
import onnx
from test_experts import Block, index_add, with_a_residual_and_a_shared_expert
from tiny_models import VOCABULARY, parse

DEPTH, HIDDEN = 32, 224
SWAP = "Transpose<perm = [0, 2, 1, 3]>"


def weights(**shapes):
    rng = np.random.default_rng(len(shapes))
    return {name: (rng.normal(size=shape) / np.sqrt(shape[0])).astype(np.float32) for name, shape in shapes.items()}


def attention(n, mask):
    """From q, k and v of layer `n`, each [batch, heads, positions, depth], to its result with the heads joined."""
    return f"""
        turned{n} = Transpose<perm = [0, 1, 3, 2]>(k{n})
        scores{n} = MatMul(q{n}, turned{n})   scaled{n} = Mul(scores{n}, scale)
        masked{n} = Where({mask}, scaled{n}, never)   shares{n} = Softmax(masked{n})
        heads{n} = MatMul(shares{n}, v{n})   rows{n} = {SWAP}(heads{n})   joined{n} = Reshape(rows{n}, joined)"""


def rest_of_layer(n):
    return f"""
        mixed{n} = MatMul(joined{n}, out{n})   sum{n} = Add(x{n}, mixed{n})   y{n} = LayerNormalization(sum{n}, gain)
        wide{n} = MatMul(y{n}, up{n})   biased{n} = Add(wide{n}, bias{n})   bent{n} = Gelu(biased{n})
        narrow{n} = MatMul(bent{n}, down{n})   x{n + 1} = Add(y{n}, narrow{n})"""


def layer_weights(width, layers):
    shapes = {"out": (width, width), "up": (width, HIDDEN), "bias": (HIDDEN,), "down": (HIDDEN, width)}
    return {f"{name}{n}": shape for n in range(layers) for name, shape in shapes.items()}


def encoder():
    """Three layers of five heads, each of which packs its queries, keys and values in another way."""
    heads, width = 5, 5 * DEPTH
    apart = "\n".join(f"{it}0r = Reshape({it}0s, by_head)   {it}0 = {SWAP}({it}0r)" for it in "qkv")
    picked = "\n".join(
        f"{it}1 = Gather(stack1, {index})" for it, index in zip("qkv", ["zero", "one", "two"], strict=True)
    )
    text = f"""
        encoder (int64[batch, length] ids, bool[batch, length] mask)
            => (float[batch, length, 301] logits, float[batch, {width}] pooled)
        <int64[4] by_head = {{0, 0, {heads}, {DEPTH}}}, int64[5] by_role = {{0, 0, 3, {heads}, {DEPTH}}},
         int64[4] by_triple = {{0, 0, {heads}, {3 * DEPTH}}}, int64[3] joined = {{0, 0, {width}}},
         int64[2] middle = {{1, 2}}, int64[1] along = {{1}}, int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}},
         float scale = {{0.18}}, float never = {{-1e30}}> {{
            x0 = Gather(words, ids)   visible = Unsqueeze(mask, middle)
            all0 = MatMul(x0, qkv0)   q0s, k0s, v0s = Split<axis = 2, num_outputs = 3>(all0)
            {apart} {attention(0, "visible")} {rest_of_layer(0)}
            all1 = MatMul(x1, qkv1)   roles1 = Reshape(all1, by_role)
            stack1 = Transpose<perm = [2, 0, 3, 1, 4]>(roles1)
            {picked} {attention(1, "visible")} {rest_of_layer(1)}
            all2 = MatMul(x2, qkv2)   triples2 = Reshape(all2, by_triple)   stack2 = {SWAP}(triples2)
            q2, k2, v2 = Split<axis = 3, num_outputs = 3>(stack2)
            {attention(2, "visible")} {rest_of_layer(2)}
            head = Transpose(words)   logits = MatMul(x3, head)
            pooled = ReduceMax<keepdims = 0>(x3, along)
        }}"""
    packed = {f"qkv{n}": (width, 3 * width) for n in range(3)}
    constants = weights(words=(301, width), **packed, **layer_weights(width, 3))
    return parse(text, gain=np.ones(width, np.float32), **constants)


def encoder_feed(batch, length):
    rng = np.random.default_rng([batch, length])
    return {"ids": rng.integers(-301, 301, (batch, length)), "mask": rng.random((batch, length)) < 0.8}


def decoder():
    """Two layers of six heads that share three heads of keys, and a tied embedding."""
    width, cache = 6 * DEPTH, f"float[batch, 3, {{}}, {DEPTH}]"

    def layer(n):
        shared = "\n".join(
            f"""{it}{n}s = MatMul(x{n}, w{it}{n})   {it}{n}r = Reshape({it}{n}s, by_head)   {it}{n}t = {SWAP}({it}{n}r)
            present_{it}{n} = Concat<axis = 2>(past_{it}{n}, {it}{n}t)
            {it}{n}u = Unsqueeze(present_{it}{n}, third)   {it}{n}e = Expand({it}{n}u, twice)
            {it}{n} = Reshape({it}{n}e, repeated)"""
            for it in "kv"
        )
        queries = f"q{n}s = MatMul(x{n}, wq{n})   q{n}r = Reshape(q{n}s, by_head)   q{n} = {SWAP}(q{n}r)"
        return f"{queries}\n{shared} {attention(n, 'earlier')} {rest_of_layer(n)}"

    pasts, presents = (
        ", ".join(f"{cache.format(length)} {name}_{it}{n}" for n in range(2) for it in "kv")
        for name, length in [("past", "past"), ("present", "total")]
    )
    text = f"""
        decoder (int64[batch, new] input_ids, {pasts}) => (float[batch, new, {VOCABULARY}] logits, {presents})
        <int64[4] by_head = {{0, 0, -1, {DEPTH}}}, int64[3] joined = {{0, 0, {width}}}, int64[1] third = {{2}},
         int64[5] twice = {{1, 1, 2, 1, 1}}, int64[4] repeated = {{0, 6, -1, {DEPTH}}}, int64[1] column = {{1}},
         int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, float scale = {{0.18}}, float never = {{-1e30}}> {{
            before = Shape(past_k0)   start = Gather(before, two)
            given = Shape(input_ids)   count = Gather(given, one)   stop = Add(start, count)
            keys = Range(zero, stop, one)   row = Range(start, stop, one)   queries = Unsqueeze(row, column)
            earlier = LessOrEqual(keys, queries)
            x0 = Gather(words, input_ids)
            {layer(0)} {layer(1)}
            head = Transpose(words)   logits = MatMul(x2, head)
        }}"""
    widths = {"q": width, "k": width // 2, "v": width // 2}
    projections = {f"w{it}{n}": (width, columns) for n in range(2) for it, columns in widths.items()}
    constants = weights(words=(VOCABULARY, width), **projections, **layer_weights(width, 2))
    return parse(text, gain=np.ones(width, np.float32), **constants)


def decoder_feed(batch, new, past):
    rng = np.random.default_rng([batch, new, past])
    caches = {f"past_{it}{n}": rng.normal(size=(batch, 3, past, DEPTH)).astype("f") for n in range(2) for it in "kv"}
    return {"input_ids": rng.integers(0, VOCABULARY, (batch, new)), **caches}


def network():
    """A residual block, then a depthwise and a grouped convolution, and a classifier."""
    text = """
        network (float[batch, 3, height, width] image) => (float[batch, 11] odds, int64[batch] best) {
            a = Conv<pads = [1, 1, 1, 1]>(image, stem, shift)   b = Relu(a)
            c = Conv<pads = [1, 1, 1, 1]>(b, first)   d = Relu(c)
            e = Conv<pads = [1, 1, 1, 1]>(d, second)   f = Add(b, e)
            g = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f)
            h = Conv(g, widen)   i = Conv<group = 42, pads = [1, 1, 1, 1]>(h, depthwise)   j = Relu(i)
            k = Conv<group = 7>(j, grouped)
            l = GlobalAveragePool(k)   m = Flatten(l)   n = MatMul(m, classes)
            odds = Softmax(n)   best = ArgMax<axis = 1, keepdims = 0>(n)
        }"""
    shapes = {"stem": (22, 3, 3, 3), "shift": (22,), "first": (26, 22, 3, 3), "second": (22, 26, 3, 3)}
    shapes |= {"widen": (42, 22, 1, 1), "depthwise": (42, 1, 3, 3), "grouped": (70, 6, 1, 1), "classes": (70, 11)}
    return parse(text, **weights(**shapes))


def network_feed(batch, size):
    return {"image": np.random.default_rng([batch, size]).normal(size=(batch, 3, size, size + 3)).astype("f")}


def mixture(form=index_add):
    """Ten experts, of which each token has two."""
    block = Block()
    return onnx.load_from_string(block.model(form(block)))


def shared_mixture():
    return mixture(with_a_residual_and_a_shared_expert)


def mixture_feed(batch, length):
    return {"x": np.random.default_rng([batch, length]).normal(size=(batch, length, 16)).astype("f")}
