"""Small files with the record that PyTorch's default exporter leaves, and with its habits."""

import numpy as np
from onnx import helper

from tests.support import floats, ints, make_proto, node

X, TOKENS = floats(4, 3), np.array([[0, 1], [2, 3], [4, 0], [1, 1]])
W, ONES, ZEROS = floats(3, 3), np.ones(3, "f"), np.zeros(3, "f")


def placeholder(name):
    return "%p_" + name.replace(".", "_")


def called(op, inputs, output, function, *arguments, module="", **attributes):
    """`arguments` are those of the source's call. One that begins with @ is a tensor of its own."""
    made = node(op, inputs, [output], **attributes)
    spelled = (placeholder(x[1:]) if x.startswith("@") else x for x in arguments)
    call = f"call_function[target=torch.ops.aten.{function}.default](args = ({', '.join(spelled)})"
    made.metadata_props.add(key="pkg.torch.onnx.fx_node", value=f"%y : {call}, kwargs = {{}})")
    made.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", module, output]))
    return made


def exported(nodes, x, tensors, parameters, buffers=(), folded=None, unrecorded=()):
    """`folded` has the values that each tensor which the exporter computed came from."""
    proto = make_proto(nodes, {"x": x}, ["y"], tensors, opset=20)
    proto.producer_name = "pytorch"
    kinds = dict.fromkeys(parameters, "PARAMETER") | dict.fromkeys(buffers, "BUFFER")
    lines = [f"{placeholder(name)[1:]}: {kind} target='{name}'" for name, kind in kinds.items()]
    key = "pkg.torch.export.ExportedProgram.graph_signature"
    proto.graph.metadata_props.add(key=key, value="\n".join(["# inputs", *lines, "x: USER_INPUT"]))
    for tensor in proto.graph.initializer:
        name = tensor.name
        info = helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
        if name in (folded or {}):
            notes = {"pkg.onnxscript.optimizer.folded_from": repr(folded[name])}
        elif name in kinds and name not in unrecorded:
            notes = {
                "pkg.torch.export.graph_signature.InputSpec.kind": kinds[name],
                "pkg.torch.onnx.original_node_name": placeholder(name)[1:],
            }
        else:
            continue
        for key, value in notes.items():
            info.metadata_props.add(key=key, value=value)
        proto.graph.value_info.append(info)
    return proto


def linear(layer, source, output, weight, bias):
    """On three axes: a transposed matrix, and an Add."""
    call = "linear", f"%{source}", f"@{layer}.weight", f"@{layer}.bias"
    return [
        called("MatMul", [source, weight], f"{output}_product", *call, module=layer),
        called("Add", [f"{output}_product", bias], output, *call, module=layer),
    ]


def equal_layers():
    """Two deep copies of a layer, stored once. The zero bias of a third was dropped."""
    nodes = [
        *linear("layers.0", "x", "a", "val_0", "layers.0.bias"),
        called("Tanh", ["a"], "b", "tanh", "%a"),
        *linear("layers.1", "b", "c", "val_0", "layers.0.bias"),
        called(
            "Gemm", ["c", "out.weight"], "y", "linear", "%c", "@out.weight", "@out.bias", transB=1
        ),
    ]
    tensors = {"layers.0.bias": W[0], "out.weight": W[:2], "val_0": W.T}
    names = [f"{m}.{part}" for m in ("layers.0", "layers.1", "out") for part in ("weight", "bias")]
    return exported(nodes, X, tensors, names, folded={"val_0": ["layers.0.weight"]})


def buffers_and_scalars():
    """A buffer, the ones of a LayerNorm without weights, and a temperature equal to a literal."""
    nodes = [
        *linear("dense", "x", "a", "val_0", "dense.bias"),
        called(
            "LayerNormalization", ["a", "val_1"], "b", "layer_norm", "%a", "[3]", "None", "None"
        ),
        called("Mul", ["b", "std"], "c", "mul", "%b", "@std"),
        called("Div", ["c", "temperature"], "d", "div", "%c", "@temperature"),
        called("Add", ["d", "temperature"], "y", "add", "%d", "2.0"),
    ]
    tensors = {
        "temperature": np.float32(2),
        "dense.bias": W[0],
        "std": W[1],
        "val_0": W.T,
        "val_1": ONES,
    }
    folded = {"val_0": ["dense.weight"], "val_1": ["val_7"]}
    return exported(
        nodes, X, tensors, ["temperature", "dense.weight", "dense.bias"], ["std"], folded
    )


def tied_head():
    table = floats(5, 3)
    nodes = [
        called(
            "Gather", ["head.weight", "x"], "a", "embedding", "@head.weight", "%x", module="emb"
        ),
        called("Tanh", ["a"], "b", "tanh", "%a"),
        called("MatMul", ["b", "val_2"], "y", "linear", "%b", "@head.weight", module="head"),
    ]
    tensors, folded = {"head.weight": table, "val_2": table.T}, {"val_2": ["head.weight"]}
    return exported(nodes, TOKENS, tensors, ["emb.weight", "head.weight"], folded=folded)


def class_token():
    """Stored once for each sample of the exported batch."""
    nodes = [
        called("Concat", ["expand", "x"], "a", "cat", "[%expand, %x]", "1", axis=1),
        called("MatMul", ["a", "w"], "y", "matmul", "%a", "@w"),
    ]
    tensors = {"w": floats(5, 2), "expand": np.tile(floats(1, 2), (4, 1))}
    return exported(nodes, X, tensors, ["token", "w"], folded={"expand": ["token", "val_1"]})


NORM = ["bn.weight", "bn.bias", "bn.running_mean", "bn.running_var"]


def folded_norm():
    """The Conv keeps its weight's name, although its numbers have changed."""
    call = (
        "_native_batch_norm_legit_no_training",
        "%conv1d",
        *(f"@{x}" for x in NORM),
        "0.1",
        "0.01",
    )
    nodes = [called("Conv", ["x", "conv.weight", "conv.weight_bias"], "y", *call, module="bn")]
    tensors = {"conv.weight": W[..., None], "conv.weight_bias": W[0]}
    parameters = ["conv.weight", *NORM[:2]]
    return exported(nodes, X[..., None], tensors, parameters, NORM[2:], unrecorded=["conv.weight"])


def sliced_table():
    nodes = [called("Add", ["x", "slice_1"], "y", "add", "%x", "%slice_1")]
    folded = {"slice_1": ["positions", "val_1"]}
    return exported(nodes, X, {"slice_1": W[:1], "unused": ints(1)}, ["positions"], folded=folded)
