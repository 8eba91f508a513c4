"""The examples in `--help`, and completions in the shells themselves."""

import os
import pty
import re
import select
import shlex
import subprocess
from pathlib import Path

import pytest
from named_models import succeed
from tiny_models import PROGRAMS, program

SMALL_PROGRAMS = ["onrush-run", "onrush-generate", "onrush-mpi"]


def test_every_command_has_examples_that_parse():
    commands = re.findall(r"^  (\w+) ", succeed(program("onrush", "--help")).split("Options:")[0], re.MULTILINE)
    assert {"compile", "run", "generate", "bench", "inspect", "verify", "completions"} <= set(commands)
    for words in [["onrush"], *(["onrush", it] for it in commands if it != "help"), *([it] for it in SMALL_PROGRAMS)]:
        examples = succeed(program(*words, "--help")).split("Examples:\n")[1].splitlines()
        assert examples, words
        for example in examples:
            command = shlex.split(example.split(" > ")[0])
            # The files are absent, which is a refusal and not wrong usage. A launcher is left out.
            result = program(*command[command.index(words[0]) :])
            assert result.returncode == 0 or (result.returncode == 1 and "No such file" in result.stderr), example


def completed(shell, script, line):
    """What the shell offers for the last word."""
    Path("script").write_text(script)
    if shell == "fish":
        command = ["fish", "--no-config", "-c", f"source script; complete -C {shlex.quote(line)}"]
        return succeed(subprocess.run(command, capture_output=True, text=True))
    start = {"bash": "bash --norc --noprofile", "zsh": "zsh -f"}[shell]
    prepare = "autoload -U compinit; compinit -u -D; " if shell == "zsh" else ""
    master, slave = pty.openpty()
    environment = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "TERM": "dumb", "HOME": os.getcwd()}
    process = subprocess.Popen(start.split(), env=environment, preexec_fn=lambda: os.login_tty(slave))
    shown = ""
    # The line is completed, and then made the arguments of `echo`.
    for keys, end in [
        (f"{prepare}source ./script; echo $((6*7))", r"42\r\n.+"),
        (f"{line}\t\x01echo $((7*8)) ", r"56 .*\r\n"),
    ]:
        os.write(master, f"{keys}\n".encode())
        while not (found := re.search(end, shown)):
            assert select.select([master], [], [], 60)[0], shown
            shown += os.read(master, 1 << 16).decode()
    process.kill(), process.wait(), os.close(master), os.close(slave)
    return found[0]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_shells_complete_commands_flags_values_and_files(shell):
    Path("model.rush").touch()
    script = succeed(program("onrush", "completions", shell))
    cases = {
        "onrush insp": "inspect",
        "onrush compile --weights bf": "bf16",
        "onrush run --device cpu --thr": "--threads",
    }
    for line, word in (cases | {"onrush bench mod": "model.rush", "onrush compile --target ho": "host"}).items():
        assert word in completed(shell, script, line), line
    for name in SMALL_PROGRAMS:
        assert "--threads" in completed(shell, succeed(program(name, "--completions", shell)), f"{name} --thr"), name
