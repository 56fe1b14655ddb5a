"""Trains the small CNN in this folder on six of Fashion-MNIST's classes, and makes an 8-bit copy.

apt-get install dataset-fashion-mnist
python assets/make_cnn.py
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from make_assets import CLASS_NAMES, HERE, SOURCE, read_idx
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array

import workbench as wb
from workbench import nn

# The other four are left for fine-tuning.
CLASSES = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Sandal", "Ankle boot"]
EPOCHS, BATCH_SIZE, CALIBRATION_IMAGES = 4, 64, 512


def images(source: Path, prefix: str) -> wb.data.Dataset:
    x = read_idx(source / f"{prefix}-images-idx3-ubyte.gz")[:, None]
    names = np.array(CLASS_NAMES)[read_idx(source / f"{prefix}-labels-idx1-ubyte.gz")]
    rows = np.isin(names, CLASSES)
    return wb.data.Dataset(x[rows].astype(np.float32) / 255, names[rows], class_names=CLASSES)


def untrained() -> wb.Model:
    def block(channels: int) -> list:
        return [nn.Conv2d(channels, 3, padding="same", bias=False), nn.BatchNorm(), nn.ReLU()]

    features = [*block(16), nn.MaxPool2d(2), *block(32), nn.MaxPool2d(2), *block(64)]
    return nn.sequential((1, 28, 28), [*features, nn.GlobalAvgPool(), nn.Dense(len(CLASSES))])


def quantised(path: Path, calibration: np.ndarray) -> onnx.ModelProto:
    """In the QDQ form: int8 weights with a scale per unit, and uint8 after each Relu."""
    model = onnx.load(path)
    graph, nodes = model.graph, []
    tensors = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    rectified = [node.output[0] for node in graph.node if node.op_type == "Relu"]
    activations = wb.load(path).run(calibration, rectified)

    def dequantise(name: str, scale: np.ndarray, **attributes: int) -> onnx.NodeProto:
        tensors[f"{name}_scale"] = scale.astype(np.float32)
        inputs = [f"{name}_quantized", f"{name}_scale"]
        return make_node("DequantizeLinear", inputs, [name], f"{name}_dequantize", **attributes)

    for node in graph.node:
        if node.op_type in ("Conv", "Gemm"):
            weight = tensors.pop(name := node.input[1])
            step = np.abs(weight).max(tuple(range(1, weight.ndim)), keepdims=True) / 127
            tensors[f"{name}_quantized"] = np.round(weight / step).astype(np.int8)
            nodes.append(dequantise(name, step.ravel(), axis=0))
        nodes.append(node)
        if (name := node.output[0]) in activations:
            node.output[0] = f"{name}_unrounded"
            inputs, outputs = [node.output[0], f"{name}_scale"], [f"{name}_quantized"]
            nodes.append(make_node("QuantizeLinear", inputs, outputs, f"{name}_quantize"))
            nodes.append(dequantise(name, activations[name].max() / 255))

    initializers = [from_array(np.asarray(value), name) for name, value in tensors.items()]
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, initializers)
    )
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--source", type=Path, default=SOURCE)
    source = parser.parse_args().source
    train, test = images(source, "train"), images(source, "t10k")

    schedule = wb.schedules.Cosine(EPOCHS * -(-len(train) // BATCH_SIZE))
    session = wb.TrainingSession(untrained(), optimizer=wb.AdamW(lr=5e-3), schedule=schedule)
    session.fit(train, epochs=EPOCHS, batch_size=BATCH_SIZE)
    full, small = HERE / "fashion_cnn.onnx", HERE / "fashion_cnn_int8.onnx"
    session.export(full, data=train)
    onnx.save(quantised(full, train.x[:CALIBRATION_IMAGES]), small)
    for path in (full, small):
        print(f"{path.name}: {wb.analysis.predict(wb.load(path), test).accuracy:.1%}")


if __name__ == "__main__":
    main()
