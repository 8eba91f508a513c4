"""Mutated models never crash or hang the importer. `ONRUSH_FUZZ_SECONDS` and `ONRUSH_FUZZ_SEED` set the run."""

import os

import onnx
from node_cases import as_array, cases, with_dynamic_sizes
from onnx import numpy_helper
from tiny_models import program


def with_constant_operands(case):
    """Small inputs after the first become initializers, so that mutations reach what the importer evaluates."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port, value in list(zip(model.graph.input, as_array(list(case.data_sets[0][0])), strict=True))[1:]:
        if getattr(value, "size", 99) <= 16:
            model.graph.initializer.append(numpy_helper.from_array(value, port.name))
            model.graph.input.remove(port)
    return model


def write_corpus(folder):
    for name, case in cases().items():
        constant = with_constant_operands(case)
        for kind, model in enumerate([case.model, constant, with_dynamic_sizes(constant)]):
            if model.ByteSize() < 6000:
                onnx.save(model, folder / f"{name}.{kind}.onnx")


def test_mutated_models_are_refused_or_imported(tmp_path):
    seconds, seed = int(os.environ.get("ONRUSH_FUZZ_SECONDS", 10)), os.environ.get("ONRUSH_FUZZ_SEED", 1)
    (tmp_path / "corpus").mkdir()
    write_corpus(tmp_path / "corpus")
    result = program("examples/fuzz", tmp_path / "corpus", tmp_path, seconds, seed, timeout=seconds + 120)
    print(result.stdout)
    assert result.returncode == 0, f"the models are in {tmp_path}\n{result.stderr}"
