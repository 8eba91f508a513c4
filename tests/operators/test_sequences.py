"""Recurrent networks and signals."""

import numpy as np
import pytest
from one_node import MICROSOFT, Fed, codes, compare, f32, floats, i32, i64, run

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(op, directions, lengths=None, steps=5):
    width = GATES[op] * 6
    weights = floats(directions, width, 4) / 2, floats(directions, width, 6) / 2, floats(directions, 2 * width) / 2
    states = [Fed(floats(directions, 3, 6, seed=seed), 1) for seed in range(2 if op == "LSTM" else 1)]
    return [Fed(floats(steps, 3, 4), *((0, 1) if steps > 1 else (1,))), *weights, lengths, *states]


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(("direction", "lengths"), [("reverse", None), ("bidirectional", Fed(i32([5, 0, 2]), 0))])
def test_recurrent_networks(op, direction, lengths):
    operands = recurrent(op, 1 + (direction == "bidirectional"), lengths)
    compare(op, *operands, outputs=len(operands) - 4, direction=direction, hidden_size=6)


def test_a_single_step():
    compare("LSTM", *recurrent("LSTM", 1, steps=1), outputs=3, hidden_size=6, version=7)


def test_gru_with_the_reset_after_the_product():
    compare("GRU", *recurrent("GRU", 1), outputs=[False, True], hidden_size=6, linear_before_reset=1, clip=0.7)


def test_lstm_with_peepholes_and_coupled_gates():
    compare("LSTM", *recurrent("LSTM", 1), floats(1, 18), outputs=3, hidden_size=6, clip=0.9)
    compare("LSTM", *recurrent("LSTM", 1), outputs=3, hidden_size=6, input_forget=1)


def test_activations_take_their_parameters_in_turn():
    names = ["HardSigmoid", "ScaledTanh", "Softsign", "Sigmoid", "LeakyRelu", "Affine"]
    attributes = {"activations": names, "activation_alpha": [0.3, 0.8, 0.1, 0.5], "activation_beta": [0.4, 1.5, 0.2]}
    compare("LSTM", *recurrent("LSTM", 2), direction="bidirectional", hidden_size=6, **attributes)


def test_dynamically_quantized_lstm():
    x, _, _, *rest = recurrent("LSTM", 2)
    w, r = codes(np.int8, 2, 4, 24, bits=7), codes(np.int8, 2, 6, 24, bits=7)
    parameters = f32([0.01, 0.008]), np.zeros(2, np.int8), np.abs(floats(2, 24)) / 99, np.zeros((2, 24), np.int8)
    attributes = {"direction": "bidirectional", "hidden_size": 6, "domain": MICROSOFT}
    compare("DynamicQuantizeLSTM", x, w, r, *rest, None, *parameters, outputs=3, **attributes)


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def assert_close(ours, expected):
    np.testing.assert_allclose(as_complex(ours), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("length", "dynamic"), [(12, ()), (6000, ()), (4099, ()), (1, (1,)), (100_003, (1,))])
def test_dft_of_short_composite_prime_and_dynamic_lengths(length, dynamic):
    x = floats(2, length, 2)
    assert_close(*run("DFT", Fed(x, 0, *dynamic)), np.fft.fft(as_complex(x).astype(complex)))


@pytest.mark.parametrize("length", [i64(7), Fed(i64(16)), i64(2048)])
def test_one_sided_dft_with_a_length(length):
    n, x, spectrum = int(getattr(length, "array", length)), floats(11, 3, 1), floats(11, 3, 2)
    assert_close(*run("DFT", Fed(x), length, i64(0), onesided=1), np.fft.rfft(x[..., 0], n, 0))
    inverse = run("DFT", Fed(spectrum), length, axis=0, onesided=1, inverse=1, version=17)
    assert_close(*inverse, np.fft.irfft(as_complex(spectrum), n, 0))


def test_stft():
    compare("STFT", Fed(floats(2, 300, 1), 0, 1), i64(16), floats(40), version=17, atol=1e-3)
    compare("STFT", Fed(floats(1, 70, 1), 1), Fed(i64(5)), None, Fed(i64(16)), onesided=0, version=17, atol=1e-3)


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(op):
    compare(op, Fed(i64(33)), periodic=0, version=17)


def test_mel_weight_matrix():
    compare("MelWeightMatrix", i64(40), i64(400), i64(16000), f32(20), Fed(f32(7600)), version=17)
