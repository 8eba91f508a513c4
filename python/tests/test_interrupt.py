"""Ctrl-C stops the compiler and a long prompt, and leaves nothing half done."""

import _thread
import operator
import signal

import onnx
import onrush
import pytest
from models import parse
from tiny_models import decoder, save


@pytest.fixture
def slow_model(tmp_path):
    """It has a thousand different kernels, which take far longer to compile than the test waits."""
    sizes = range(100, 1100)
    inputs, outputs = (", ".join(f"float[{size}] {name}{size}" for size in sizes) for name in "xy")
    body = "\n".join(f"c{size} = Constant<value_float = {size}.5>()  y{size} = Pow(x{size}, c{size})" for size in sizes)
    onnx.save(parse(f"slow ({inputs}) => ({outputs}) {{ {body} }}"), tmp_path / "slow.onnx")
    return tmp_path / "slow.onnx"


@pytest.mark.parametrize("start", [onrush.compile, onrush.InferenceSession])
def test_a_compilation_stops_and_writes_no_artifact(start, slow_model, tmp_path):
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            start(slow_model)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    assert [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size] == [slow_model]


def test_a_long_prompt_stops_before_its_first_token_and_can_go_on(tmp_path, request):
    # A shell starts its background jobs with this signal ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    session = onrush.InferenceSession(save(decoder(), tmp_path))
    whole, interrupted = (session.generate("long " * 58, max_tokens=5) for _ in range(2))
    # No bytecode runs between these two calls, so only native code can notice the signal before a token is lost.
    with pytest.raises(KeyboardInterrupt):
        list(map(operator.call, [_thread.interrupt_main, interrupted._native.next]))
    assert list(interrupted) == list(whole)
