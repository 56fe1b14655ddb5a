"""Models with an operator that nothing implements, after a dense layer whose result is "h"."""

import numpy as np
import onnx
import onnx.parser

from tests.support import floats

X, W = floats(12, 4), floats(4, 3)
LABELS = np.arange(12) % 3
H = np.maximum(X @ W, 0)
REFUSAL = r"not supported: vendor\.Finish \(opset 1\) ×1\. Export it with standard operators"

PLACES = {
    "graph": "[tail] k = vendor.Finish(h)",
    "unimported": "[tail] k = vendor.Finish(h)",
    "subgraph": """
        c = Constant<value = bool {1}>()
        [tail] k = If(c) <then_branch = a () => (float[N,3] p) { [inner] p = vendor.Finish(h) },
                          else_branch = b () => (float[N,3] q) { q = Neg(h) }>""",
    "function": "[tail] k = local.wrap(h)",
}
_FUNCTION = """<domain: "local", opset_import: ["": 18, "vendor": 1]>
    wrap (a) => (b) { [inner] b = vendor.Finish(a) }"""


def with_unsupported(place="graph", outputs="float[N,3] y"):
    imports = "" if place == "unimported" else ', "vendor": 1, "local": 1'
    proto = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 18{imports}]>
        g (float[N,4] x) => ({outputs}) {{
            [dense] m = MatMul(x, w)
            [relu] h = Relu(m)
            {PLACES[place]}
            [last] y = Neg(k)
        }} {_FUNCTION if place == "function" else ""}""")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    return proto
