"""One inference engine, loaded in a process of its own, that runs a model in bursts when asked to."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

Feed = dict[str, np.ndarray]
Run = Callable[[], object]

BURST_SECONDS = 0.15
# Long enough for an engine's spinning threads to go to sleep before the next engine starts.
REST_SECONDS = 0.12


def onrush(model: Path, feed: Feed, threads: int) -> Run:
    import onrush

    options = onrush.SessionOptions()
    options.intra_op_num_threads = threads
    session = onrush.InferenceSession(str(model), options)
    return lambda: session.run(None, feed)


def onnxruntime(model: Path, feed: Feed, threads: int) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def openvino(model: Path, feed: Feed, threads: int) -> Run:
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    # By default it quantises the activations of a model with 4-bit weights, which is not f32 and misses the tolerance.
    settings["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0
    request = openvino.Core().compile_model(str(model), "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)


LOADERS: dict[str, Callable[[Path, Feed, int], Run]] = {
    "onrush": onrush,
    "onnxruntime": onnxruntime,
    "openvino": openvino,
}


def burst(run: Run) -> float:
    """The median time of a run, in seconds. The first run, which wakes the threads, does not count."""
    run()
    times: list[float] = []
    while sum(times) < BURST_SECONDS or len(times) < 2:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def serve(engine: str, model: Path, inputs: Path, threads: int, pipe: Connection) -> None:
    try:
        run = LOADERS[engine](model, dict(np.load(inputs)), threads)
        run()
    except Exception as error:  # A peer may refuse a model; the race goes on without it.
        pipe.send(str(error))
        return
    pipe.send(None)
    while pipe.recv():
        pipe.send(burst(run))


class Engine:
    def __init__(self, engine: str, model: Path, inputs: Path, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(engine, model, inputs, threads, theirs), daemon=True)
        self.process.start()
        theirs.close()
        try:
            self.refusal: str | None = self.pipe.recv()
        except EOFError:
            self.refusal = "its process died"

    def burst(self) -> float:
        time.sleep(REST_SECONDS)
        self.pipe.send(True)
        return float(self.pipe.recv())

    def close(self) -> None:
        if self.refusal is None:
            self.pipe.send(False)
        self.process.join()


def alternate(engines: dict[str, Engine], rounds: int) -> dict[str, list[float]]:
    """The time of each engine in each round. The engines are closed afterwards."""
    times: dict[str, list[float]] = {name: [] for name, engine in engines.items() if engine.refusal is None}
    for _ in range(rounds):
        for name, found in times.items():
            found.append(engines[name].burst())
    for engine in engines.values():
        engine.close()
    return times


def ratio(over: list[float], under: list[float]) -> float:
    """The median of the ratios round by round, which cancels the drift of the machine."""
    return statistics.median(a / b for a, b in zip(over, under, strict=True))
