"""Runs generated graphs as plain models."""

import onnx

import workbench as wb
from workbench.checkpoints.ort_format import read_ort_checkpoint


def run_generated(folder, kind, feeds, outputs=None):
    """The values of a graph at the checkpoint's parameters: the loss, unless others are named."""
    proto, saved = (
        onnx.load(folder / f"{kind}_model.onnx"),
        read_ort_checkpoint(folder / "checkpoint"),
    )
    outputs = outputs or [proto.graph.output[0].name]
    feeds = {**feeds, **saved.trainable, **saved.frozen}
    return list(wb.load(proto, engine="reference").run(feeds, outputs).values())


def generated_gradients(folder, feeds, also=()):
    """What the training graph gives its accumulators, by parameter, and the values in `also`."""
    nodes = onnx.load(folder / "training_model.onnx").graph.node
    sums = [node.input for node in nodes if node.op_type == "InPlaceAccumulatorV2"]
    names = {buffer.partition("_grad.")[0]: value for buffer, value, _ in sums}
    names |= {name: name for name in also}
    distinct = list(dict.fromkeys(names.values()))
    found = dict(zip(distinct, run_generated(folder, "training", feeds, distinct), strict=True))
    return {name: found[value] for name, value in names.items()}
