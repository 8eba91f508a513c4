"""Mixtures of experts as exporters write them become grouped products, with the results of onnxruntime."""

import numpy as np
import onrush
import pytest
from one_node import compare_models, f32, floats, i64
from onnx import TensorProto, helper, numpy_helper

EXPERTS, CHOSEN, WIDTH, HIDDEN = 10, 2, 16, 24


class Block:
    """A graph in the making, with a router. Calling it adds a node; an operand that is not a name is a constant."""

    def __init__(self):
        self.nodes, self.constants = [], []
        self.x = self("Reshape", "x", i64([-1, WIDTH]))
        self.logits = self("MatMul", self.x, floats(WIDTH, EXPERTS))
        self.weights, self.chosen = self("TopK", self("Softmax", self.logits), i64([CHOSEN]), outputs=2)

    def __call__(self, op, *operands, outputs=1, **attributes):
        names = [it if isinstance(it, str) else self.constant(it) for it in operands]
        results = [f"v{len(self.nodes)}_{at}" for at in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def full(self, like, value=0.0):
        return self("ConstantOfShape", self("Shape", like), value=numpy_helper.from_array(f32([value])))

    def column(self, x, at):
        return self("Slice", x, i64([at]), i64([at + 1]), i64([1]))

    def last(self, x):
        return self("Unsqueeze", x, i64([-1]))

    def gates(self):
        return self("ScatterElements", self.full(self.logits), self.chosen, self.weights, axis=1)

    def expert(self, number, x, hidden=HIDDEN):
        gate, up = (self("MatMul", x, floats(WIDTH, hidden, seed=2 * number + at) / 4) for at in (0, 1))
        inner = self("Mul", self("Mul", gate, self("Sigmoid", gate)), up)
        return self("Gemm", inner, floats(WIDTH, hidden, seed=99 + number) / 4, floats(WIDTH, seed=number), transB=1)

    def weighted(self, gates, numbers=range(EXPERTS)):
        return [self("Mul", self.expert(number, self.x), self.column(gates, number)) for number in numbers]

    def model(self, result):
        self.nodes.append(helper.make_node("Reshape", [result, self("Shape", "x")], ["y"]))
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["b", "s", WIDTH]) for name in "xy")
        graph = helper.make_graph(self.nodes, "mixture", [x], [y], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10).SerializeToString()


def routed(g, mask, number):
    """The tokens of a mask of shape [choice, token], and an expert's weighted results for them."""
    found = g("NonZero", mask)
    choice, token = (g("Gather", found, i64(at)) for at in (0, 1))
    weight = g("GatherND", g.weights, g("Concat", g.last(token), g.last(choice), axis=1))
    return token, g("Mul", g.expert(number, g("Gather", g.x, token)), g.last(weight))


def index_add(g, reduction="add", chosen=None):
    masks = g("Transpose", g("OneHot", chosen or g.chosen, i64(EXPERTS), i64([0, 1])), perm=[2, 1, 0])
    total = zeros = g.full(g.x)
    for number in range(EXPERTS):
        token, update = routed(g, g("Gather", masks, i64(number)), number)
        places = g("Expand", g.last(token), g("Shape", update))
        if reduction == "add":
            total = g("ScatterElements", total, places, update, reduction="add")
        else:
            total = g("Add", total, g("ScatterElements", zeros, places, update))
    return total


def index_add_before_reductions(g):
    return index_add(g, "none")


def add_in_place(g):
    total = g.x
    for number in range(EXPERTS):
        token, update = routed(g, g("Transpose", g("Equal", g.chosen, i64(number))), number)
        total = g("ScatterND", total, g.last(token), g("Add", g("Gather", total, token), update))
    return total


def assign_by_mask(g):
    copies = g("Reshape", g("Tile", g.x, i64([1, CHOSEN])), i64([-1, WIDTH]))
    results = g.full(copies)
    for number in range(EXPERTS):
        mask = g("Equal", g("Reshape", g.chosen, i64([-1])), i64(number))
        update = g.expert(number, g("Compress", copies, mask, axis=0))
        places = g("Transpose", g("NonZero", g("Expand", g.last(mask), g("Shape", copies))))
        results = g("ScatterND", results, places, g("Reshape", update, i64([-1])))
    results = g("Reshape", results, i64([-1, CHOSEN, WIDTH]))
    return g("ReduceSum", g("Mul", results, g.last(g.weights)), i64([1]), keepdims=0)


def one_by_one(g):
    return g("Sum", *g.weighted(g.gates()))


def with_a_residual_and_a_shared_expert(g):
    return g("Sum", g.x, *g.weighted(g.gates(), reversed(range(EXPERTS))), g.expert(77, g.x, 40))


