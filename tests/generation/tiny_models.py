"""Tiny models with state, the files that go beside a decoder, and the programs that run them."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

PROGRAMS = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[2] / "target")) / "debug"

# A token is a byte, or one of these two.
BEGIN, END, VOCABULARY = 256, 257, 258
HEADS, DEPTH, WIDTH, CONTEXT = 2, 8, 16, 320
TEMPLATE = """{{ bos_token }}{% for message in messages %}
[{{ message.role.upper() }}] {{ message['content'] | trim }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}[ASSISTANT] {% endif %}"""


def program(name, *arguments, before=(), timeout=300, **options):
    """Runs a program of the workspace, as in `program("onrush", "compile", path)`."""
    command = [*before, PROGRAMS / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=timeout, **options)


def parse(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def reference(model):
    """Runs a model in onnxruntime, and gives its outputs by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(None, feed), strict=True))


def decoder(names=("input_ids", "attention_mask", "position_ids", "logits"), follows=None):
    """One layer of a transformer. The names of its caches tell nothing, and their outputs are in the other order.

    `follows` maps a token to the logits of the tokens after it. The layer's own are then too small to matter.
    """
    ids, mask, positions, logits = names
    rng = np.random.default_rng(0)
    shapes = {"words": (VOCABULARY, WIDTH), "places": (CONTEXT, WIDTH), "head": (WIDTH, VOCABULARY)}
    shapes |= dict.fromkeys(["wq", "wk", "wv", "wo"], (WIDTH, WIDTH))
    weights = {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    weights["habits"] = np.zeros((VOCABULARY, VOCABULARY), np.float32)
    weights["habits"][:, END] = -50
    if follows:
        weights["head"] *= 1e-4
        weights["habits"][:] = -50
        for token, after in follows.items():
            weights["habits"][token, list(after)] = list(after.values())
    cache, heads = f"float[batch, {HEADS}, {{}}, {DEPTH}]", "Transpose<perm = [0, 2, 1, 3]>"
    past, present = cache.format("past"), cache.format('"past + new"')
    text = f"""
        decoder (int64[batch, new] {ids}, {past} a, int64[batch, "past + new"] {mask}, {past} b,
                 int64[batch, new] {positions}) => ({present} c, float[batch, new, {VOCABULARY}] {logits}, {present} d)
        <int64[4] split = {{0, 0, {HEADS}, {DEPTH}}}, int64[3] merged = {{0, 0, {WIDTH}}}, int64 one = {{1}},
         int64 two = {{2}}, int64 zero = {{0}}, int64[1] column = {{1}}, int64[2] middle = {{1, 2}},
         float never = {{-1e30}}, float[{WIDTH}] gain = {{{", ".join(["1.5"] * WIDTH)}}}> {{
            word = Gather(words, {ids})
            place = Gather(places, {positions})
            x = Add(word, place)
            q0 = MatMul(x, wq)   q1 = Reshape(q0, split)   q = {heads}(q1)
            k0 = MatMul(x, wk)   k1 = Reshape(k0, split)   k = {heads}(k1)
            v0 = MatMul(x, wv)   v1 = Reshape(v0, split)   v = {heads}(v1)
            d = Concat<axis = 2>(a, k)
            c = Concat<axis = 2>(b, v)

            before = Shape(a)   start = Gather(before, two)
            after = Shape(d)    stop = Gather(after, two)
            keys = Range(zero, stop, one)
            row = Range(start, stop, one)   queries = Unsqueeze(row, column)
            earlier = LessOrEqual(keys, queries)
            flags = Cast<to = 9>({mask})   real = Unsqueeze(flags, middle)
            visible = And(earlier, real)

            turned = Transpose<perm = [0, 1, 3, 2]>(d)
            scores = MatMul(q, turned)
            masked = Where(visible, scores, never)
            shares = Softmax(masked)
            y0 = MatMul(shares, c)   y1 = {heads}(y0)   y2 = Reshape(y1, merged)   y3 = MatMul(y2, wo)
            y = Add(x, y3)
            normal = LayerNormalization(y, gain)
            own = MatMul(normal, head)
            habit = Gather(habits, {ids})
            {logits} = Add(own, habit)
        }}"""
    return parse(text, **weights)


def fused_decoder():
    """A decoder whose cache and causal mask lie inside onnxruntime's GroupQueryAttention."""
    rng = np.random.default_rng(0)
    shapes = {"words": (VOCABULARY, WIDTH), "wk": (WIDTH, DEPTH), "wv": (WIDTH, DEPTH), "head": (WIDTH, END)}
    cache = f"float[batch, 1, {{}}, {DEPTH}]"
    text = f"""
        decoder (int64[batch, new] input_ids, int64[batch, total] attention_mask,
                 {cache.format("past")} a, {cache.format("past")} b)
            => (float[batch, new, {END}] logits, {cache.format("total")} c, {cache.format("total")} d)
        <int64[1] column = {{1}}, int64 one = {{1}}> {{
            counts = ReduceSum<keepdims = 0>(attention_mask, column)
            ends = Sub(counts, one)   last = Cast<to = 6>(ends)
            shape = Shape(attention_mask)   size = Gather(shape, one)   length = Cast<to = 6>(size)
            x = Gather(words, input_ids)   k = MatMul(x, wk)   v = MatMul(x, wv)
            y, c, d = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(x, k, v, a, b, last, length)
            sum = Add(x, y)
            logits = MatMul(sum, head)
        }}"""
    return parse(text, **{name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()})


def merged_decoder():
    """The tiny decoder in both arms of an `If`, as Optimum merges its exports. The first arm ignores the past."""
    model = decoder()
    graph = model.graph

    def arm(name, *first, **renamed):
        nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in graph.node]
        for node in nodes:
            node.input[:] = [renamed.get(value, value) for value in node.input]
        return onnx.helper.make_graph([*first, *nodes], name, [], graph.output)

    bounds = {"none": np.array([0]), "third": np.array([2])}
    graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in bounds.items())
    cuts = [onnx.helper.make_node("Slice", [past, "none", "none", "third"], [f"no_{past}"]) for past in "ab"]
    arms = {"then_branch": arm("later"), "else_branch": arm("first", *cuts, a="no_a", b="no_b")}
    choice = onnx.helper.make_node("If", ["use_cache_branch"], [output.name for output in graph.output], **arms)
    del graph.node[:]
    graph.node.append(choice)
    graph.input.append(onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1]))
    return model


