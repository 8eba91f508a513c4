"""How the programs behave in a terminal and in a pipe, and when they are told to stop."""

import os
import pty
import re
import select
import signal
import subprocess
import termios
from pathlib import Path

import numpy as np
import onnx
import pytest
from named_models import HOSTILE, STEERING, perceptron, succeed
from tiny_models import PROGRAMS, decoder, parse, program, save

ERASE_LINE = "\r\x1b[2K"


class Terminal:
    """A program whose controlling terminal is a pty."""

    def __init__(self, name, *arguments, **environment):
        self.master, self.slave = pty.openpty()
        termios.tcsetwinsize(self.slave, (24, 100))
        self.modes, self.shown = termios.tcgetattr(self.slave), ""

        def enter():
            os.login_tty(self.slave)
            signal.signal(signal.SIGINT, signal.SIG_DFL)

        environment = {key: os.environ[key] for key in ["TMPDIR", "ONRUSH_CACHE_DIR"]} | {"TERM": "xterm"} | environment
        command = [PROGRAMS / name, *map(str, arguments)]
        self.process = subprocess.Popen(command, env=environment, preexec_fn=enter)

    def read(self):
        if ready := select.select([self.master], [], [], 0.02)[0]:
            self.shown += os.read(self.master, 1 << 16).decode(errors="replace")
        return ready

    def wait_until(self, condition):
        while not condition():
            assert self.read() or self.process.poll() is None, self.shown

    def has_thread(self, name):
        return any(it.read_text() == f"{name}\n" for it in Path(f"/proc/{self.process.pid}/task").glob("*/comm"))

    def finish(self):
        while self.read() or self.process.poll() is None:
            pass
        self.read()
        assert termios.tcgetattr(self.slave) == self.modes and "\x1b[?25l" not in self.shown
        os.close(self.master), os.close(self.slave)
        return self.process.returncode

    def stop(self, how):
        """The program dies of the signal, as shells expect."""
        os.write(self.master, b"\x03") if how == signal.SIGINT else self.process.send_signal(how)
        assert self.finish() == -how, self.shown


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def many_kernels(path):
    """It takes seconds to compile."""
    lines = "\n".join(f"t{n + 1} = Softmax<axis = {n % 2}>(s{n})\ns{n + 1} = MatMul(t{n + 1}, w{n})" for n in range(40))
    weights = {f"w{n}": np.ones((3 + n, 4 + n), np.float32) for n in range(40)}
    onnx.save(parse(f"g (float[n, 3] s0) => (float[n, 43] s40) {{ {lines} }}", **weights), path)
    return path


@pytest.mark.parametrize(
    ("command", "cache", "how"),
    [
        ("compile m.onnx -o earlier", "1", signal.SIGINT),
        ("run m.onnx -o earlier", "1", signal.SIGTERM),
        ("bench m.onnx --trace earlier", "0", signal.SIGINT),
        ("verify m.onnx", "1", signal.SIGHUP),
        ("inspect m.onnx --html earlier", "1", signal.SIGINT),
    ],
)
def test_a_stopped_compilation_erases_its_progress_and_leaves_no_file(command, cache, how):
    many_kernels("m.onnx")
    Path("earlier").write_text("untouched")
    before = files()
    terminal = Terminal("onrush", *command.split(), ONRUSH_CACHE_MIB=cache)
    terminal.wait_until(lambda: "compiling kernels" in terminal.shown)
    terminal.stop(how)
    assert terminal.shown.removesuffix("^C").endswith(ERASE_LINE) and files() == before


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("command", ["onrush-run -o out.npz", "onrush run -o out.npz", "onrush bench"])
def test_a_run_that_would_never_end_stops(command, how):
    endless = """g (float[4] x) => (float[4] y) {
        go = Constant<value = bool {1}>()
        y = Loop("", go, x) <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
            w = Abs(v)
            least = ReduceMin<keepdims = 0>(w)
            d = Equal(least, least)
        }>
    }"""
    onnx.save(parse(endless), "m.onnx")
    np.save("x.npy", np.ones(4, np.float32))
    succeed(program("onrush", "compile", "m.onnx"))
    before = files()
    terminal = Terminal(*command.split(), "m.rush", "--input", "x=x.npy", "--trace", "t.json")
    code = re.compile(r"r-xp 00000000 00:00 0 *$", re.MULTILINE)
    terminal.wait_until(lambda: code.search(Path(f"/proc/{terminal.process.pid}/maps").read_text()))
    terminal.stop(how)
    assert files() == before and terminal.shown in ("", "^C")