def with_experts_left_out(g):
    return g("Sum", *g.weighted(g.gates(), [1, 2, 3]))


def top_one(g):
    best = g("ArgMax", g.logits, axis=1, keepdims=0)
    return g("Sum", *g.weighted(g("OneHot", best, i64(EXPERTS), f32([0, 1]))))


def stacked(g):
    gates = g("ReduceSum", g("Mul", g("OneHot", g.chosen, i64(EXPERTS), f32([0, 1])), g.last(g.weights)), i64([1]))
    results = g("Concat", *(g.last(g.expert(number, g.x)) for number in range(EXPERTS)), axis=2)
    return g("ReduceSum", g("Mul", results, gates), i64([2]), keepdims=0)


def picked_from_a_stack(g):
    results = g("Concat", *(g("Unsqueeze", g.expert(number, g.x), i64([1])) for number in range(EXPERTS)), axis=1)
    picked = g("GatherElements", results, g("Expand", g.last(g.chosen), i64([1, 1, WIDTH])), axis=1)
    return g("ReduceSum", g("Mul", picked, g.last(g.weights)), i64([1]), keepdims=0)


def batched(g):
    """The two halves of the first layer are interleaved, and the gates are a softmax of masked logits."""
    best = g("GatherElements", g.logits, g.chosen, axis=1)
    gates = g("Softmax", g("ScatterElements", g.full(g.logits, -np.inf), g.chosen, best, axis=1))
    both = g("Add", g("MatMul", g.x, floats(EXPERTS, WIDTH, 2 * HIDDEN) / 4), floats(EXPERTS, 1, 2 * HIDDEN))
    gate, up = (g("Slice", both, i64([at]), i64([2 * HIDDEN]), i64([2]), i64([2])) for at in (0, 1))
    results = g("MatMul", g("Mul", g("Tanh", gate), up), floats(EXPERTS, HIDDEN, WIDTH) / 4)
    return g("Einsum", gates, results, equation="te,eth->th")


def gated_before_the_last_product(g):
    inner = g("Relu", g("Einsum", g.x, floats(EXPERTS, WIDTH, HIDDEN) / 4, equation="th,ehi->tei"))
    inner = g("Mul", inner, g.last(g.gates()))
    return g("Einsum", inner, floats(EXPERTS, HIDDEN, WIDTH) / 4, equation="tei,eih->th")


def by_threshold(g):
    """Ties make any number of experts possible."""
    rounded = g("Round", g.logits)
    least = g.column(g("TopK", rounded, i64([CHOSEN]), outputs=2)[0], CHOSEN - 1)
    return g("Sum", *g.weighted(g("Softmax", g("Where", g("Less", rounded, least), f32(-np.inf), rounded))))


def times_a_mask(g):
    scores = g("Sigmoid", g.logits)
    least = g.column(g("TopK", scores, i64([CHOSEN]), outputs=2)[0], CHOSEN - 1)
    return g("Sum", *g.weighted(g("Mul", scores, g("Cast", g("GreaterOrEqual", scores, least), to=TensorProto.FLOAT))))


def masked_by_a_large_number(g):
    best = g("GatherElements", g.logits, g.chosen, axis=1)
    return g("Sum", *g.weighted(g("Softmax", g("ScatterElements", g.full(g.logits, -1e9), g.chosen, best, axis=1))))


def by_rows_of_the_identity(g):
    hot = g("Gather", np.eye(EXPERTS, dtype=np.float32), g.chosen)
    return g("Sum", *g.weighted(g("ReduceSum", g("Mul", hot, g.last(g.weights)), i64([1]), keepdims=0)))


def choice_by_choice(g):
    def term(number, choice):
        is_chosen = g("Cast", g("Equal", g.column(g.chosen, choice), i64(number)), to=TensorProto.FLOAT)
        return g("Mul", g.expert(number, g.x), g("Mul", g.column(g.weights, choice), is_chosen))

    return g("Sum", *(term(number, choice) for number in range(EXPERTS) for choice in range(CHOSEN)))


def scattered_choice_by_choice(g):
    total = g.full(g.x)
    for choice in range(CHOSEN):
        for number in range(EXPERTS):
            token = g("Gather", g("NonZero", g("Equal", g.column(g.chosen, choice), i64(number))), i64(0))
            weight = g("Gather", g.column(g.weights, choice), token)
            update = g("Mul", g.expert(number, g("Gather", g.x, token)), weight)
            total = g("ScatterND", total, g.last(token), update, reduction="add")
    return total


def with_a_bias(g):
    return g("Sum", *g.weighted(g.gates()), floats(WIDTH), f32(0.5))


