"""Builds the GPU bundle: see `make gpu-bundle`, which puts the folders of the tests' models on the path."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import arrays
import make_cases
import numpy as np
import onnx
import onnx_layers
import tiny_models
from workloads import TOLERANCES, WORKLOADS, Workload

HERE = Path(__file__).parent
SHIPPED = ["arrays.py", "check.py", "torch_layers.py", "workloads.py"]
MOST_BYTES = 60_000_000


@dataclass
class Case:
    """A folder with `model.onnx`, and pairs `K.in.npz` and `K.out.npz`."""

    name: str
    tolerance: float | None = None
    #: For `onrush compile`, and for `onrush-run`.
    flags: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(done.args)} failed:\n{done.stderr}")
    return done.stdout.strip()


def write_workload(workload: Workload, folder: Path, programs: Path) -> Case:
    folder.mkdir()
    (folder / "model.onnx").write_bytes(onnx_layers.model(workload))
    reference = tiny_models.reference(onnx.load_from_string(onnx_layers.model(workload, exact=True)))
    for index, sizes in enumerate(workload.checked):
        inputs, outputs = folder / f"{index}.in.npz", folder / f"{index}.out.npz"
        arrays.save(inputs, workload.feed(sizes))
        if workload.rounds_weights:
            run(programs / "onrush", "compile", folder / "model.onnx", "-o", folder / "cpu.rush", *workload.flags)
            run(programs / "onrush-run", folder / "cpu.rush", "--inputs", inputs, "-o", outputs)
        else:
            np.savez(outputs, **reference(dict(np.load(inputs))))
    return Case(workload.name, TOLERANCES[workload.precision], workload.flags)


def write_model(folder: Path, model: onnx.ModelProto, feed: dict[str, np.ndarray]) -> None:
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "0.in.npz", allow_pickle=False, **feed)
    np.savez(folder / "0.out.npz", **tiny_models.reference(model)(feed))


def write_decoder(folder: Path) -> Case:
    """Fed in steps, so that its cache stays on the device."""
    ids = np.random.default_rng(0).integers(0, 256, (2, 40))
    write_model(folder, tiny_models.decoder(), tiny_models.decoder_feed(ids) | tiny_models.empty_caches(2))
    return Case(folder.name, arguments=["--chunk", "new=3"])


def write_mixture(folder: Path) -> Case:
    """Each token goes to two of eight experts."""
    rng, experts = np.random.default_rng(0), range(8)
    shapes = {"router": (32, len(experts))} | {f"w{at}": (32, 48) for at in experts}
    weights = {name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
    terms = " ".join(f"p{at} = MatMul(x, w{at})  t{at} = Mul(p{at}, g{at})" for at in experts)
    text = f"""mixture (float[n, 32] x) => (float[n, 48] y) <int64[1] two = {{2}}> {{
        logits = MatMul(x, router)  odds = Softmax(logits)  best, chosen = TopK(odds, two)
        shape = Shape(logits)  zeros = ConstantOfShape(shape)  gates = ScatterElements<axis = 1>(zeros, chosen, best)
        {", ".join(f"g{at}" for at in experts)} = Split<axis = 1, num_outputs = {len(experts)}>(gates)
        {terms}  y = Sum({", ".join(f"t{at}" for at in experts)})
    }}"""
    write_model(folder, tiny_models.parse(text, **weights), {"x": rng.standard_normal((70, 32), np.float32)})
    return Case(folder.name)


def write_cases(sources: Path, programs: Path, pattern: str) -> Iterator[Case]:
    for workload in WORKLOADS:
        if re.search(pattern, workload.name):
            yield write_workload(workload, sources / workload.name, programs)
    for name, write in {"decoder-in-steps": write_decoder, "mixture-of-experts": write_mixture}.items():
        if re.search(pattern, name):
            yield write(sources / name)
    for builder in make_cases.CASES:
        if re.search(pattern, builder.__name__):
            make_cases.write_case(builder, sources)
            yield Case(builder.__name__)


def pack(case: Case, sources: Path, programs: Path, bundle: Path, targets: list[int]) -> dict[str, object]:
    source, folder = sources / case.name, bundle / "cases" / case.name
    folder.mkdir(parents=True)
    for path in source.glob("*.npz"):
        shutil.copy(path, folder)
    for sm in targets:
        target = ["--target", f"cuda:sm_{sm}", "-o", folder / f"sm_{sm}.rush"]
        run(programs / "onrush", "compile", source / "model.onnx", *target, *case.flags)
    return {"name": case.name, "tolerance": case.tolerance, "arguments": case.arguments}


def main() -> None:
    parser = argparse.ArgumentParser(description="Build the GPU bundle.")
    parser.add_argument("programs", type=Path, help="Cargo's output folder")
    parser.add_argument("bundle", type=Path, help="a new folder")
    parser.add_argument("--only", default="", metavar="PATTERN", help="only the cases whose names match")
    parser.add_argument("--sm", type=int, nargs="+", default=[80, 90])
    args = parser.parse_args()
    programs, bundle = args.programs, args.bundle

    (bundle / "bin").mkdir(parents=True)
    for program in (programs / "onrush-run", programs / "examples" / "time"):
        shutil.copy(program, bundle / "bin")
        run("strip", bundle / "bin" / program.name)
    for name in SHIPPED:
        shutil.copy(HERE / name, bundle)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        sources = Path(scratch)
        written = write_cases(sources, programs, args.only)
        cases = list(pool.map(lambda case: pack(case, sources, programs, bundle, args.sm), written))
    commit = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=HERE, capture_output=True, text=True).stdout
    (bundle / "bundle.json").write_text(json.dumps({"commit": commit.strip(), "cases": cases}, indent=1))

    size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
    if size > MOST_BYTES:
        sys.exit(f"{bundle} has {size / 1e6:.1f} MB, which is too much")
    archive = shutil.make_archive(str(bundle), "gztar", bundle.parent, bundle.name)
    print(f"{archive}: {len(cases)} cases, {size / 1e6:.1f} MB unpacked. On a machine with a GPU, run its check.py.")


if __name__ == "__main__":
    main()
