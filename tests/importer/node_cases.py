"""Runs ONNX's node tests through `onrush.backend`.

As a script, this rewrites `node_cases.txt` and `docs/operators.md` from the results:

    PYTHONPATH=python python tests/importer/node_cases.py

With `--cuda [PATTERN]`, it instead runs those that pass on the CPU on a GPU, and fails unless 95% pass there too.
"""

import argparse
import os
import re
import sys
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx
import onrush.backend
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

ROOT = Path(__file__).parents[2]
LIST, PAGE = Path(__file__).with_suffix(".txt"), ROOT / "docs" / "operators.md"

#: Tests whose expected values no correct implementation has to give. Their types and shapes are still compared.
UNMATCHABLE = {
    r"test_(bernoulli|training_dropout(?!_zero_ratio))": "expects numpy's random stream",
    r"test_dft_inverse": "expects numpy's rounding error of 2e-7 where the exact result is 0",
}


@dataclass(frozen=True)
class Result:
    name: str
    operator: str
    #: `passes`, `refused`, `differs` for a test in `UNMATCHABLE`, or `FAILS`.
    status: str
    reason: str = ""
    #: For each input that the backend specialised on, its name and whether it holds integers.
    constants: tuple[tuple[str, bool], ...] = ()


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def operator_of(name):
    """An expanded test runs the function body of the operator that it is named after."""
    nodes = cases().get(name.partition("_expanded")[0], cases()[name]).model.graph.node
    node = next((node for node in reversed(nodes) if node.op_type != "Constant"), nodes[0])
    return f"{node.domain}.{node.op_type}".lstrip(".")


def as_array(value):
    if isinstance(value, list):
        return [as_array(member) for member in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def assert_same(actual, expected, rtol, atol, values=True):
    """As ONNX's runner compares, except that integers are exact and sequences have equal lengths."""
    if not isinstance(expected, np.ndarray):
        assert type(actual) is type(expected)
        for pair in zip(actual or [], expected or [], strict=True):
            assert_same(*pair, rtol, atol, values)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if values and "float" in expected.dtype.name:
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)
    elif values:
        np.testing.assert_array_equal(actual, expected)


def with_dynamic_sizes(model):
    """The model with no size of a float input declared. Integer inputs keep theirs, which may set ranks."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in (port.type.tensor_type for port in model.graph.input):
        if tensor.elem_type not in (onnx.TensorProto.INT32, onnx.TensorProto.INT64):
            for dim in tensor.shape.dim:
                dim.Clear()
    return model


def run(name, dynamic=False, device="CPU"):
    case, operator = cases()[name], operator_of(name)
    excuse = next((reason for pattern, reason in UNMATCHABLE.items() if re.match(pattern, name)), "")
    try:
        prepared = onrush.backend.prepare(with_dynamic_sizes(case.model) if dynamic else case.model, device)
        for inputs, expected in case.data_sets:
            feed = dict(zip((port.name for port in case.model.graph.input), as_array(list(inputs)), strict=True))
            assert_same(list(prepared.run(feed)), as_array(list(expected)), case.rtol, case.atol, not excuse)
    except onrush.UnsupportedModel as error:
        return Result(name, operator, "refused", " ".join(str(error).rpartition("unsupported model: ")[2].split()))
    except Exception as error:
        return Result(name, operator, "FAILS", " ".join(repr(error).split())[:600])
    constants = tuple((name, feed[name].dtype.kind in "iu") for name in prepared.constant_inputs)
    return Result(name, operator, "differs" if excuse else "passes", excuse, constants)


def run_all(names, dynamic=False, device="CPU"):
    """The workers are forked, so that they need not make the cases again, and a crash is an error here."""
    os.environ["ONRUSH_CACHE_MIB"] = "0"
    with warnings.catch_warnings(action="ignore"), ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        return list(pool.map(partial(run, dynamic=dynamic, device=device), names, chunksize=8))


def listing(results):
    exceptions = [f"{each.name} {each.status}: {each.reason}" for each in results if each.status != "passes"]
    return "\n".join([f"# The node tests that do not pass, of {len(results)}. See node_cases.py.", *exceptions, ""])


def implemented():
    sources = "".join(path.read_text() for path in (ROOT / "frontend" / "src" / "ops").rglob("*.rs"))
    tables = "".join(re.findall(r"^operators! \{$(.*?)^\}", sources, re.MULTILINE | re.DOTALL))
    return set(re.findall(r'^    "([\w.]+)" =>', tables, re.MULTILINE))


def note(results):
    def short(reason):
        return "not implemented" if "Onrush lacks" in reason else reason.rpartition(": ")[2]

    constants = sorted({name for result in results for name, _ in result.constants})
    notes = sorted({short(result.reason) for result in results if result.reason})
    return "; ".join(notes + [f"needs `{name}` as a constant" for name in constants])


def page(results):
    """The page's own text down to its results, then those."""
    by_operator = defaultdict(list)
    for result in results:
        by_operator[result.operator].append(result)
    count = {status: sum(each.status == status for each in results) for status in ("passes", "refused", "differs")}
    rows = [
        f"| {operator} | {sum(each.status == 'passes' for each in own)} / {len(own)} | {note(own)} |"
        for operator, own in sorted(by_operator.items())
    ]
    untested = sorted(implemented() - set(by_operator))
    lines = [
        PAGE.read_text().partition("## Node tests")[0] + "## Node tests\n",
        f"Of the {len(results):,} node tests of ONNX {onnx.__version__}, {count['passes']:,} pass through"
        f" `onrush.backend` and {count['refused']} are refused.",
        f"The other {count['differs']} run, and expect values that the specification does not fix.",
        "A test of an operator's function body counts under that operator. To write this section again:\n",
        "```sh\nPYTHONPATH=python python tests/importer/node_cases.py\n```\n",
        "| operator | passing | notes |\n|---|---|---|",
        *rows,
        "\n## Operators without node tests\n",
        *(f"- {operator}" for operator in untested),
    ]
    return "\n".join([*lines, ""])


def compare_on_gpu(pattern):
    exceptions = {line.split()[0] for line in LIST.read_text().splitlines()}
    names = [name for name in sorted(cases()) if name not in exceptions and re.search(pattern, name)]
    failures = [result for result in run_all(names, device="CUDA") if result.status != "passes"]
    for result in failures:
        print(f"{result.name} {result.status}: {result.reason}")
    print(f"{len(names) - len(failures)} of the {len(names)} node tests that pass on the CPU pass on CUDA")
    sys.exit(len(failures) > 0.05 * len(names) or not names)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", nargs="?", const="", metavar="PATTERN")
    if (PATTERN := parser.parse_args().cuda) is not None:
        compare_on_gpu(PATTERN)
    RESULTS = run_all(sorted(cases()))
    LIST.write_text(listing(RESULTS))
    PAGE.write_text(page(RESULTS))