@pytest.mark.parametrize("command", ["onrush generate", "onrush-generate"])
def test_generation_stops_and_a_closed_pipe_ends_it(command, folder):
    succeed(program("onrush", "compile", save(decoder(), folder), "-o", "m.rush"))
    name, *arguments = [*command.split(), "m.rush", "--prompt", "a"]
    terminal = Terminal(name, *arguments)
    # With its output held, it cannot finish first.
    termios.tcflow(terminal.slave, termios.TCOOFF)
    terminal.wait_until(lambda: "m.rush" in Path(f"/proc/{terminal.process.pid}/maps").read_text())
    terminal.stop(signal.SIGTERM)
    assert into_closed_pipe(name, *arguments) == (0, "")


def into_closed_pipe(name, *arguments):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([PROGRAMS / name, *arguments], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    return result.returncode, result.stderr


def test_a_closed_pipe_is_no_error():
    perceptron("m.onnx", layers=1)
    commands = ["compile m.onnx", "inspect m.rush --json", "bench m.rush --runs 1", "--help", "completions zsh"]
    for command in commands:
        assert into_closed_pipe("onrush", *command.split()) == (0, ""), command


def test_progress_and_colour_are_for_terminals_that_want_them():
    def shown(*arguments, **environment):
        terminal = Terminal("onrush", *arguments, **environment)
        terminal.finish()
        return terminal.shown

    model = perceptron("m.onnx", layers=1)
    assert "reading the model" in shown("compile", model) and "\x1b[" in shown("--help")
    assert shown("compile", model, "--quiet") == shown("-q", "compile", model) == ""
    assert "\x1b" not in shown("compile", model, TERM="dumb")
    for arguments in [["--help"], ["compile", "--wrong"], ["compile", model]]:
        assert not re.search(r"\x1b\[[\d;]*m", shown(*arguments, NO_COLOR="1"))
        piped = program("onrush", *arguments)
        assert not set(piped.stdout + piped.stderr) & set("\x1b\r")
    assert "error: absent.onnx" in shown("compile", "-q", "absent.onnx")


def test_names_from_a_model_stay_text():
    perceptron("m.onnx", mark=HOSTILE, zeros=0.9)
    np.savez("good.npz", **{f"x{HOSTILE}": np.ones((2, 256), np.float32)})
    np.savez("bad.npz", **{f"x{HOSTILE}": np.ones((2, 3), np.float32)})
    stages = [f"compile m.onnx --emit {stage} -o stages" for stage in ["graph", "kernels", "plan", "mlir", "asm"]]
    reports = ["compile m.onnx --weights int8 --prune 0.95", "inspect m.onnx", "inspect m.rush", "verify m.onnx"]
    reports += ["run m.rush --inputs good.npz", "bench m.rush --runs 1 --profile", "inspect m.onnx --shard auto=2"]
    failures = ["run m.rush", "run m.rush --inputs bad.npz", "bench m.rush --dim no=1", "compile m.onnx --dim no=1"]
    failures += ["compile m.onnx --memory-budget 1GB", "compile m.onnx --state a=b"]
    texts = {}
    for command in [*reports, *(f"{it} --json" for it in reports), *failures, *stages]:
        result = program("onrush", *command.split())
        assert result.returncode == (command in failures), (command, result.stderr)
        texts[command] = result.stdout + result.stderr
        assert command in stages or "</script>" in texts[command], command
    for source, text in (texts | {path: path.read_text() for path in Path("stages").iterdir()}).items():
        assert not set(text) & set(STEERING) and "\nerror: " not in text, source


def test_pruning_nothing_reports_no_change():
    report = succeed(program("onrush", "compile", perceptron("m.onnx", layers=1), "--prune", 0))
    assert "pruning changed nothing" in report


def test_an_only_output_can_go_to_an_npy_file():
    np.save("x.npy", np.array([-1, 2], np.float32))
    for outputs, status in [("float[2] y", 0), ("float[2] y, float[2] z", 1)]:
        onnx.save(parse(f"g (float[2] x) => ({outputs}) {{ y = Abs(x)  z = Neg(x) }}"), "m.onnx")
        result = program("onrush", "run", "m.onnx", "--input", "x=x.npy", "-o", "y.npy")
        assert result.returncode == status and np.load("y.npy").tolist() == [1, 2]
    assert "has 2 outputs; name an .npz file" in result.stderr


def test_flags_that_cannot_apply_say_what_to_add():
    model = perceptron("m.onnx", layers=1)
    emitting = program("onrush", "compile", model, "--emit", "plan")
    assert emitting.returncode == 2 and "-o DIR" in emitting.stderr
    assert "add --html" in program("onrush", "inspect", model, "--weights", "int8").stderr
