"""The importer's table of inputs and attributes is what ONNX and onnxruntime define."""

from collections import defaultdict

import onnx
from node_cases import ROOT, implemented
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

#: A hint from the first opsets, which any operator may have.
HARMLESS = {"consumed_inputs"}

#: Those of forms that are older than the importer reads.
REFUSED = {
    "MeanVarianceNormalization": {"across_channels", "normalize_variance"},
    "Pad": {"paddings"},
    "Reshape": {"shape"},
    "Upsample": {"height_scale", "width_scale"},
    **{name: {"is_test"} for name in ("BatchNormalization", "Dropout")},
    **{name: {"output_sequence"} for name in ("GRU", "LSTM", "RNN")},
    **{
        name: {"axis", "broadcast"}
        for name in ("Add", "And", "Div", "Equal", "Gemm", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
    },
}


def lines():
    inputs, attributes = defaultdict(int), defaultdict(set)
    for schema in [*onnx.defs.get_all_schemas_with_history(), *get_all_operator_schema()]:
        name = f"{schema.domain}.{schema.name}".lstrip(".")
        inputs[name] = max(inputs[name], schema.max_input)
        attributes[name] |= set(schema.attributes) - HARMLESS - REFUSED.get(name, set())
    return [
        " ".join([name, str(inputs[name]) if inputs[name] < 1000 else "*", *sorted(attributes[name])])
        for name in sorted(implemented())
    ]


def test_the_table_has_a_line_for_each_operator_as_its_schemas_say():
    """Where a line differs, first make the operator heed or refuse what is new."""
    table = (ROOT / "frontend/src/ops/signatures.txt").read_text().splitlines()
    assert [line for line in table if not line.startswith("#")] == lines()
