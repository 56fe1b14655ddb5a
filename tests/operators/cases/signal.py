"""Fourier transforms, windows and mel filters."""

import numpy as np

from tests.operators.case import Fixed, case
from tests.support import floats

REAL, COMPLEX = floats(2, 12, 1), floats(2, 6, 3, 2)
N = np.int64

CASES = [
    case("DFT", REAL),
    case("DFT", REAL, N(7), onesided=1),
    case("DFT", COMPLEX, N(8), N(1), inverse=1),
    case("DFT", COMPLEX, opset=17),
    *(case("DFT", COMPLEX, n, inverse=1, onesided=1, oracle="onnx") for n in [None, N(7), N(3)]),
    case("STFT", REAL, N(3), floats(5)),
    case("STFT", floats(2, 12, 2), N(2), None, N(4), onesided=0, oracle="onnx"),
    *(case(f"{name}Window", N(9), periodic=0) for name in ["Blackman", "Hamming", "Hann"]),
    *(
        case("MelWeightMatrix", N(bands), N(n), N(16000), *map(Fixed, np.float32([low, 8000])))
        for bands, n, low in [(80, 400, 0), (40, 512, 125)]
    ),
]
