import pickle

import numpy as np
import onnx
from onnx import TensorProto, helper

import workbench as wb


def annotate(message):
    """Fills every field that only describes."""
    for field in message.DESCRIPTOR.fields:
        if field.name in ("doc_string", "denotation"):
            setattr(message, field.name, message.DESCRIPTOR.name)
        elif field.name == "metadata_props":
            message.metadata_props.add(key="about", value=message.DESCRIPTOR.name)
    for field, content in message.ListFields():
        for inner in (content if field.is_repeated else [content]) if field.message_type else ():
            annotate(inner)


def test_every_field_of_a_model_is_saved_as_it_was(tmp_path):
    constant = onnx.numpy_helper.from_array(np.ones((), "f"), "k")
    nodes = [
        helper.make_node("Constant", [], ["k"], value=constant),
        helper.make_node("Mul", ["x", "k"], ["y"]),
        helper.make_node("ZipMap", ["y"], ["z"], domain="ai.onnx.ml", classlabels_int64s=[1, 2]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", 2]) for name in "xy")
    scores = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, scores))
    graph = helper.make_graph(nodes, "g", [x], [y], value_info=[helper.make_value_info("z", maps)])
    graph.quantization_annotation.add(tensor_name="y").quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value="k"
    )
    proto = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 1)],
        ir_version=11,
        producer_name="maker",
        producer_version="2",
        domain="example",
        model_version=3,
    )
    proto.configuration.add(name="pair", num_devices=2, device=["a", "b"])
    proto.training_info.add(algorithm=helper.make_graph([], "step", [], []))
    for _ in range(2):
        pickle.loads(pickle.dumps(wb.load(proto))).save(tmp_path / "saved.onnx")
        assert onnx.load(tmp_path / "saved.onnx") == proto
        annotate(proto)
