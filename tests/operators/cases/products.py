"""Einstein sums, grouped products and determinants."""

import numpy as np

from tests.operators.case import Fed, case
from tests.support import floats

EQUATIONS = {
    "ij->ji": [(2, 3)],
    "ii": [(3, 3)],
    "...ii->...i": [(2, 3, 3)],
    "i,i": [(4,), (4,)],
    "i,j": [(2,), (3,)],
    "kj,ji": [(2, 3), (3, 4)],
    "bhqd, bhkd -> bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "...ij,...jk": [(2, 1, 3, 4), (1, 5, 4, 2)],
    "ab,cd,bc->da": [(2, 3), (4, 5), (3, 4)],
    "iji,jkl->k": [(2, 3, 2), (3, 4, 5)],
}
SINGULAR = np.array([[1, 2, 3], [2, 4, 6], [1, 0, 5]], np.float32)
NEWEST = {"opset": 29, "oracle": "onnx"}

CASES = [
    *(
        case("Einsum", *(floats(*s, seed=i) for i, s in enumerate(shapes)), equation=equation)
        for equation, shapes in EQUATIONS.items()
    ),
    case("Det", floats(2, 3, 3)),
    case("Det", SINGULAR),
    case("GroupedMatMul", floats(1, 4), floats(3, 5, 4), Fed([[2, 0]]), transB=1, **NEWEST),
    case(
        "GroupedMatMul",
        *(floats(3, 4), floats(3, 4, 5), Fed([[2, 0], [1, 1], [0, 1]]), floats(3, 5)),
        **NEWEST,
    ),
]
