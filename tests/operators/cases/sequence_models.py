"""Recurrent layers and attention."""

import numpy as np

from tests.operators.case import Fed, case
from tests.support import floats, ints

F = np.float32
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, FEATURES, HIDDEN = 4, 3, 2, 5
LENGTHS = Fed(np.array([4, 0, 2], np.int32))


def recurrent(name, direction="forward", *, lengths=None, everything=True, layout=0, **attributes):
    passes, width = 2 if direction == "bidirectional" else 1, GATES[name] * HIDDEN
    x = floats(BATCH, STEPS, FEATURES) if layout else floats(STEPS, BATCH, FEATURES)
    inputs = [x, floats(passes, width, FEATURES), floats(passes, width, HIDDEN) / 2]
    state = (BATCH, passes, HIDDEN) if layout else (passes, BATCH, HIDDEN)
    if everything:
        inputs += [floats(passes, 2 * width) / 2, lengths, floats(*state, seed=1)]
        inputs += [floats(*state, seed=2), floats(passes, 3 * HIDDEN)] if name == "LSTM" else []
    attributes |= {"hidden_size": HIDDEN, "direction": direction, "layout": layout}
    return case(name, *inputs, outputs=(F,) * (3 if name == "LSTM" else 2), **attributes)


def attention(*inputs, opset=23, oracle="onnx", **attributes):
    return case("Attention", *inputs, opset=opset, oracle=oracle, **attributes)


Q, K, V = floats(2, 4, 3, 6), floats(2, 2, 5, 6), floats(2, 2, 5, 3)
ONE_BLIND_QUERY = Fed((floats(3, 5) > -0.5) & np.array([[True], [False], [True]]))
PAST = floats(2, 2, 2, 6), floats(2, 2, 2, 3)

CASES = [
    *(recurrent(name, everything=False) for name in GATES),
    *(recurrent(name, "reverse", clip=0.8) for name in GATES),
    *(recurrent(name, "bidirectional", lengths=LENGTHS) for name in GATES),
    *(recurrent(name, layout=1, oracle="onnx") for name in GATES),
    recurrent("GRU", "bidirectional", lengths=LENGTHS, linear_before_reset=1),
    recurrent("LSTM", input_forget=1),
    recurrent("RNN", "bidirectional", activations=["Relu", "Softsign"]),
    recurrent(
        "LSTM",
        "bidirectional",
        activations=["HardSigmoid", "LeakyRelu", "ScaledTanh", "Sigmoid", "Elu", "Affine"],
        activation_alpha=[0.3, 0.1, 1.5, 0.7, 0.5],
        activation_beta=[0.4, 0.6, 0.2],
    ),
    attention(Q, K, V, oracle="onnxruntime"),
    attention(Q, K, V, is_causal=1, scale=0.3, softcap=1.5),
    attention(Q, K, V, ONE_BLIND_QUERY, qk_matmul_output_mode=3, outputs=(F,) * 4),
    attention(Q, K, V, floats(2, 1, 3, 7), *PAST, is_causal=1, outputs=(F,) * 4),
    attention(floats(2, 3, 8), floats(2, 5, 4), floats(2, 5, 6), q_num_heads=4, kv_num_heads=2),
    attention(Q, K, V, floats(3, 4), None, None, Fed(ints(4, 2)), is_causal=1, opset=24),
    attention(Q, K, V, left_window_size=1, right_window_size=1, opset=25),
    case("RotaryEmbedding", Q, floats(2, 3, 3), floats(2, 3, 3, seed=1), opset=23),
    case(
        "RotaryEmbedding",
        floats(2, 3, 12),
        floats(9, 2),
        floats(9, 2, seed=1),
        Fed(np.array([[0, 8, 3], [3, 4, 5]])),
        num_heads=2,
        rotary_embedding_dim=4,
        interleaved=1,
        opset=23,
    ),
]