def decoder_feed(ids, past=0):
    """All but the caches, for tokens that follow `past` others."""
    batch, new = ids.shape
    positions = np.tile(np.arange(past, past + new), (batch, 1))
    return {"input_ids": ids, "attention_mask": np.ones((batch, past + new), np.int64), "position_ids": positions}


def empty_caches(batch):
    return dict.fromkeys("ab", np.zeros((batch, HEADS, 0, DEPTH), np.float32))


def recurrent():
    """An LSTM whose states `h` and `c` come out as `h_next` and `c_next`."""
    rng = np.random.default_rng(1)
    text = """
        recurrent (float[time, batch, 3] x, float[1, batch, 5] h, float[1, batch, 5] c)
            => (float[time, 1, batch, 5] y, float[1, batch, 5] h_next, float[1, batch, 5] c_next) {
            y, h_next, c_next = LSTM<hidden_size = 5>(x, w, r, "", "", h, c)
        }"""
    return parse(text, w=rng.normal(size=(1, 20, 3)).astype("f"), r=rng.normal(size=(1, 20, 5)).astype("f"))


def tokenizer():
    """Byte-level, with `<s>` before each text. It would cut a text short, as some that were saved in training do."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in plain]
    vocabulary = {chr(byte): byte for byte in plain} | {chr(256 + rank): byte for rank, byte in enumerate(others)}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    special = {"<s>": {"id": "<s>", "ids": [BEGIN], "tokens": ["<s>"]}}
    return {
        "truncation": {"max_length": 4, "stride": 0, "strategy": "LongestFirst", "direction": "Right"},
        "added_tokens": [{"id": BEGIN, "content": "<s>", **flags}, {"id": END, "content": "</s>", **flags}],
        "pre_tokenizer": byte_level,
        "post_processor": {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": special},
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def save(model, folder, **changes):
    """Writes a decoder with its files. `changes` replaces files, by their names without `.json`."""
    files = {
        "tokenizer": tokenizer(),
        "tokenizer_config": {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": TEMPLATE},
        "config": {"max_position_embeddings": CONTEXT},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, contents in (files | changes).items():
        if contents is not None:
            (folder / f"{name}.json").write_text(json.dumps(contents))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"
