"""Measure text generation for each form of weights, and print the tables of docs/performance.md.

    python decode.py [--threads N] [--rounds N] [--llama-bench PROGRAM --gguf WEIGHTS=FILE...] [--text FILE] [NAME]

With --llama-bench, each form that has a GGUF file of the same model races llama.cpp. With --text, prints perplexities
instead of speeds.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx
from engines import Engine, ratio
from race import BIN, ZOO, Race, header, inputs, row, run
from tokenizers import Tokenizer

FORMS = ["exact", "int8", "int4"]
# Decoding goes from this many tokens of context to 64 more.
PROMPT_TOKENS = 96
NEW_TOKENS = 64
# Perplexity is over separate windows of this many tokens.
WINDOW = 512
BLOCK = 32


def prompt(name: str) -> str:
    tokenizer = Tokenizer.from_file(str(ZOO / name / "tokenizer.json"))
    ids = np.load(ZOO / name / "prefill.in.npz")["input_ids"][0, :PROMPT_TOKENS]
    return str(tokenizer.decode(ids.tolist()))


def generate(race: Race, name: str, form: str) -> tuple[float, float]:
    """Tokens a second of prefill and of decoding."""
    flags = ["--max-tokens", str(NEW_TOKENS), "--threads", str(race.threads), "--json"]
    found = json.loads(
        run(BIN / "onrush-generate", race.artifact(name, "--weights", form), "--prompt", prompt(name), *flags)
    )
    return found["prefill_tokens_per_s"], found["decode_tokens_per_s"]


def llama(program: str, gguf: str, threads: int) -> tuple[float, float]:
    common = [program, "-m", gguf, "-t", str(threads), "-r", "1", "-o", "json"]
    prefill = json.loads(run(*common, "-p", str(PROMPT_TOKENS), "-n", "0"))
    decode = json.loads(run(*common, "-p", "0", "-d", str(PROMPT_TOKENS), "-n", str(NEW_TOKENS)))
    return prefill[0]["avg_ts"], decode[0]["avg_ts"]


def speeds(race: Race, name: str, program: str | None, ggufs: dict[str, str]) -> None:
    columns = ["prefill, tokens/s", "decode, tokens/s", "of the read bandwidth", "decode / onnxruntime"]
    header("weights", "artifact, MB", *columns, "prefill / llama.cpp", "decode / llama.cpp")
    peer = Engine("onnxruntime", ZOO / name / "model.onnx", inputs(name), race.threads)
    for form in FORMS:
        megabytes = race.artifact(name, "--weights", form).stat().st_size / 1e6
        ours, theirs, steps, rates = [], [], [], []
        for _ in range(race.rounds):
            rates.append(float(run(BIN / "examples/floor", str(race.threads)).split()[1]) * 1e3 / megabytes)
            ours.append(generate(race, name, form))
            theirs += [llama(program, ggufs[form], race.threads)] if program and form in ggufs else []
            steps.append(1 / peer.burst())
        prefill, decode = ([found[which] for found in ours] for which in (0, 1))
        cells = [f"{statistics.median(prefill):.0f}", f"{statistics.median(decode):.0f}"]
        cells += [f"{ratio(decode, rates):.0%}", f"{ratio(decode, steps):.2f}"]
        cells += [
            f"{ratio(mine, [t[n] for t in theirs]):.2f}" if theirs else "" for n, mine in enumerate((prefill, decode))
        ]
        row(form, f"{megabytes:.0f}", *cells)
    peer.close()


def plainly_rounded(name: str, output: Path) -> Path:
    """The model with each matrix rounded to 4 bits, in blocks that run along the sum. This shares no code with ours."""
    model = onnx.load(ZOO / name / "model.onnx")
    tables = {node.input[0] for node in model.graph.node if node.op_type == "Gather"}
    for tensor in model.graph.initializer:
        matrix = onnx.numpy_helper.to_array(tensor)
        if matrix.ndim == 2 and matrix.dtype == np.float32 and min(matrix.shape) >= 2 * BLOCK:
            rows = matrix if tensor.name in tables else matrix.T
            blocks = rows.reshape(-1, BLOCK)
            scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
            rounded = (np.clip(np.rint(blocks / np.where(scales, scales, 1)), -8, 7) * scales).reshape(rows.shape)
            tensor.CopyFrom(onnx.numpy_helper.from_array(rounded if tensor.name in tables else rounded.T, tensor.name))
    onnx.save(model, output)
    return output


def perplexity(name: str, model: Path, text: str) -> float:
    import onrush

    session, empty = onrush.InferenceSession(str(model)), dict(np.load(ZOO / name / "prefill.in.npz"))
    ids = np.array(Tokenizer.from_file(str(ZOO / name / "tokenizer.json")).encode(text).ids)
    losses = []
    for window in ids[: len(ids) // WINDOW * WINDOW].reshape(-1, 1, WINDOW):
        feed = {"input_ids": window, "attention_mask": np.ones_like(window), "position_ids": np.arange(WINDOW)[None]}
        logits = session.run(["logits"], empty | feed)[0][0, :-1]
        logits -= logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(WINDOW - 1), window[0, 1:]])
    return float(np.exp(np.mean(losses)))


def perplexities(race: Race, name: str, text: str) -> None:
    models = {form: race.artifact(name, "--weights", form) for form in FORMS}
    plain = race.folder / "plain.rush"
    run(BIN / "onrush", "compile", plainly_rounded(name, race.folder / "plain.onnx"), "-o", plain)
    found = {form: perplexity(name, model, text) for form, model in (models | {"plain 4-bit rounding": plain}).items()}
    header("weights", "perplexity", "change")
    for form, value in found.items():
        row(form, f"{value:.2f}", f"{value / found['exact'] - 1:+.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure text generation.")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--llama-bench", metavar="PROGRAM")
    parser.add_argument("--gguf", action="append", default=[], metavar="WEIGHTS=FILE")
    parser.add_argument("--text", type=Path)
    parser.add_argument("name", nargs="?", default="smollm2")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        race = Race(args.threads, args.rounds, Path(folder))
        if args.text:
            perplexities(race, args.name, args.text.read_text())
        else:
            speeds(race, args.name, args.llama_bench, dict(pair.split("=", 1) for pair in args.gguf))


if __name__ == "__main__":
    main()
