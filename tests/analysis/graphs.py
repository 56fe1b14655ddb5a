"""Small graphs with the structures that the graph's views must cope with."""

import onnx
import onnx.parser

import workbench as wb

CONTROL_FLOW = """
g (float[3, 3] x, bool c, int64 n) => (float[3, 3] z) {
    [square] s = local.Square(x)
    [choose] y = If(c) <
        then_branch = t () => (float[3, 3] a) { r = Relu(s) a = Neg(r) },
        else_branch = e () => (float[3, 3] b) { [elu] b = Elu<alpha = 0.5>(x) }>
    [repeat] z = Loop(n, , y) <body = b (int64 i, bool go, float[3, 3] v)
        => (bool on, float[3, 3] u) { on = Identity(go) u = MatMul(v, x) }>
}
<domain: "local", opset_import: ["": 20]> Square (p) => (q) { m = Mul(p, p) q = Tanh(m) }
"""


def proto_of(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20, "local": 1]> {text}')


def parsed(text):
    return wb.load(proto_of(text))


def named_nodes(names, reads=None):
    """Sums with these names. Each reads the one before, or the earlier ones in `reads`."""
    reads = reads or {}
    sums = " ".join(
        f"v{i + 1} = Sum({', '.join(f'v{j + 1}' for j in reads.get(i, [i - 1]))})"
        for i in range(len(names))
    )
    proto = proto_of(f"g (float[n, 2] v0) => (float[n, 2] v{len(names)}) {{ {sums} }}")
    for node, name in zip(proto.graph.node, names, strict=True):
        node.name = name
    return wb.load(proto)


def layered(layers):
    """As PyTorch names them, with a skip around each layer."""
    steps = "attention/query/MatMul", "attention/Softmax", "Add"
    names = [f"/encoder/layer.{i}/{step}" for i in range(layers) for step in steps]
    return named_nodes(names, {3 * i + 2: [3 * i - 1, 3 * i + 1] for i in range(layers)})