def with_repeated_choices(g):
    """Both choices of a token may be one expert, which then counts twice."""
    return index_add(g, chosen=g("Div", g.chosen, i64(4)))


def overwriting_repeated_choices(g):
    """Here only the last of them counts, so the scatters are no sum."""
    return index_add(g, "none", g("Div", g.chosen, i64(4)))


def overwriting_with_zeros(g):
    """Each update is zero but for one expert's tokens, yet it also replaces what the others wrote."""
    best, total = g.column(g.chosen, 0), g.full(g.x)
    for number in range(EXPERTS):
        is_own = g("Equal", best, i64(number))
        token = g("Gather", g("NonZero", g("Or", is_own, g("Not", is_own))), i64(0))
        gate = g("Gather", g("Cast", is_own, to=TensorProto.FLOAT), token)
        total = g("ScatterND", total, g.last(token), g("Mul", g.expert(number, g("Gather", g.x, token)), gate))
    return total


def never_zero(g):
    return g("Sum", *g.weighted(g("Add", g.gates(), f32(0.01))))


SCATTERED = [index_add, index_add_before_reductions, add_in_place, assign_by_mask, with_repeated_choices]
DENSE = [one_by_one, with_a_residual_and_a_shared_expert, with_experts_left_out, top_one, stacked, picked_from_a_stack]
DENSE += [batched, gated_before_the_last_product, by_threshold, times_a_mask, masked_by_a_large_number]
DENSE += [by_rows_of_the_identity, with_a_bias, choice_by_choice]
SCATTERED += [scattered_choice_by_choice]


def build(form):
    block = Block()
    return block.model(form(block))


def graph(folder, model, **options):
    (folder / "model.onnx").write_bytes(model)
    return (onrush.compile(folder / "model.onnx", folder, emit="graph", **options) / "optimized.txt").read_text()


def compare(model):
    for shape in [(1, 1), (3, 47)]:
        compare_models(model, {"x": floats(*shape, WIDTH)})


@pytest.mark.parametrize("form", SCATTERED + DENSE, ids=lambda form: form.__name__)
def test_a_mixture_becomes_grouped_products_that_need_no_counts(form, tmp_path):
    model = build(form)
    for variant in graph(tmp_path, model).split("\notherwise\n"):
        assert variant.count("= grouped") == (2 if form is gated_before_the_last_product else 3)
        assert "measure" not in variant
        assert variant.count("= contract") == (2 if form is with_a_residual_and_a_shared_expert else 1)
    compare(model)


@pytest.mark.parametrize(
    "form", [overwriting_repeated_choices, overwriting_with_zeros, never_zero], ids=lambda form: form.__name__
)
def test_what_only_looks_like_a_mixture_is_left_alone(form, tmp_path):
    model = build(form)
    assert "grouped" not in graph(tmp_path, model)
    compare(model)


def test_norms_and_masks_after_a_mixture_are_no_gates(tmp_path):
    g = Block()

    def norm(x):
        return g("Mul", x, g("Reciprocal", g("Sqrt", g("ReduceMean", g("Mul", x, x), i64([-1])))))

    normed = norm(one_by_one(g))
    masked = g("Where", g("Less", g.column(g.x, 0), f32(9)), normed, f32(0))
    heads = [g("Reshape", g("MatMul", it, floats(WIDTH, WIDTH)), i64([-1, 2, WIDTH // 2])) for it in (normed, masked)]
    model = g.model(g("Add", *map(norm, heads)))
    assert graph(tmp_path, model).count("= grouped") == 3
    compare(model)


def test_the_sparsity_pass_can_be_left_out(tmp_path):
    assert "grouped" not in graph(tmp_path, build(index_add), disable=["sparsity"])


def test_strict_still_groups_experts_that_the_model_itself_skips(tmp_path):
    assert "= grouped" in graph(tmp_path, build(index_add), strict=True)


def test_only_strict_lets_an_unrouted_expert_spoil_the_result(tmp_path):
    block = Block()
    gates, matrices = block.gates(), [floats(WIDTH, WIDTH, seed=number) for number in range(EXPERTS)]
    x = floats(1, 1, WIDTH)
    matrices[np.argmin(x[0, 0] @ floats(WIDTH, EXPERTS))][:] = np.nan
    terms = [block("Mul", block("MatMul", block.x, it), block.column(gates, at)) for at, it in enumerate(matrices)]
    (tmp_path / "model.onnx").write_bytes(block.model(block("Sum", *terms)))
    for strict in (False, True):
        session = onrush.InferenceSession(onrush.compile(tmp_path / "model.onnx", strict=strict))
        assert (np.isnan(session.run(None, {"x": x})[0]) == strict).all()
